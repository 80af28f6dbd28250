"""The one dataset that every reader yields. Times are microseconds since 1970, in UTC."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field, fields, replace
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal

import numpy as np
import polars as pl

from newsrank.data.ragged import Array, Ragged, batches
from newsrank.errors import UserError, unknown
from newsrank.output import StrPath

SECOND = 1_000_000
MINUTE, HOUR, DAY = 60 * SECOND, 3600 * SECOND, 86400 * SECOND
NEVER, ALWAYS = 1 << 62, -(1 << 62)  # later, and earlier, than any time
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
ANONYMOUS = -1
SHOWN, CLICK, PAGEVIEW = 0, 1, 2
EVENT_TYPES = ("impression", "click", "pageview")
SPLITS = ("train", "dev", "test")
Protocol = Literal["static", "live"]


def to_datetime(time: int) -> datetime:
    return EPOCH + timedelta(microseconds=int(time))


def to_time(moment: datetime) -> int:
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - EPOCH) // timedelta(microseconds=1)


def now() -> int:
    return to_time(datetime.now(UTC))


@dataclass(frozen=True)
class Events:
    time: Array
    user: Array
    article: Array
    kind: Array  # SHOWN, CLICK or PAGEVIEW

    @staticmethod
    def of(time: Any, user: Any, article: Any, kind: Any) -> "Events":
        columns = np.broadcast_arrays(time, user, article, kind)
        types = np.int64, np.int32, np.int32, np.int8
        return Events(
            *(
                np.array(column, dtype, ndmin=1)
                for column, dtype in zip(columns, types, strict=True)
            )
        )

    @staticmethod
    def merge(*parts: "Events") -> "Events":
        """All of them, in time order."""
        parts = (Events.of([], [], [], []), *parts)
        events = Events(
            *(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(Events))
        )
        return events.take(np.argsort(events.time, kind="stable"))

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "Events":
        return Events(self.time[rows], self.user[rows], self.article[rows], self.kind[rows])

    def between(self, start: int, stop: int) -> "Events":
        return self.take(slice(*np.searchsorted(self.time, [start, stop])))


@dataclass(frozen=True)
class Requests:
    """What a model scores: a ragged batch, in which histories and candidates are rows of an article table."""

    users: Array  # outside ids; "" is anonymous
    times: Array
    histories: Ragged  # oldest click first
    candidates: Ragged
    signals: Array | None = None  # [candidates, signals], for the models that use them
    whole_pool: bool = (
        False  # the candidates are a shortlist from all that is live, not a list that was shown
    )

    @staticmethod
    def concat(parts: "list[Requests]") -> "Requests":
        return Requests(
            np.concatenate([part.users for part in parts]),
            np.concatenate([part.times for part in parts]),
            Ragged.concat(part.histories for part in parts),
            Ragged.concat(part.candidates for part in parts),
            None if parts[0].signals is None else np.concatenate([part.signals for part in parts]),
            parts[0].whole_pool,
        )

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array | slice) -> "Requests":
        signals = None if self.signals is None else self.signals[self.candidates.indices(rows)]
        lists = self.histories.take(rows), self.candidates.take(rows)
        return Requests(self.users[rows], self.times[rows], *lists, signals, self.whole_pool)

    def in_batches(self, budget: int) -> "Iterator[Requests]":
        """The same candidates in the same order, at most about `budget` articles at a time. Long lists are cut."""
        if len(self.candidates.values) + len(self.histories.values) <= budget:
            return iter([self])
        pieces = self.cut(budget)
        return map(
            pieces.take, batches(pieces.candidates.lengths + pieces.histories.lengths, budget)
        )

    def cut(self, limit: int) -> "Requests":
        """The same candidates in the same order, in requests of at most `limit`."""
        first = np.flatnonzero(self.candidates.positions % limit == 0)
        rows, values = self.candidates.rows[first], self.candidates.values
        lists = self.histories.take(rows), Ragged(values, np.append(first, len(values)))
        return Requests(self.users[rows], self.times[rows], *lists, self.signals, self.whole_pool)

    def merged(self) -> "Requests":
        """Neighbours with the same reader and history as one request, for a model that ignores the time."""
        read, same = self.histories, np.zeros(len(self), bool)
        same[1:] = (self.users[1:] == self.users[:-1]) & (np.diff(read.lengths) == 0)
        at = np.flatnonzero(same)
        same[at[read.take(at).rows[read.take(at).values != read.take(at - 1).values]]] = False
        first = np.flatnonzero(~same)
        candidates = Ragged(
            self.candidates.values, self.candidates.offsets[np.append(first, len(self))]
        )
        return Requests(self.users[first], self.times[first], read.take(first), candidates)

    def compact(self) -> tuple[Array, "Requests"]:
        """The distinct articles, and these requests with rows of that shorter table."""
        articles, rows = np.unique(
            np.concatenate([self.histories.values, self.candidates.values]), return_inverse=True
        )
        read, shown = np.split(rows.astype(np.int32), [len(self.histories.values)])
        histories, candidates = self.histories.with_values(read), self.candidates.with_values(shown)
        return articles, replace(self, histories=histories, candidates=candidates)


@dataclass(frozen=True)
class Impressions:
    """One split, in the order of its source file."""

    id: Array
    user: Array
    time: Array
    market: Array
    exposed: Array  # whether replay counts the candidates as seen
    history_start: Array  # a history is a slice of `timeline`
    static_end: Array
    live_end: Array
    timeline: Array
    candidates: Ragged
    labels: Array | None
    sampled: bool = False  # the log has clicks only: any unclicked candidate was drawn, not shown

    COLUMNS = ("id", "user", "time", "market", "exposed", "history_start", "static_end", "live_end")

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "Impressions":
        if isinstance(rows, slice):  # a view: the candidates of a whole split are too large to copy
            start, stop, _ = rows.indices(len(self))
            offsets = self.candidates.offsets[start : stop + 1]
            at: Array | slice = slice(offsets[0], offsets[-1])
            candidates = Ragged(self.candidates.values[at], offsets - offsets[0])
        else:
            at, candidates = self.candidates.indices(rows), self.candidates.take(rows)
        columns = {name: getattr(self, name)[rows] for name in self.COLUMNS}
        return replace(
            self,
            **columns,
            candidates=candidates,
            labels=None if self.labels is None else self.labels[at],
        )

    def histories(self, protocol: Protocol, limit: int) -> Ragged:
        ends = self.live_end if protocol == "live" else self.static_end
        lengths = np.minimum(ends - self.history_start, limit)
        return Ragged.slices(self.timeline, ends - lengths, lengths)

    @property
    def clicked(self) -> Ragged:
        """The labels, impression by impression."""
        if self.labels is None:
            raise UserError(
                "This split has no labels. Use `predict` for it, or choose a labelled split."
            )
        return self.candidates.with_values(self.labels)

    @cached_property
    def by_time(self) -> Array:
        return np.argsort(self.time, kind="stable")

    def exposures(self, rows: Array) -> Events:
        rows = rows[self.exposed[rows]]
        shown = self.candidates.take(rows)
        time, user = (np.repeat(x[rows], shown.lengths) for x in (self.time, self.user))
        return Events.of(time, user, shown.values, SHOWN)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    articles: pl.DataFrame
    users: pl.Series
    events: Events  # all but the exposures that the impressions imply
    splits: dict[str, Impressions]
    markets: dict[str, str]  # name: language code; either may be ""
    entities: pl.DataFrame | None = None  # id, vector, and perhaps context
    source: str = ""  # "mind", "ebnerd", "tables", ...
    report: dict[str, Any] = field(default_factory=dict)  # what the import kept and dropped

    def __repr__(self) -> str:
        splits = ", ".join(f"{name}: {len(split):,}" for name, split in self.splits.items())
        return f"<Dataset of {len(self.articles):,} articles and {len(self.users):,} readers; impressions in {splits}>"

    def save(self, path: StrPath, force: bool = False) -> None:
        """Writes a folder that loads faster than the source."""
        from newsrank.data.storage import save

        save(self, path, force)

    def split_name(self, name: str | None, labelled: bool = False) -> str:
        """`name` if there is such a split. By default the last one, or the last with labels."""
        if name is None:
            with_labels = [name for name, split in self.splits.items() if split.labels is not None]
            return (with_labels if labelled and with_labels else list(self.splits))[-1]
        name = "dev" if name == "validation" else name
        if name not in self.splits:
            raise unknown("split", name, self.splits)
        return name

    @cached_property
    def user_ids(self) -> Array:
        """Outside ids by reader number; ANONYMOUS picks the "" at the end."""
        return np.append(self.users.to_numpy(), "")

    def requests(self, impressions: Impressions, protocol: Protocol, history: int) -> Requests:
        histories = impressions.histories(protocol, history)
        return Requests(
            self.user_ids[impressions.user], impressions.time, histories, impressions.candidates
        )

    def history_of(self, user: int, time: int) -> Array:
        """All that a reader is known to have read before `time`, oldest first."""
        before, since = np.empty(0, np.int32), ALWAYS
        for split in self.splits.values():
            rows = np.flatnonzero(split.user == user)
            if len(earlier := rows[split.time[rows] <= time]):
                last = earlier[split.time[earlier].argmax()]
                before, since = (
                    split.timeline[split.history_start[last] : split.live_end[last]],
                    split.time[last],
                )
        after = self.events.between(since, time)
        return np.concatenate([before, after.article[(after.user == user) & (after.kind != SHOWN)]])

    @cached_property
    def end(self) -> int:
        """The instant after the last thing in the log."""
        times = [self.events.time, *(split.time for split in self.splits.values())]
        return max((int(time.max()) for time in times if len(time)), default=0) + 1

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a model could learn from."""
        digest = hashlib.sha256(repr(self.markets).encode())
        for frame in self.articles, self.users.to_frame("id"), self.entities:
            digest.update(b"" if frame is None else frame.write_ndjson().encode())
        arrays = [getattr(self.events, f.name) for f in fields(Events)]
        for split in self.splits.values():
            arrays += [getattr(split, name) for name in (*split.COLUMNS, "timeline", "labels")]
            arrays += [split.candidates.values, split.candidates.offsets]
        for array in arrays:
            digest.update(b"" if array is None else np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]
