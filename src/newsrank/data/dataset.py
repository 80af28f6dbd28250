"""The one dataset that every format is read into."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from newsrank.core.errors import unknown
from newsrank.core.output import StrPath
from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS
from newsrank.data.articles import as_articles, without_unused_columns
from newsrank.data.events import SHOWN, Events
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.periods import end_of_log
from newsrank.data.requests import Requests
from newsrank.data.rules import Rule
from newsrank.data.storage import Details, SplitDetails, new_dataset_folder, open_dataset_folder

SPLITS = ("train", "dev", "test")
FINGERPRINT_DIGITS = 16


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """A click log: the articles, the readers, and what each reader was shown and opened.

    Get one from `newsrank.load`, `newsrank.load_tables` or `newsrank.load_store`. Inside it, an
    article is known by its row of `articles`, and a reader by their place in `users`.

    Attributes:
        articles: A row for each article, with its `id`, `title`, `abstract`, `category`,
            `subcategory`, `url`, `market`, `entities`, `mentions`, `published`, `updated`,
            `expires` and `deleted`. `missing` marks the blank rows of articles that only the log
            names.
        users: The readers' ids.
        events: In time order, all events but the exposures that the impressions imply.
        splits: The impressions of "train", "dev" and "test", or of those that the log has.
        markets: Each market's language code, by its name. Either may be "".
        entities: Each entity's `id`, `vector` and perhaps `context`, if the source has them.
        source: What the log was read from, such as "mind", "ebnerd" or "tables".
        report: What the import kept and dropped.
        rules: The editors' rules that were in force when a server's store was exported.

    Example:
        >>> data = newsrank.load("MINDsmall_train.zip", "MINDsmall_dev.zip")
        >>> list(data.splits)
        ['train', 'dev']
        >>> sports = data.articles.filter(category="sports")
    """

    articles: pl.DataFrame
    users: pl.Series
    events: Events
    splits: dict[str, Impressions]
    markets: dict[str, str]
    entities: pl.DataFrame | None = None
    source: str = ""
    report: dict[str, Any] = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(split):,}" for name, split in self.splits.items())
        return (
            f"<Dataset of {len(self.articles):,} articles and {len(self.users):,} readers; "
            f"impressions in {sizes}>"
        )

    def save(self, path: StrPath, force: bool = False) -> None:
        """Writes a folder that loads faster than the source. It appears whole or not at all.

        Args:
            path: The folder to make. `newsrank.load` and every command open it.
            force: Whether to replace what newsrank wrote at `path` before.

        Raises:
            UserError: If `path` holds something that newsrank did not write, or holds earlier
                output and `force` is not set.
            OSError: If the folder can't be written.

        Example:
            >>> data.save("dataset")
            >>> newsrank.load("dataset").fingerprint == data.fingerprint
            True
        """
        splits = {name: SplitDetails(sampled=split.sampled) for name, split in self.splits.items()}
        details = Details(
            source=self.source,
            markets=self.markets,
            splits=splits,
            report=self.report,
            rules=self.rules,
        )
        with new_dataset_folder(path, details, force) as folder:
            folder.write_table("articles", self.articles)
            folder.write_table("users", self.users.to_frame("id"))
            folder.write_events(self.events)
            if self.entities is not None:
                folder.write_table("entities", self.entities)
            for name, split in self.splits.items():
                folder.write_split(name, split)

    def split_name(self, name: str | None, labelled: bool = False) -> str:
        """`name` if there is such a split. By default the last one, or the last with labels."""
        if name is None:
            return self._default_split(labelled)
        if name == "validation":
            name = "dev"
        if name not in self.splits:
            raise unknown("split", name, self.splits)
        return name

    def _default_split(self, labelled: bool) -> str:
        with_labels = [name for name, split in self.splits.items() if split.labels is not None]
        if labelled and with_labels:
            return with_labels[-1]
        return list(self.splits)[-1]

    @cached_property
    def user_ids(self) -> Array:
        """Outside ids by reader number; ANONYMOUS picks the "" at the end."""
        return np.append(self.users.to_numpy(), "")

    def requests(self, impressions: Impressions, protocol: Protocol, history: int) -> Requests:
        """The impressions as a model scores them, each with at most `history` earlier reads."""
        return Requests(
            users=self.user_ids[impressions.user],
            times=impressions.time,
            histories=impressions.histories(protocol, history),
            candidates=impressions.candidates,
        )

    def history_of(self, user: int, time: int) -> Array:
        """All that a reader is known to have read before `time`, oldest first."""
        # Their last impression carries a history. The events since then complete it.
        carried = np.empty(0, np.int32)
        last_impression_time = ALWAYS
        for split in self.splits.values():
            theirs = np.flatnonzero(split.user == user)
            earlier = theirs[split.time[theirs] <= time]
            if len(earlier):
                last = earlier[split.time[earlier].argmax()]
                carried = split.timeline[split.history_start[last] : split.live_end[last]]
                last_impression_time = split.time[last]
        since = self.events.between(last_impression_time, time)
        is_their_read = (since.user == user) & (since.kind != SHOWN)
        return np.concatenate([carried, since.article[is_their_read]])

    @cached_property
    def end(self) -> int:
        """The instant after the last thing in the log, which a wrong clock doesn't move."""
        return end_of_log(self.events, self.splits.values())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of everything that a model could learn from, which the rules are not."""
        digest = hashlib.sha256(repr(self.markets).encode())
        articles = without_unused_columns(self.articles)
        for table in articles, self.users.to_frame("id"), self.entities:
            if table is not None:
                digest.update(table.write_ndjson().encode())
        for array in self._arrays():
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:FINGERPRINT_DIGITS]

    def _arrays(self) -> Iterator[Array]:
        """In a fixed order: saved models and studies hold fingerprints."""
        yield from self.events.columns.values()
        for split in self.splits.values():
            for column in Impressions.COLUMNS:
                yield getattr(split, column)
            yield split.timeline
            if split.labels is not None:
                yield split.labels
            yield split.candidates.values
            yield split.candidates.offsets


def read_saved(path: Path) -> Dataset:
    """Opens a folder that `Dataset.save` wrote."""
    folder = open_dataset_folder(path)
    details = folder.details
    return Dataset(
        articles=as_articles(folder.read_table("articles")),
        users=folder.read_table("users")["id"],
        events=folder.read_events(),
        splits={name: folder.read_split(name) for name in details.splits},
        markets=details.markets,
        entities=folder.read_table("entities") if folder.has_table("entities") else None,
        source=details.source,
        report=details.report,
        rules=details.rules,
    )
