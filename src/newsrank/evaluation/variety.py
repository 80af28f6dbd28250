"""What the top of the lists looks like, whatever was clicked."""

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import ALWAYS
from newsrank.data.dataset import Dataset
from newsrank.data.events import SHOWN
from newsrank.evaluation.results import VarietyFigures


class Variety:
    """Running totals over the lists of a split that begins at `start`."""

    def __init__(self, data: Dataset, start: int) -> None:
        count = len(data.articles)
        past = data.events.between(ALWAYS, start)
        reads = np.bincount(past.article[past.kind != SHOWN], minlength=count)
        share_of_reads = (reads + 1) / (reads.sum() + count)
        self.surprise = -np.log2(share_of_reads)
        self.category = data.articles["category"].rank("dense").to_numpy().astype(np.int64)

        self.offered = np.zeros(count, bool)
        self.chosen = np.zeros(count, bool)
        self.pairs = 0
        self.pairs_of_one_category = 0
        self.items = 0
        self.total_surprise = 0.0

    def add(self, offered: Array, tops: Ragged) -> None:
        self.offered[offered] = True
        self.chosen[tops.values] = True
        list_and_category = (tops.rows << 32) | self.category[tops.values]
        _, category_sizes = np.unique(list_and_category, return_counts=True)
        self.pairs += _pairs_within(tops.lengths)
        self.pairs_of_one_category += _pairs_within(category_sizes)
        self.items += len(tops.values)
        self.total_surprise += self.surprise[tops.values].sum()

    @staticmethod
    def merge(parts: "list[Variety]") -> "Variety":
        merged = parts[0]
        for part in parts[1:]:
            merged.offered |= part.offered
            merged.chosen |= part.chosen
            merged.pairs += part.pairs
            merged.pairs_of_one_category += part.pairs_of_one_category
            merged.items += part.items
            merged.total_surprise += part.total_surprise
        return merged

    def figures(self) -> VarietyFigures:
        mixed_pairs = self.pairs - self.pairs_of_one_category
        return {
            "diversity": mixed_pairs / max(self.pairs, 1),
            "novelty": float(self.total_surprise / max(self.items, 1)),
            "coverage": float(self.chosen.sum() / max(self.offered.sum(), 1)),
        }


def _pairs_within(group_sizes: Array) -> int:
    return int(np.sum(group_sizes * (group_sizes - 1))) // 2
