"""A dataset on disk: Parquet files and a versioned manifest."""

from dataclasses import fields
from pathlib import Path

import polars as pl

from newsrank.core.output import StrPath, new_folder, read_manifest
from newsrank.core.ragged import Ragged, offsets_of
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.data.files import read_parquet
from newsrank.data.impressions import Impressions

FORMAT = 1


def save(data: Dataset, path: StrPath, force: bool = False) -> None:
    """Writes a dataset to a new folder."""
    tables = {
        "articles": data.articles,
        "users": data.users.to_frame("id"),
        "events": pl.DataFrame({f.name: getattr(data.events, f.name) for f in fields(Events)}),
    }
    if data.entities is not None:
        tables["entities"] = data.entities
    for name, split in data.splits.items():
        columns = {column: getattr(split, column) for column in split.COLUMNS}
        labels = {} if split.labels is None else {"label": split.labels}
        tables[name] = pl.DataFrame(columns | {"candidates": split.candidates.lengths})
        tables[f"{name}.candidates"] = pl.DataFrame({"article": split.candidates.values} | labels)
        tables[f"{name}.timeline"] = pl.DataFrame({"article": split.timeline})
    with new_folder(path, "dataset", FORMAT, force) as (folder, manifest):
        for name, table in tables.items():
            try:
                table.write_parquet(folder / f"{name}.parquet", compression="lz4", statistics=False)
            except pl.exceptions.ComputeError as error:  # such as a full disk
                raise OSError(str(error)) from error
        splits = {name: {"sampled": split.sampled} for name, split in data.splits.items()}
        manifest.update(source=data.source, markets=data.markets, splits=splits, report=data.report)


def read_saved(folder: Path) -> Dataset:
    manifest = read_manifest(folder, "dataset", FORMAT)

    def table(name: str) -> pl.DataFrame:
        return read_parquet(folder / f"{name}.parquet")

    def split(name: str, sampled: bool) -> Impressions:
        rows, candidates = table(name), table(f"{name}.candidates")
        return Impressions(
            **{column: rows[column].to_numpy() for column in Impressions.COLUMNS},
            timeline=table(f"{name}.timeline")["article"].to_numpy(),
            candidates=Ragged(
                candidates["article"].to_numpy(), offsets_of(rows["candidates"].to_numpy())
            ),
            labels=candidates["label"].to_numpy() if "label" in candidates.columns else None,
            sampled=sampled,
        )

    return Dataset(
        articles=table("articles"),
        users=table("users")["id"],
        events=Events(*(column.to_numpy() for column in table("events"))),
        splits={name: split(name, **details) for name, details in manifest["splits"].items()},
        markets=manifest["markets"],
        entities=table("entities") if "entities.parquet" in manifest["files"] else None,
        source=manifest["source"],
        report=manifest["report"],
    )
