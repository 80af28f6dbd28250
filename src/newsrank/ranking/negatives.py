"""Negatives for logs that have clicks only."""

from dataclasses import replace

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.core.time import MINUTE
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.ranking.eligibility import EligibleArticles
from newsrank.ranking.logged import restrictions_by_market
from newsrank.ranking.pool import Pool
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

NEGATIVES = 12
WINDOW = 5 * MINUTE  # clicks this close together share one view of the pool
TREND_POWER = 0.5
UNREAD_WEIGHT = 1e-3  # so that an article that nobody reads can be drawn too
_DRAWS_PER_NEGATIVE = 4  # some draws are repeats, or have been read
_READS_CHECKED = 2000  # of a reader's newest
_EMPTY = -1


def with_negatives(
    data: Dataset, split: Impressions, seed: int = 0, as_shown: bool = False
) -> Impressions:
    """Gives each click some articles that were eligible then, and unread. Logged lists stay.

    They are drawn towards what was being read, as a front page would show them. A click that fails
    the same test gets none, and so is skipped: else a model would learn that an article that nobody
    has read is a sure click.

    With `as_shown`, they are drawn in full proportion to their reads, read ones too, so that only
    taste tells the click.
    """
    if not split.sampled or not len(split):
        return split
    rng = np.random.default_rng(seed)
    replay = Replay(data, Signals())
    restrictions = restrictions_by_market(data)
    power = 1 if as_shown else TREND_POWER
    read_from = split.live_end if as_shown else split.history_start

    clicked = split.candidates.values[split.candidates.offsets[:-1]]
    lists = np.full((len(split), 1 + NEGATIVES), _EMPTY, np.int32)  # the click comes first
    lists[:, 0] = clicked
    ruled_out_for = np.full(len(data.articles), _EMPTY)

    for clicks in _by_window(split):
        start = int(split.time[clicks[0]]) // WINDOW * WINDOW
        for market in np.unique(split.market[clicks]):
            pool = EligibleArticles.at(restrictions[market], replay.reach(start), start).pool
            in_market = split.market[clicks] == market
            usable = clicks[in_market & np.isin(clicked[clicks], pool.rows)]
            if len(usable):
                draws = _draw(pool, len(usable), power, rng)
                _fill(
                    lists, usable, draws, split.timeline, read_from, split.live_end, ruled_out_for
                )

    filled = lists != _EMPTY
    candidates = Ragged(lists[filled], offsets_of(filled.sum(1)))
    labels = (candidates.positions == 0).astype(np.int8)
    return replace(split, candidates=candidates, labels=labels)


def _by_window(split: Impressions) -> list[Array]:
    windows = split.time[split.by_time] // WINDOW
    return np.split(split.by_time, np.flatnonzero(np.diff(windows)) + 1)


def _draw(pool: Pool, clicks: int, power: float, rng: np.random.Generator) -> Array:
    """[clicks, draws] articles, each with a chance in proportion to a power of its trend."""
    cumulative = np.cumsum(pool.trend**power + UNREAD_WEIGHT)
    points = rng.uniform(0, cumulative[-1], (clicks, NEGATIVES * _DRAWS_PER_NEGATIVE))
    return pool.rows[np.searchsorted(cumulative, points)]


@njit(cache=True)
def _fill(
    lists: Array,
    clicks: Array,
    draws: Array,
    timeline: Array,
    read_from: Array,
    read_until: Array,
    ruled_out_for: Array,
) -> None:
    """Fills each click's list with its distinct, unread draws.

    `ruled_out_for` holds, per article, the last click that can't have it, and so needs no clearing.
    """
    for index, click in enumerate(clicks):
        first_checked = max(read_from[click], read_until[click] - _READS_CHECKED)
        for article in timeline[first_checked : read_until[click]]:
            ruled_out_for[article] = click

        clicked = lists[click, 0]
        if ruled_out_for[clicked] == click:
            continue
        ruled_out_for[clicked] = click

        length = 1
        for article in draws[index]:
            if ruled_out_for[article] != click and length < lists.shape[1]:
                ruled_out_for[article] = click
                lists[click, length] = article
                length += 1
