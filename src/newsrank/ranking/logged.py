"""A log's clicks as queries: what the pipeline would have been asked just before each one."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import MINUTE
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.periods import period_of
from newsrank.models.base import Model
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.eligibility import MAX_AGE, EligibleArticles, Restrictions
from newsrank.ranking.query import Query
from newsrank.signals.replay import Replay

FEED_AHEAD = 60 * MINUTE  # events are fed in batches; the signals count none before its time


class FirstReads(NamedTuple):
    """Clicks on articles that their readers had not read, in time order."""

    impressions: Array
    articles: Array


def first_reads(split: Impressions, limit: int, seed: int = 0) -> FirstReads:
    """Of all the split's clicks or, past `limit`, of a random sample."""
    clicks = np.flatnonzero(split.clicked.values)
    if len(clicks) > limit:
        clicks = np.random.default_rng(seed).choice(clicks, limit, replace=False)
    impressions = split.candidates.rows_at(clicks)
    articles = split.candidates.values[clicks]

    pairs = zip(impressions, articles, strict=True)
    is_first = [article not in _read_before(split, impression) for impression, article in pairs]
    first = np.flatnonzero(is_first)
    in_time_order = first[np.argsort(split.time[impressions[first]], kind="stable")]
    return FirstReads(impressions[in_time_order], articles[in_time_order])


def restrictions_by_market(data: Dataset, max_age: float = MAX_AGE) -> list[Restrictions]:
    """By the number of each of the dataset's markets.

    A log is replayed with no editors' rules, and without the takedowns, which came later.
    """
    articles = ArticleColumns.of(data.articles.with_columns(deleted=False))
    return [Restrictions(articles, market, max_age=max_age) for market in data.markets]


def logged_queries(
    model: Model,
    data: Dataset,
    split: Impressions,
    impressions: Array,
    *,
    size: int,
    protocol: Protocol = "live",
    max_age: float = MAX_AGE,
) -> Iterator[tuple[Query, EligibleArticles]]:
    """A query for each of `impressions`, which are in time order, and what was eligible then.

    Under the static protocol, histories and counters stop at the split's start. Which articles had
    appeared, and which the reader had read, is known under either.
    """
    restrictions = restrictions_by_market(data, max_age)
    markets = list(data.markets)
    replay = Replay(data, model.new_signals())
    counters = replay.signals
    history_ends = split.live_end
    if protocol == "static":
        start = period_of(split).first
        counters = Replay(data, model.new_signals(), until=start).reach(start)
        history_ends = split.static_end

    fed_until = 0
    for impression in impressions:
        time = int(split.time[impression])
        if time >= fed_until:
            fed_until = time + FEED_AHEAD
            replay.reach(time, fed_until)
        replay.signals.advance(time)

        reader = int(split.user[impression])
        market = split.market[impression]
        query = Query(
            time=time,
            user=data.user_ids[reader],
            reader=reader,
            history=split.timeline[split.history_start[impression] : history_ends[impression]],
            market=markets[market],
            size=size,
            read=_read_before(split, impression),
        )
        births = replay.signals.births(time)
        yield query, EligibleArticles(restrictions[market], counters, time, births)


def _read_before(split: Impressions, impression: int) -> Array:
    return split.timeline[split.history_start[impression] : split.live_end[impression]]
