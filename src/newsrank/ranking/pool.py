"""A set of articles to choose from."""

from dataclasses import dataclass

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import NEVER
from newsrank.signals.state import Signals

UNKNOWN_BIRTH = 0
MIN_TREND = 0.01  # below it, an article's reads are long past


@dataclass(frozen=True)
class Pool:
    rows: Array  # ascending
    births: Array
    trend: Array  # decayed reads, of the last hour above all

    @staticmethod
    def of(signals: Signals, rows: Array, births: Array) -> "Pool":
        """`births` has a value for every article, not only for `rows`."""
        own_births = births[rows]
        own_births[own_births == NEVER] = UNKNOWN_BIRTH
        last_hour = signals.trend(rows, hours=1)
        hourly_of_late = signals.trend(rows, hours=6) / 6
        return Pool(rows, own_births, last_hour + hourly_of_late)

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, chosen: Array) -> "Pool":
        return Pool(self.rows[chosen], self.births[chosen], self.trend[chosen])

    def without(self, articles: Array) -> "Pool":
        if not len(articles) or not len(self):
            return self
        return self.take(~np.isin(self.rows, articles, kind="table"))

    def births_of(self, articles: Array) -> Array:
        return self.births[np.searchsorted(self.rows, articles)]
