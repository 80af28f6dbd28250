"""Walks through a split's clicks with the pool as it was at each one."""

from collections.abc import Iterator

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import MINUTE
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.ranking.choose import Visit
from newsrank.ranking.pool import Pool, recommendable
from newsrank.signals.replay import Replay

FEED_AHEAD = 60 * MINUTE


def first_reads(split: Impressions, limit: int | None = None, seed: int = 0) -> tuple[Array, Array]:
    """The impression and the article of each click, in time order, but for articles that the reader had read.

    Past `limit`, a random sample.
    """
    at = np.flatnonzero(split.clicked.values)
    if limit is not None and len(at) > limit:
        at = np.random.default_rng(seed).choice(at, limit, replace=False)
    rows, articles = (
        np.searchsorted(split.candidates.offsets, at, "right") - 1,
        split.candidates.values[at],
    )
    starts, ends = split.history_start[rows], split.live_end[rows]
    first = np.array(
        [
            article not in split.timeline[a:b]
            for article, a, b in zip(articles, starts, ends, strict=True)
        ],
        bool,
    )
    order = np.argsort(split.time[rows[first]], kind="stable")
    return rows[first][order], articles[first][order]


def visits(
    data: Dataset,
    split: Impressions,
    rows: Array,
    replay: Replay,
    protocol: Protocol,
    max_age: float,
) -> Iterator[tuple[Visit, Pool]]:
    """For impressions in time order: the visit, and all that was live and unread then."""
    allowed = [recommendable(data.articles, market) for market in data.markets]
    ends, fed = split.live_end if protocol == "live" else split.static_end, 0
    for row in rows:
        time, reader, start = int(split.time[row]), int(split.user[row]), split.history_start[row]
        if time >= fed:
            fed = time + FEED_AHEAD
            replay.reach(time, fed)
        pool = Pool.at(replay.signals, time, allowed[split.market[row]], max_age)
        visit = Visit(data.user_ids[reader], reader, time, split.timeline[start : ends[row]])
        yield visit, pool.without(split.timeline[start : split.live_end[row]])
