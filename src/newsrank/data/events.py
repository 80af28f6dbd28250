"""What readers were shown and what they opened."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from newsrank.core.ragged import Array

ANONYMOUS = -1  # in place of a reader's number

SHOWN = 0
CLICK = 1
PAGEVIEW = 2
EVENT_TYPES = ("impression", "click", "pageview")  # the outside name of each kind, by its number


@dataclass(frozen=True)
class Events:
    """Columns of equal length, with a row for each event."""

    time: Array
    user: Array  # a reader's number, or ANONYMOUS
    article: Array  # a row of the article table
    kind: Array  # SHOWN, CLICK or PAGEVIEW

    COLUMNS = ("time", "user", "article", "kind")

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
        return events.take(np.argsort(events.time, kind="stable"))

    def __len__(self) -> int:
        return len(self.time)

    @property
    def is_known_read(self) -> Array:
        """Marks the clicks and pageviews of readers who aren't anonymous."""
        return (self.kind != SHOWN) & (self.user != ANONYMOUS)

    def take(self, rows: Array | slice) -> "Events":
        return Events(self.time[rows], self.user[rows], self.article[rows], self.kind[rows])

    def between(self, start: int, stop: int) -> "Events":
        """The events from `start` until just before `stop`. These must be in time order."""
        first, end = np.searchsorted(self.time, [start, stop])
        return self.take(slice(first, end))
