"""What readers were shown and what they opened."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from newsrank.core.ragged import Array

ANONYMOUS = -1  # in place of a reader's number

SHOWN = 0
CLICK = 1
PAGEVIEW = 2
EVENT_TYPES = ("impression", "click", "pageview")  # the outside name of each kind, by its number

# In place of a request's key, which is positive. `meanings.request_keys` says which an event has.
NO_REQUEST = 0  # the reader's other such impressions at that instant are in the same list
UNLISTED = -1  # no other impression is known to be in the same list


@dataclass(frozen=True)
class Events:
    """Columns of equal length, with a row for each event."""

    time: Array
    user: Array  # a reader's number, or ANONYMOUS
    article: Array  # a row of the article table
    kind: Array  # SHOWN, CLICK or PAGEVIEW
    request: Array | None = None  # None stands for NO_REQUEST throughout

    COLUMNS = ("time", "user", "article", "kind")  # those that are always there

    @staticmethod
    def of(time: ArrayLike, user: ArrayLike, article: ArrayLike, kind: ArrayLike) -> "Events":
        """Events from columns of any integer type. A single value stands for a whole column."""
        times, users, articles, kinds = np.broadcast_arrays(time, user, article, kind)
        return Events(
            time=np.array(times, np.int64, ndmin=1),
            user=np.array(users, np.int32, ndmin=1),
            article=np.array(articles, np.int32, ndmin=1),
            kind=np.array(kinds, np.int8, ndmin=1),
        )

    @staticmethod
    def merge(*parts: "Events") -> "Events":
        """All of them, in time order."""
        no_events = Events.of([], [], [], [])
        parts = (no_events, *parts)
        events = Events(
            time=np.concatenate([part.time for part in parts]),
            user=np.concatenate([part.user for part in parts]),
            article=np.concatenate([part.article for part in parts]),
            kind=np.concatenate([part.kind for part in parts]),
        )
        if any(part.request is not None for part in parts):
            events = replace(events, request=np.concatenate([part.requests for part in parts]))
        return events.take(np.argsort(events.time, kind="stable"))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def requests(self) -> Array:
        """`request`, spelt out."""
        if self.request is None:
            return np.full(len(self), NO_REQUEST, np.int64)
        return self.request

    @property
    def columns(self) -> dict[str, Array]:
        """By name, `request` last and only if there is one."""
        columns = {name: getattr(self, name) for name in self.COLUMNS}
        if self.request is not None:
            columns["request"] = self.request
        return columns

    @property
    def is_known_read(self) -> Array:
        """Marks the clicks and pageviews of readers who aren't anonymous."""
        return (self.kind != SHOWN) & (self.user != ANONYMOUS)

    def take(self, rows: Array | slice) -> "Events":
        return Events(**{name: column[rows] for name, column in self.columns.items()})

    def between(self, start: int, stop: int) -> "Events":
        """The events from `start` until just before `stop`. These must be in time order."""
        first, end = np.searchsorted(self.time, [start, stop])
        return self.take(slice(first, end))
