"""Writes a simulated log as MIND's files, or as a publisher's two tables."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from newsrank.core.errors import unknown
from newsrank.core.output import StrPath, new_folder
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY, SECOND
from newsrank.data.simulator.world import DAYS, SIZES, START, World

BATCH = 50_000
ENTITY_WIDTH = 100


def _visits(world: World, split: str, count: int) -> Iterator[tuple[pl.DataFrame, Ragged, Array]]:
    first, last = DAYS[split]
    with progress(f"Simulating {split}", count, "impressions") as advance:
        for start in range(0, count, BATCH):
            readers = world.visitors(min(BATCH, count - start))
            times = (
                START
                + world.rng.integers(first * DAY // SECOND, last * DAY // SECOND, len(readers))
                * SECOND
            )
            visits = pl.DataFrame({"reader": readers, "time": times}).with_row_index(
                "id", start + 1
            )
            user = pl.format("U{}", pl.col("reader") + 1)
            yield (
                visits.with_columns(pl.col("time").cast(pl.Datetime), user=user),
                *world.impressions(readers, times),
            )
            advance(len(readers))


def _write_mind(world: World, impressions: dict[str, int], folder: Path) -> None:
    ids = world.articles["id"]
    readers = np.arange(len(world.interests))
    lists = (
        world.histories(readers[start : start + BATCH]) for start in range(0, len(readers), BATCH)
    )
    histories = pl.concat(read.join(ids.gather(read.values), " ") for read in lists)
    names = world.articles["entities"].list.first()
    topics = dict(zip(names, world.topic, strict=True))
    numbers = {name: f"Q{number}" for number, name in enumerate(topics, 1)}
    entities = [
        json.dumps([{"Label": name, "WikidataId": numbers[name], "SurfaceForms": [name]}])
        for name in names
    ]
    news = world.articles.select("id", "category", "subcategory", "title", "abstract", "url")
    news = news.with_columns(title_entities=pl.Series(entities), abstract_entities=pl.lit("[]"))
    centres = world.rng.normal(0, 0.1, (world.interests.shape[1], ENTITY_WIDTH))
    vectors = centres[list(topics.values())] + world.rng.normal(
        0, 0.05, (len(topics), ENTITY_WIDTH)
    )
    entity_table = pl.DataFrame(vectors.round(5)).insert_column(
        0, pl.Series("id", list(numbers.values()))
    )

    def write(table: pl.DataFrame, path: Path) -> None:
        with path.open("ab") as file:
            table.write_csv(
                file,
                separator="\t",
                include_header=False,
                quote_style="never",
                datetime_format="%-m/%-d/%Y %-I:%M:%S %p",
            )

    for split, count in impressions.items():
        (folder / split).mkdir()
        write(
            news.filter(world.published < START + DAYS[split][1] * DAY), folder / split / "news.tsv"
        )
        write(entity_table, folder / split / "entity_embedding.vec")
        words = pl.concat([ids, ids] if split == "test" else [ids + "-0", ids + "-1"], rechunk=True)
        for visits, shown, clicked in _visits(world, split, count):
            candidates = shown.join(words.gather(shown.values + clicked * len(ids)), " ")
            rows = visits.select(
                "id", "user", "time", history=histories.gather(visits["reader"]), shown=candidates
            )
            write(rows, folder / split / "behaviors.tsv")


def _write_tables(world: World, impressions: dict[str, int], folder: Path) -> None:
    articles = world.articles.select(
        "id", "title", "abstract", "category", "subcategory", "published"
    )
    articles.write_csv(folder / "articles.csv", datetime_format="%Y-%m-%dT%H:%M:%SZ")
    with (folder / "events.csv").open("wb") as file:
        for split, count in impressions.items():
            for visits, shown, clicked in _visits(world, split, count):
                rows = visits[shown.rows].select(
                    request_id=pl.format(f"{split}-{{}}", "id"),
                    user="user",
                    article=articles["id"].gather(shown.values),
                    time="time",
                    clicked=pl.Series(clicked).cast(pl.Int8),
                )
                rows.write_csv(
                    file, include_header=file.tell() == 0, datetime_format="%Y-%m-%dT%H:%M:%SZ"
                )


def simulate(
    path: StrPath,
    size: str = "demo",
    format: str = "mind",
    seed: int = 0,
    scale: float = 1,
    force: bool = False,
) -> None:
    """Writes a simulated log. `scale` multiplies the readers, articles and impressions of `size`."""
    writers = {"mind": _write_mind, "tables": _write_tables}
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    if format not in writers:
        raise unknown("format", format, writers)
    counts = SIZES[size].scaled(scale)
    with new_folder(path, "simulated log", 1, force) as (folder, manifest):
        world = World(
            counts.readers,
            counts.articles,
            max(DAYS[split][1] for split in counts.impressions),
            seed,
        )
        writers[format](world, counts.impressions, folder)
        manifest.update(size=size, scale=scale, seed=seed)
