"""The lists that readers were shown, with their histories and clicks."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array, Ragged
from newsrank.data.events import SHOWN, Events

Protocol = Literal["static", "live"]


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
