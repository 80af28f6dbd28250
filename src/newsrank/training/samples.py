"""Training samples: a click, and unclicked articles of the same impression."""

from dataclasses import replace

import numpy as np

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.models.settings import NeuralSettings

HELD_OUT_SHARE = 0.1  # the end of train, for early stopping


class Samples:
    """A batch depends only on the seed and the step, so a resumed or a parallel run sees the same ones."""

    def __init__(
        self, data: Dataset, split: Impressions, rows: Array, settings: NeuralSettings
    ) -> None:
        self.data, self.split, self.group = data, split, settings.group
        self.history, self.negatives, self.seed = (
            settings.history,
            settings.negatives,
            settings.seed,
        )
        clicks = np.flatnonzero(split.clicked.values)
        impression = np.searchsorted(split.candidates.offsets, clicks, "right") - 1
        usable = np.zeros(len(split), bool)
        usable[rows] = True
        usable &= np.bincount(impression, minlength=len(split)) < split.candidates.lengths
        self.impression = impression[usable[impression]]
        self.clicked = split.candidates.values[clicks[usable[impression]]]
        self._order = -1, np.empty(0, np.int64)

    def __len__(self) -> int:
        return len(self.impression)

    def steps_per_epoch(self, batch_size: int) -> int:
        return -(-len(self) // batch_size)

    def _shuffled(self, epoch: int) -> Array:
        """Groups of one reader's samples, in random order."""
        rng, readers = (
            np.random.default_rng([self.seed, 0, epoch]),
            self.split.user[self.impression],
        )
        order = rng.permutation(len(self))
        order = order[np.argsort(readers[order], kind="stable")]
        by_reader = Ragged(order, offsets_of(np.unique(readers, return_counts=True)[1]))
        groups = (
            np.cumsum((by_reader.positions % self.group == 0) | (readers[order] == ANONYMOUS)) - 1
        )
        return order[np.argsort(rng.permutation(groups[-1] + 1)[groups], kind="stable")]

    def batch(self, step: int, batch_size: int) -> Requests:
        """Requests whose first candidate is the click."""
        epoch, at = divmod(step, self.steps_per_epoch(batch_size))
        if self._order[0] != epoch:
            self._order = epoch, self._shuffled(epoch)
        chosen = self._order[1][at * batch_size : (at + 1) * batch_size]
        rng = np.random.default_rng([self.seed, 1, step])
        some = self.split.take(self.impression[chosen])
        unclicked = some.candidates.where(some.clicked.values == 0)
        shuffled = unclicked.values[np.argsort(unclicked.rows + rng.random(len(unclicked.values)))]
        available = unclicked.lengths[:, None]
        with_replacement = rng.integers(available, size=(len(chosen), self.negatives))
        places = np.where(available >= self.negatives, np.arange(self.negatives), with_replacement)
        lists = np.column_stack(
            [self.clicked[chosen], shuffled[unclicked.offsets[:-1, None] + places]]
        )
        candidates = Ragged(lists.ravel(), np.arange(len(chosen) + 1) * lists.shape[1])
        return replace(self.data.requests(some, "static", self.history), candidates=candidates)
