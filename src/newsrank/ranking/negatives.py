"""Negatives for logs that have clicks only."""

from dataclasses import replace

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.core.time import MINUTE
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.ranking.pool import MAX_AGE, Pool, recommendable
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

NEGATIVES = 12
WINDOW = 5 * MINUTE  # clicks this close together share one view of the pool
TREND_POWER = 0.5
_DRAWS_PER_NEGATIVE = 4


def with_negatives(
    data: Dataset, split: Impressions, seed: int = 0, as_shown: bool = False
) -> Impressions:
    """Gives each click some articles that were live then and that the reader had not read. Logged lists stay.

    They are drawn towards what was being read, as a front page would show them. A click that fails the same test gets
    none, and so is skipped: else a model would learn that an article nobody has read is a sure click.

    With `as_shown`, they are drawn in full proportion to their reads, read ones too, so only taste tells the click.
    """
    if not split.sampled or not len(split):
        return split
    replay, rng = Replay(data, Signals()), np.random.default_rng(seed)
    allowed = [recommendable(data.articles, market) for market in data.markets]
    lists = np.full((len(split), 1 + NEGATIVES), -1, np.int32)
    lists[:, 0] = split.candidates.values[split.candidates.offsets[:-1]]
    windows = split.time[split.by_time] // WINDOW
    marks = np.full(len(data.articles), -1)
    for rows in np.split(split.by_time, np.flatnonzero(np.diff(windows)) + 1):
        start = int(split.time[rows[0]]) // WINDOW * WINDOW
        for market in np.unique(split.market[rows]):
            pool = Pool.at(replay.reach(start), start, allowed[market], MAX_AGE)
            here = rows[(split.market[rows] == market) & np.isin(lists[rows, 0], pool.rows)]
            if len(here):
                weights = np.cumsum(pool.trend ** (1 if as_shown else TREND_POWER) + 1e-3)
                draws = rng.uniform(0, weights[-1], (len(here), NEGATIVES * _DRAWS_PER_NEGATIVE))
                read = (
                    split.timeline,
                    split.live_end if as_shown else split.history_start,
                    split.live_end,
                )
                _fill(lists, here, pool.rows[np.searchsorted(weights, draws)], *read, marks)
    candidates = Ragged(lists[lists >= 0], offsets_of((lists >= 0).sum(1)))
    return replace(split, candidates=candidates, labels=(candidates.positions == 0).astype(np.int8))


@njit(cache=True)
def _fill(
    lists: Array,
    rows: Array,
    draws: Array,
    timeline: Array,
    starts: Array,
    ends: Array,
    marks: Array,
) -> None:
    for at, row in enumerate(rows):
        for article in timeline[max(starts[row], ends[row] - 2000) : ends[row]]:
            marks[article] = row
        if marks[lists[row, 0]] != row:
            marks[lists[row, 0]], filled = row, 1
            for article in draws[at]:
                if marks[article] != row and filled < lists.shape[1]:
                    marks[article], lists[row, filled] = row, article
                    filled += 1
