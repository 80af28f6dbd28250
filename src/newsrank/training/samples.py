"""Training samples: a click, and unclicked articles of the same impression."""

from dataclasses import replace

import numpy as np

from newsrank.data.dataset import Dataset, Impressions, Requests
from newsrank.data.ragged import Array, Ragged

HELD_OUT_SHARE = 0.1  # the end of train, for early stopping


class Samples:
    """A batch depends only on the seed and the step, so a resumed or a parallel run sees the same ones."""

    def __init__(self, data: Dataset, split: Impressions, rows: Array, history: int, negatives: int, seed: int) -> None:
        self.data, self.split, self.history, self.negatives, self.seed = data, split, history, negatives, seed
        clicks = np.flatnonzero(split.clicked.values)
        impression = np.searchsorted(split.candidates.offsets, clicks, "right") - 1
        usable = np.zeros(len(split), bool)
        usable[rows] = True
        usable &= np.bincount(impression, minlength=len(split)) < split.candidates.lengths
        self.impression, self.clicked = (
            impression[usable[impression]],
            split.candidates.values[clicks[usable[impression]]],
        )
        self._order = -1, np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self.impression)

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def batch(self, step: int, batch_size: int) -> Requests:
        """Requests whose first candidate is the click."""
        epoch, at = divmod(step, self.steps_per_epoch(batch_size))
        if self._order[0] != epoch:
            self._order = epoch, np.random.default_rng([self.seed, 0, epoch]).permutation(len(self))
        chosen, rng = (
            self._order[1][at * batch_size : (at + 1) * batch_size],
            np.random.default_rng([self.seed, 1, step]),
        )
        some = self.split.take(self.impression[chosen])
        unclicked = some.candidates.where(some.labels == 0)
        shuffled = unclicked.values[np.argsort(unclicked.rows + rng.random(len(unclicked.values)))]
        available = unclicked.lengths[:, None]
        with_replacement = rng.integers(available, size=(len(chosen), self.negatives))
        places = np.where(available >= self.negatives, np.arange(self.negatives), with_replacement)
        lists = np.column_stack([self.clicked[chosen], shuffled[unclicked.offsets[:-1, None] + places]])
        candidates = Ragged(lists.ravel(), np.arange(len(chosen) + 1) * lists.shape[1])
        return replace(self.data.requests(some, "static", self.history), candidates=candidates)
