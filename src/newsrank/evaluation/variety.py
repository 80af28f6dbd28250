"""What the top of the lists looks like, whatever was clicked."""

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.data.dataset import Dataset
from newsrank.data.events import SHOWN


class Variety:
    """Diversity: the share of pairs in a list that differ in category. Novelty: the mean of -log2 of an article's share
    of the reads before the split. Coverage: the share of the articles on offer that were ever at the top."""

    def __init__(self, data: Dataset, start: int) -> None:
        past = data.events.between(np.iinfo(np.int64).min, start)
        reads = np.bincount(past.article[past.kind != SHOWN], minlength=len(data.articles))
        self.surprise = -np.log2((reads + 1) / (reads.sum() + len(reads)))
        self.category = data.articles["category"].rank("dense").to_numpy().astype(np.int64)
        self.offered, self.chosen = np.zeros((2, len(data.articles)), bool)
        self.sums = np.zeros(4)

    def add(self, offered: Array, tops: Ragged) -> None:
        self.offered[offered], self.chosen[tops.values] = True, True
        _, sizes = np.unique(tops.rows << 32 | self.category[tops.values], return_counts=True)
        pairs, alike = (np.sum(n * (n - 1)) for n in (tops.lengths, sizes))
        self.sums += np.array([pairs, alike, len(tops.values), self.surprise[tops.values].sum()])

    @staticmethod
    def merge(parts: "list[Variety]") -> "Variety":
        whole, *others = parts
        for part in others:
            whole.offered |= part.offered
            whole.chosen |= part.chosen
            whole.sums += part.sums
        return whole

    def figures(self) -> dict[str, float]:
        pairs, alike, items, bits = self.sums
        return {
            "diversity": float((pairs - alike) / max(pairs, 1)),
            "novelty": float(bits / max(items, 1)),
            "coverage": float(self.chosen.sum() / max(self.offered.sum(), 1)),
        }
