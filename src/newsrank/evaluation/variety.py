"""What the top of the lists looks like, whatever was clicked."""

import numpy as np

from newsrank.data.dataset import SHOWN, Dataset
from newsrank.data.ragged import Array, Ragged


class Variety:
    """Diversity: the share of pairs in a list that differ in category. Novelty: the mean of -log2 of an article's share
    of the reads before the split. Coverage: the share of the articles on offer that were ever at the top."""

    def __init__(self, data: Dataset, start: int) -> None:
        past = data.events.between(np.iinfo(np.int64).min, start)
        reads = np.bincount(past.article[past.kind != SHOWN], minlength=len(data.articles))
        self.surprise = -np.log2((reads + 1) / (reads.sum() + len(reads)))
        self.category = data.articles["category"].rank("dense").to_numpy().astype(np.int64)
        self.offered, self.chosen = np.zeros((2, len(data.articles)), bool)
        self.pairs = self.same = self.items = self.bits = 0.0

    def add(self, offered: Array, tops: Ragged) -> None:
        self.offered[offered], self.chosen[tops.values] = True, True
        _, sizes = np.unique(tops.rows << 32 | self.category[tops.values], return_counts=True)
        self.same += (sizes * (sizes - 1)).sum()
        self.pairs += (tops.lengths * (tops.lengths - 1)).sum()
        self.items += len(tops.values)
        self.bits += self.surprise[tops.values].sum()

    def figures(self) -> dict[str, float]:
        return {
            "diversity": float((self.pairs - self.same) / max(self.pairs, 1)),
            "novelty": float(self.bits / max(self.items, 1)),
            "coverage": float(self.chosen.sum() / max(self.offered.sum(), 1)),
        }
