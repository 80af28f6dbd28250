"""From what a format's parser found to a dataset, with each reader's timeline of reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import ALWAYS
from newsrank.data.articles import with_placeholders
from newsrank.data.dataset import SPLITS, Dataset
from newsrank.data.events import ANONYMOUS, CLICK, Events
from newsrank.data.ids import IdIndex
from newsrank.data.impressions import Impressions


@dataclass
class ParsedSplit:
    """One split's impressions, with histories as the files give them.

    Several impressions may share a history. The fields that aren't explained here are those of
    `Impressions`. Where a field may be a single value, that stands for a whole column.
    """

    id: Array
    user: Array
    time: Array
    candidates: Ragged
    labels: Array | None
    history: Array
    """Per impression: its row of `histories`."""
    histories: Ragged
    history_ends: Array | int = ALWAYS
    """Per history: reads up to this time are already in it."""
    static_until: Array | int = ALWAYS
    """Per impression: the static protocol may add reads before this time."""
    exposed: Array | bool = True
    market: Array | int = 0
    sampled: bool = False

    def clicks(self) -> Events:
        if self.labels is None:
            return Events.merge()
        clicked = np.flatnonzero(self.labels)
        rows = self.candidates.rows_at(clicked)
        articles = self.candidates.values[clicked]
        return Events.of(self.time[rows], self.user[rows], articles, CLICK)

    def history_readers(self) -> Array:
        """Whose each history is."""
        readers = np.full(len(self.histories), ANONYMOUS, np.int32)
        readers[self.history] = self.user
        return readers


@dataclass
class DatasetBuilder:
    """Numbers articles and readers while their files are parsed, and then makes the dataset."""

    articles: pl.DataFrame
    users: IdIndex = field(default_factory=IdIndex)

    def __post_init__(self) -> None:
        self.articles = self.articles.unique("id", keep="first", maintain_order=True)
        self.article_ids = IdIndex(self.articles["id"])

    def dataset(
        self,
        logs: dict[str, ParsedSplit],
        events: Events,
        *,
        markets: dict[str, str],
        entities: pl.DataFrame | None = None,
        source: str = "",
        report: Mapping[str, Any] | None = None,
    ) -> Dataset:
        """`logs` are by split, and `events` in time order. The rest is as in `Dataset`."""
        reads = _ReadsByReader(events)
        splits = {name: _with_timeline(logs[name], reads) for name in SPLITS if name in logs}
        return Dataset(
            articles=with_placeholders(self.articles, self.article_ids.ids),
            users=self.users.ids,
            events=events,
            splits=splits,
            markets=markets,
            entities=entities,
            source=source,
            report=dict(report or {}),
        )


class _ReadsByReader:
    """Every known reader's reads, in one array sorted by reader and then time."""

    def __init__(self, events: Events) -> None:
        reads = events.take(np.flatnonzero(events.is_known_read))
        by_reader = np.argsort(reads.user, kind="stable")
        self.articles = reads.article[by_reader]
        self._times = reads.time
        self._keys = self._key(reads.user[by_reader], by_reader)

    def position(self, user: Array, time: Array | int) -> Array:
        """Where in `articles` each reader's reads from `time` on begin."""
        earlier_reads = _search_sorted(self._times, np.broadcast_to(time, user.shape))
        return _search_sorted(self._keys, self._key(user, earlier_reads))

    def _key(self, user: Array, earlier_reads: Array) -> Array:
        """One number that sorts by reader and then time.

        A time is too large to fit beside a reader, so the count of all reads before it stands in.
        """
        return user.astype(np.int64) * (len(self._times) + 1) + earlier_reads


def _search_sorted(ordered: Array, keys: Array) -> Array:
    order = np.argsort(keys)  # searching in order stays in the CPU's cache
    found = np.empty(len(keys), np.int64)
    found[order] = np.searchsorted(ordered, keys[order])
    return found


def _with_timeline(log: ParsedSplit, reads: _ReadsByReader) -> Impressions:
    """Follows each given history with its reader's later reads, as far as any impression needs."""
    first_later_read = reads.position(log.history_readers(), log.history_ends + 1)

    def count_later_reads(until: Array | int) -> Array:
        """Per impression: the reads after its given history and before `until`."""
        return np.maximum(reads.position(log.user, until) - first_later_read[log.history], 0)

    live_count = count_later_reads(log.time)
    static_count = np.minimum(count_later_reads(log.static_until), live_count)

    most_needed = np.zeros(len(log.histories), np.int64)
    np.maximum.at(most_needed, log.history, live_count)
    later_reads = Ragged.slices(reads.articles, first_later_read, most_needed)
    timeline = log.histories.interleave(later_reads)

    history_start = timeline.offsets[log.history]
    given_end = history_start + log.histories.lengths[log.history]
    return Impressions(
        id=log.id.astype(np.int64),
        user=log.user,
        time=log.time,
        market=np.full(len(log.time), log.market, np.int16),
        exposed=np.full(len(log.time), log.exposed, bool),
        history_start=history_start,
        static_end=given_end + static_count,
        live_end=given_end + live_count,
        timeline=timeline.values,
        candidates=log.candidates,
        labels=log.labels,
        sampled=log.sampled,
    )
