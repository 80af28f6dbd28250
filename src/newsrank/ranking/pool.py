"""Which articles are live, and which of them are worth a ranker's time."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from numba import njit

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, NEVER
from newsrank.signals.state import Signals

MAX_AGE = 72.0  # hours
BY_TREND, BY_CONTENT, BY_FRESHNESS = 60, 25, 15
SEARCHED_BY_CONTENT = 3000  # in a larger pool, content looks only at the most read and the newest


@dataclass(frozen=True)
class Pool:
    rows: Array
    births: Array
    trend: Array

    @staticmethod
    def at(signals: Signals, time: int, allowed: Array, max_age: float) -> "Pool":
        """The `allowed` articles that were published or seen by `time`, at most `max_age` hours before."""
        signals.advance(time)
        births = signals.births(time)[: len(allowed)]
        rows = np.flatnonzero(allowed & (births <= time) & (births >= time - max_age * HOUR))
        return Pool.of(signals, rows, births)

    @staticmethod
    def of(signals: Signals, rows: Array, births: Array) -> "Pool":
        return Pool(rows, np.where(births[rows] == NEVER, 0, births[rows]), np.empty(0)).with_trend(
            signals
        )

    def with_trend(self, signals: Signals) -> "Pool":
        return Pool(
            self.rows,
            self.births,
            signals.trend(self.rows, hours=1) + signals.trend(self.rows, hours=6) / 6,
        )

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, at: Array) -> "Pool":
        return Pool(self.rows[at], self.births[at], self.trend[at])

    def without(self, articles: Array) -> "Pool":
        return (
            self.take(~np.isin(self.rows, articles, kind="table"))
            if len(articles) and len(self)
            else self
        )

    def narrowed(self, hashes: Array) -> "Pool":
        """At most `SEARCHED_BY_CONTENT` articles, unless nothing is known to choose them by."""
        if len(self) <= SEARCHED_BY_CONTENT or not self.births.any():
            return self
        chosen, ties = np.zeros(len(self), bool), hashes[self.rows]
        _choose(self.trend, ties, SEARCHED_BY_CONTENT // 2, chosen)
        _choose(self.births.astype(np.float64), ties, SEARCHED_BY_CONTENT // 2, chosen)
        return self.take(chosen)

    def shortlist(
        self, vectors: Array | None, history: Array, hashes: Array, at_least: int = 0
    ) -> Array:
        """The most read, then the most like the history, then the newest."""
        scale = max(1, -(-at_least // (BY_TREND + BY_CONTENT + BY_FRESHNESS)))
        chosen, ties = np.zeros(len(self), bool), hashes[self.rows]
        taken = _choose(
            self.trend, ties, min(BY_TREND * scale, np.count_nonzero(self.trend > 0.01)), chosen
        )
        if vectors is not None and len(history):
            match = _match(vectors, self.rows, history.astype(np.int64))
            taken += _choose(match, ties, (BY_TREND + BY_CONTENT) * scale - taken, chosen)
        _choose(
            self.births.astype(np.float64),
            ties,
            (BY_TREND + BY_CONTENT + BY_FRESHNESS) * scale - taken,
            chosen,
        )
        return self.rows[chosen]


def recommendable(articles: pl.DataFrame, market: str | None = None) -> Array:
    """Articles that have a row of their own, in this market or in none."""
    in_market = pl.col("market").is_in([market, ""]) if market else pl.lit(True)
    return articles.select(~pl.col("missing") & in_market).to_series().to_numpy()


@njit(cache=True, fastmath=True, nogil=True)
def _match(vectors: Array, rows: Array, history: Array) -> Array:
    reader = np.zeros(vectors.shape[1], np.float32)
    for row in history:
        reader += vectors[row]
    match = np.empty(len(rows))
    for at, row in enumerate(rows):
        total = np.float32(0)
        for d in range(len(reader)):
            total += vectors[row, d] * reader[d]
        match[at] = total
    return match


@njit(cache=True, nogil=True)
def _choose(values: Array, ties: Array, count: int, chosen: Array) -> int:
    """Marks the `count` largest values that are not marked yet. Returns how many it marked."""
    free = np.flatnonzero(~chosen)
    if count <= 0 or count >= len(free):
        chosen[free] = count > 0
        return len(free) if count > 0 else 0
    left = values[free]
    bar = np.partition(left, len(left) - count)[len(left) - count]
    above, level = free[left > bar], free[left == bar]
    chosen[above] = True
    order = ties[level] * 0x9E3779B1 & 0xFFFFFFFF  # by hash, so that no id or position is favoured
    wanted = count - len(above)
    chosen[level[order <= np.partition(order, wanted - 1)[wanted - 1]]] = True
    return count
