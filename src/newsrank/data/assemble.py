"""From what a reader parsed to a dataset: events in time order, and each reader's timeline."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import ALWAYS
from newsrank.data.articles import with_placeholders
from newsrank.data.dataset import SPLITS, Dataset
from newsrank.data.events import ANONYMOUS, CLICK, SHOWN, Events
from newsrank.data.ids import IdIndex
from newsrank.data.impressions import Impressions


@dataclass
class Log:
    """One split's impressions. Several may share one of `histories`, which are as the files give them."""

    id: Array
    user: Array
    time: Array
    candidates: Ragged
    labels: Array | None
    history: Array  # each impression's row of `histories`
    histories: Ragged
    history_ends: Array | int = ALWAYS  # per history: reads up to this time are already in it
    static_until: Array | int = (
        ALWAYS  # per impression: the static protocol may add reads before this time
    )
    exposed: Array | bool = True
    market: Array | int = 0
    sampled: bool = False

    def clicks(self) -> Events:
        at = np.flatnonzero(self.labels) if self.labels is not None else np.empty(0, np.int64)
        rows = np.searchsorted(self.candidates.offsets, at, "right") - 1
        return Events.of(self.time[rows], self.user[rows], self.candidates.values[at], CLICK)


class _Reads:
    """Every reader's reads, in one array sorted by reader and then time."""

    def __init__(self, events: Events) -> None:
        reads = events.take(np.flatnonzero((events.kind != SHOWN) & (events.user != ANONYMOUS)))
        self.times = reads.time
        order = np.argsort(reads.user, kind="stable")
        self.keys = reads.user[order].astype(np.int64) * (len(reads) + 1) + order
        self.articles = reads.article[order]

    def position(self, user: Array, time: Array | int) -> Array:
        """Where a reader's reads from `time` on begin."""
        earlier = _search(self.times, np.broadcast_to(time, user.shape))
        return _search(self.keys, user.astype(np.int64) * (len(self.times) + 1) + earlier)


def _search(ordered: Array, keys: Array) -> Array:
    order = np.argsort(keys)  # searching in order stays in the CPU's cache
    found = np.empty(len(keys), np.int64)
    found[order] = np.searchsorted(ordered, keys[order])
    return found


def _impressions(log: Log, reads: _Reads) -> Impressions:
    owner = np.full(len(log.histories), ANONYMOUS, np.int32)
    owner[log.history] = log.user
    first = reads.position(owner, log.history_ends + 1)
    live, static = (
        np.maximum(reads.position(log.user, until) - first[log.history], 0)
        for until in (log.time, log.static_until)
    )
    added = np.zeros(len(owner), np.int64)
    np.maximum.at(added, log.history, live)
    timeline = log.histories.interleave(Ragged.slices(reads.articles, first, added))
    start = timeline.offsets[log.history]
    given = start + log.histories.lengths[log.history]
    return Impressions(
        id=log.id.astype(np.int64),
        user=log.user,
        time=log.time,
        market=np.full(len(log.time), log.market, np.int16),
        exposed=np.full(len(log.time), log.exposed, bool),
        history_start=start,
        static_end=given + np.minimum(static, live),
        live_end=given + live,
        timeline=timeline.values,
        candidates=log.candidates,
        labels=log.labels,
        sampled=log.sampled,
    )


@dataclass
class Assembly:
    """Numbers articles and readers while a reader parses, and then makes the dataset."""

    articles: pl.DataFrame
    users: IdIndex = field(default_factory=IdIndex)

    def __post_init__(self) -> None:
        self.articles = self.articles.unique("id", keep="first", maintain_order=True)
        self.article_ids = IdIndex(self.articles["id"])

    def dataset(self, logs: dict[str, Log], events: Events, **details: Any) -> Dataset:
        reads = _Reads(events)
        splits = {name: _impressions(logs[name], reads) for name in SPLITS if name in logs}
        articles = with_placeholders(self.articles, self.article_ids.ids)
        return Dataset(articles, self.users.ids, events, splits, **details)
