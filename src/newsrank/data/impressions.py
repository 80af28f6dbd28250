"""The lists that readers were shown, with their histories and clicks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array, Ragged
from newsrank.data.events import SHOWN, Events

# Which reads a history holds: those that the source gives, or all up to the impression's time.
Protocol = Literal["static", "live"]


@dataclass(frozen=True)
class Impressions:
    """One split, in the order of its source file.

    A reader's impressions share one run of `timeline`. Each one's history is a slice of that run,
    from `history_start` to `static_end` or `live_end`, as the protocol says.
    """

    id: Array
    user: Array  # a reader's number, or ANONYMOUS
    time: Array
    market: Array  # a place in `Dataset.markets`
    exposed: Array  # whether replay counts the candidates as seen
    history_start: Array
    static_end: Array
    live_end: Array
    timeline: Array  # articles that were read
    candidates: Ragged
    labels: Array | None  # for each candidate, 1 if it was clicked; None where they are hidden
    sampled: bool = False  # the log has clicks only: any unclicked candidate was drawn, not shown

    HISTORY_BOUNDS = ("history_start", "static_end", "live_end")
    COLUMNS = ("id", "user", "time", "market", "exposed", *HISTORY_BOUNDS)  # one per impression

    def __len__(self) -> int:
        return len(self.time)

    def take(self, rows: Array | slice) -> "Impressions":
        """Some of the impressions. A slice gives a view, since a whole split is large to copy."""
        at: Array | slice  # where their candidates are
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(len(self))
            offsets = self.candidates.offsets[start : stop + 1]
            at = slice(offsets[0], offsets[-1])
            candidates = Ragged(self.candidates.values[at], offsets - offsets[0])
        else:
            at = self.candidates.indices(rows)
            candidates = self.candidates.take(rows)
        labels = None if self.labels is None else self.labels[at]
        columns = {name: getattr(self, name)[rows] for name in self.COLUMNS}
        return replace(self, **columns, candidates=candidates, labels=labels)

    def histories(self, protocol: Protocol, limit: int) -> Ragged:
        """For each impression, the reader's last `limit` reads, oldest first."""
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
        """The row numbers, earliest first."""
        return np.argsort(self.time, kind="stable")

    def exposures(self, rows: Array) -> Events:
        """An event for each candidate that these impressions showed."""
        rows = rows[self.exposed[rows]]
        shown = self.candidates.take(rows)
        time = np.repeat(self.time[rows], shown.lengths)
        user = np.repeat(self.user[rows], shown.lengths)
        return Events.of(time, user, shown.values, SHOWN)
