"""Writes a simulated log as MIND's files, or as a publisher's two tables."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.errors import unknown
from newsrank.core.output import StrPath, new_folder
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY, SECOND
from newsrank.data.formats import mind
from newsrank.data.simulator.headlines import TOPICS
from newsrank.data.simulator.sizes import DAYS_BY_SPLIT, SIZES, Size
from newsrank.data.simulator.world import World

FOLDER_FORMAT = 1
BATCH = 50_000  # impressions, or readers' histories

# An entity's vector lies near the centre of its topic.
ENTITY_WIDTH = 100
TOPIC_SPREAD = 0.1
ENTITY_SPREAD = 0.05
ENTITY_DECIMALS = 5

_MIND_TIME = "%-m/%-d/%Y %-I:%M:%S %p"
_ISO_TIME = "%Y-%m-%dT%H:%M:%SZ"


class _Batch(NamedTuple):
    visits: pl.DataFrame  # id, reader (a number), user (their outside id) and time
    shown: Ragged
    clicked: Array  # for each of `shown.values`


class _Entities(NamedTuple):
    cells: list[str]  # each article's, in MIND's JSON
    vectors: pl.DataFrame


def simulate(
    path: StrPath,
    size: str = "demo",
    format: str = "mind",
    seed: int = 0,
    scale: float = 1,
    force: bool = False,
) -> None:
    """Writes a simulated click log, for demos, tests and timing. It says nothing about accuracy.

    Args:
        path: The folder to make.
        size: "demo" (4,000 impressions), or "mind-small" or "mind-large", which are as large as
            those datasets.
        format: "mind" for MIND's files, which `load` reads, or "tables" for a publisher's
            articles.csv and events.csv, which `load_tables` reads.
        seed: The same seed gives the same log.
        scale: Multiplies the readers, articles and impressions of `size`.
        force: Whether to replace what newsrank wrote at `path` before.

    Raises:
        UserError: If there is no such size or format, if `path` holds something that newsrank
            did not write, or if it holds earlier output and `force` is not set.

    Example:
        >>> newsrank.simulate("simulated", scale=0.5, seed=7)
        >>> len(newsrank.load("simulated").splits["train"])
        1500
    """
    writers = {"mind": _write_mind, "tables": _write_tables}
    if size not in SIZES:
        raise unknown("size", size, SIZES)
    if format not in writers:
        raise unknown("format", format, writers)
    counts = SIZES[size].scaled(scale)
    with new_folder(path, "simulated log", FOLDER_FORMAT, force) as (folder, manifest):
        world = World(counts.readers, counts.articles, counts.days, seed)
        writers[format](world, counts, folder)
        manifest.update(size=size, scale=scale, seed=seed)


def _simulate_split(world: World, split: str, count: int) -> Iterator[_Batch]:
    days = DAYS_BY_SPLIT[split]
    first_second = days.start * DAY // SECOND
    end_second = days.stop * DAY // SECOND
    with progress(f"Simulating {split}", count, "impressions") as advance:
        for done in range(0, count, BATCH):
            readers = world.visitors(min(BATCH, count - done))
            seconds = world.rng.integers(first_second, end_second, len(readers))
            times = world.start + seconds * SECOND
            visits = pl.DataFrame({"reader": readers, "time": times}).with_row_index("id", done + 1)
            visits = visits.with_columns(
                time=pl.col("time").cast(pl.Datetime),
                user=pl.format("U{}", pl.col("reader") + 1),
            )
            shown, clicked = world.impressions(readers, times)
            yield _Batch(visits, shown, clicked)
            advance(len(readers))


def _write_mind(world: World, counts: Size, folder: Path) -> None:
    histories = _history_cells(world, counts.readers)
    entities = _invent_entities(world)
    news = world.articles.with_columns(
        title_entities=pl.Series(entities.cells), abstract_entities=pl.lit("[]")
    )
    news = news.select(mind.NEWS_COLUMNS)
    for split, count in counts.impressions.items():
        split_folder = folder / split
        split_folder.mkdir()
        split_end = world.start + DAYS_BY_SPLIT[split].stop * DAY
        _append_tsv(news.filter(world.published < split_end), split_folder / mind.NEWS_FILE)
        _append_tsv(entities.vectors, split_folder / mind.ENTITY_FILE)
        for batch in _simulate_split(world, split, count):
            rows = batch.visits.with_columns(
                history=histories.gather(batch.visits["reader"]),
                shown=_candidate_cells(world, batch, with_labels=split != "test"),
            )
            _append_tsv(rows.select(mind.BEHAVIORS_COLUMNS), split_folder / mind.BEHAVIORS_FILE)


def _history_cells(world: World, reader_count: int) -> pl.Series:
    readers = np.arange(reader_count)
    cells = []
    for start in range(0, reader_count, BATCH):
        histories = world.histories(readers[start : start + BATCH])
        ids = world.articles["id"].gather(histories.values)
        cells.append(histories.join(ids, " "))
    return pl.concat(cells)


def _candidate_cells(world: World, batch: _Batch, with_labels: bool) -> pl.Series:
    ids = world.articles["id"]
    if with_labels:  # spell out each article's two forms once, and not once for each candidate
        forms = pl.concat([ids + mind.NOT_CLICKED, ids + mind.CLICKED], rechunk=True)
        words = forms.gather(batch.shown.values + batch.clicked * len(ids))
    else:
        words = ids.gather(batch.shown.values)
    return batch.shown.join(words, " ")


def _invent_entities(world: World) -> _Entities:
    """Each article has one entity: the subject of its story."""
    subjects = world.articles["entities"].list.first()
    topic_of = dict(zip(subjects, world.topic, strict=True))
    id_of = {subject: f"Q{number}" for number, subject in enumerate(topic_of, 1)}
    cells = []
    for subject in subjects:
        entity = {"Label": subject, "WikidataId": id_of[subject], "SurfaceForms": [subject]}
        cells.append(json.dumps([entity]))

    centres = world.rng.normal(0, TOPIC_SPREAD, (len(TOPICS), ENTITY_WIDTH))
    noise = world.rng.normal(0, ENTITY_SPREAD, (len(topic_of), ENTITY_WIDTH))
    vectors = centres[list(topic_of.values())] + noise
    table = pl.DataFrame(vectors.round(ENTITY_DECIMALS))
    table.insert_column(0, pl.Series("id", list(id_of.values())))
    return _Entities(cells, table)


def _append_tsv(table: pl.DataFrame, path: Path) -> None:
    with path.open("ab") as file:
        table.write_csv(
            file,
            separator="\t",
            include_header=False,
            quote_style="never",
            datetime_format=_MIND_TIME,
        )


def _write_tables(world: World, counts: Size, folder: Path) -> None:
    articles = world.articles.select(
        "id", "title", "abstract", "category", "subcategory", "published"
    )
    articles.write_csv(folder / "articles.csv", datetime_format=_ISO_TIME)
    with (folder / "events.csv").open("wb") as file:
        for split, count in counts.impressions.items():
            for batch in _simulate_split(world, split, count):
                rows = _event_rows(world, split, batch)
                is_first = file.tell() == 0
                rows.write_csv(file, include_header=is_first, datetime_format=_ISO_TIME)


def _event_rows(world: World, split: str, batch: _Batch) -> pl.DataFrame:
    """A row for each article that was shown."""
    visits = batch.visits[batch.shown.rows]
    return visits.select(
        request_id=pl.format("{}-{}", pl.lit(split), "id"),
        user="user",
        article=world.articles["id"].gather(batch.shown.values),
        time="time",
        clicked=pl.Series(batch.clicked).cast(pl.Int8),
    )
