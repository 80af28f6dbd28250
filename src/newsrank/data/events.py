"""What readers were shown and what they opened."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from newsrank.core.ragged import Array

ANONYMOUS = -1
SHOWN, CLICK, PAGEVIEW = 0, 1, 2
EVENT_TYPES = ("impression", "click", "pageview")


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
