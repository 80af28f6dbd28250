"""The one dataset that every reader yields."""

import hashlib
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.errors import unknown
from newsrank.core.output import StrPath
from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS
from newsrank.data.events import SHOWN, Events
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.requests import Requests

SPLITS = ("train", "dev", "test")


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
