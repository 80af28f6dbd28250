"""How the parts of a dataset lie on disk: Parquet files and a versioned manifest."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from newsrank.core.output import StrPath, new_folder, read_manifest
from newsrank.core.ragged import Ragged, offsets_of
from newsrank.data.events import Events
from newsrank.data.files import read_parquet
from newsrank.data.impressions import Impressions
from newsrank.data.rules import Rule

KIND = "dataset"
FORMAT = 2


class SplitDetails(BaseModel):
    sampled: bool


class Details(BaseModel):
    """What a dataset keeps in its manifest."""

    source: str
    markets: dict[str, str]
    splits: dict[str, SplitDetails]
    report: dict[str, Any]
    rules: tuple[Rule, ...] = ()


@dataclass(frozen=True)
class DatasetFolder:
    path: Path
    details: Details
    files: Sequence[str] = ()  # those that the manifest lists, once there is one

    def write_table(self, name: str, table: pl.DataFrame) -> None:
        try:
            table.write_parquet(self._file(name), compression="lz4", statistics=False)
        except pl.exceptions.ComputeError as error:  # such as a full disk
            raise OSError(str(error)) from error

    def read_table(self, name: str) -> pl.DataFrame:
        return read_parquet(self._file(name))

    def write_events(self, events: Events) -> None:
        self.write_table("events", pl.DataFrame(events.columns))

    def read_events(self) -> Events:
        table = self.read_table("events")
        columns = {name: table[name].to_numpy() for name in table.columns}
        return Events(**columns)

    def write_split(self, name: str, split: Impressions) -> None:
        """Three tables, with a row for each impression, each candidate and each read."""
        impressions = {column: getattr(split, column) for column in Impressions.COLUMNS}
        impressions["candidates"] = split.candidates.lengths
        candidates = {"article": split.candidates.values}
        if split.labels is not None:
            candidates["label"] = split.labels
        self.write_table(name, pl.DataFrame(impressions))
        self.write_table(f"{name}.candidates", pl.DataFrame(candidates))
        self.write_table(f"{name}.timeline", pl.DataFrame({"article": split.timeline}))

    def read_split(self, name: str) -> Impressions:
        impressions = self.read_table(name)
        candidates = self.read_table(f"{name}.candidates")
        timeline = self.read_table(f"{name}.timeline")
        columns = {column: impressions[column].to_numpy() for column in Impressions.COLUMNS}
        offsets = offsets_of(impressions["candidates"].to_numpy())
        return Impressions(
            **columns,
            timeline=timeline["article"].to_numpy(),
            candidates=Ragged(candidates["article"].to_numpy(), offsets),
            labels=candidates["label"].to_numpy() if "label" in candidates.columns else None,
            sampled=self.details.splits[name].sampled,
        )

    def has_table(self, name: str) -> bool:
        return self._file(name).name in self.files

    def _file(self, table: str) -> Path:
        return self.path / f"{table}.parquet"


@contextmanager
def new_dataset_folder(path: StrPath, details: Details, force: bool) -> Iterator[DatasetFolder]:
    """Yields a folder to fill, which appears at `path` if the block succeeds."""
    with new_folder(path, KIND, FORMAT, force) as (folder, manifest):
        yield DatasetFolder(folder, details)
        manifest.update(details.model_dump(mode="json", exclude_none=True))


def open_dataset_folder(path: Path) -> DatasetFolder:
    manifest = read_manifest(path, KIND, FORMAT)
    return DatasetFolder(path, Details.model_validate(manifest), manifest["files"])
