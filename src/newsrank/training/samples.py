"""Training samples: a click, and unclicked articles of the same impression."""

import math
from dataclasses import replace

import numpy as np

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.models.settings import NeuralSettings

HELD_OUT_SHARE = 0.1  # the end of train, for early stopping
NOTHING_TO_LEARN = (
    "No training impression has both a click and an unclicked article. Give a longer log."
)

# Independent streams of random numbers under one seed
_SHUFFLING = 0
_NEGATIVES = 1


class Samples:
    """The clicks in some `rows` of a split.

    A batch depends only on the seed and the step, so a resumed or parallel run sees the same ones.
    """

    def __init__(
        self, data: Dataset, split: Impressions, rows: Array, settings: NeuralSettings
    ) -> None:
        self.data = data
        self.split = split
        self.settings = settings

        clicks = np.flatnonzero(split.clicked.values)  # places among all candidates
        impression_of_click = split.candidates.rows_at(clicks)
        clicks_per_impression = np.bincount(impression_of_click, minlength=len(split))
        has_unclicked = clicks_per_impression < split.candidates.lengths
        is_chosen = np.zeros(len(split), bool)
        is_chosen[rows] = True
        is_sample = (is_chosen & has_unclicked)[impression_of_click]

        self.impression = impression_of_click[is_sample]  # [samples]
        self.clicked_article = split.candidates.values[clicks[is_sample]]  # [samples]
        self._epoch: int | None = None
        self._order = np.empty(0, np.int64)  # of the samples in that epoch

    def __len__(self) -> int:
        return len(self.impression)

    def steps_per_epoch(self, batch_size: int) -> int:
        return math.ceil(len(self) / batch_size)

    def batch(self, step: int, batch_size: int) -> Requests:
        """Requests whose first candidate is the click."""
        epoch, step_in_epoch = divmod(step, self.steps_per_epoch(batch_size))
        if epoch != self._epoch:
            self._order = self._shuffled(epoch)
            self._epoch = epoch
        start = step_in_epoch * batch_size
        chosen = self._order[start : start + batch_size]

        impressions = self.split.take(self.impression[chosen])
        negatives = self._negatives(impressions, step)
        lists = np.column_stack([self.clicked_article[chosen], negatives])
        offsets = np.arange(len(lists) + 1) * lists.shape[1]
        requests = self.data.requests(impressions, "static", self.settings.history)
        return replace(requests, candidates=Ragged(lists.ravel(), offsets))

    def _shuffled(self, epoch: int) -> Array:
        """All samples in random order, but for small groups of one reader's that stay together."""
        rng = np.random.default_rng([self.settings.seed, _SHUFFLING, epoch])
        readers = self.split.user[self.impression]
        order = rng.permutation(len(self))
        order = order[np.argsort(readers[order], kind="stable")]
        _, samples_per_reader = np.unique(readers, return_counts=True)
        by_reader = Ragged(order, offsets_of(samples_per_reader))

        starts_group = by_reader.positions % self.settings.group == 0
        starts_group |= readers[order] == ANONYMOUS  # they share no history
        groups = np.cumsum(starts_group) - 1
        place_of_group = rng.permutation(groups[-1] + 1)
        return order[np.argsort(place_of_group[groups], kind="stable")]

    def _negatives(self, impressions: Impressions, step: int) -> Array:
        """[impressions, negatives]. They repeat only where an impression has too few."""
        rng = np.random.default_rng([self.settings.seed, _NEGATIVES, step])
        wanted = self.settings.negatives
        unclicked = impressions.candidates.where(impressions.clicked.values == 0)
        # Adding a fraction to each row's number shuffles within the impressions.
        sort_keys = unclicked.rows + rng.random(len(unclicked.values))
        shuffled = unclicked.values[np.argsort(sort_keys)]

        available = unclicked.lengths[:, None]
        with_replacement = rng.integers(available, size=(len(impressions), wanted))
        places = np.where(available >= wanted, np.arange(wanted), with_replacement)
        return shuffled[unclicked.offsets[:-1, None] + places]
