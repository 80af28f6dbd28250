"""EB-NeRD (Kruse et al., RecSys Challenge 2024).

It has articles.parquet, and for each split behaviors.parquet and history.parquet. Never read: the
`total_*` and `next_*` columns, which hold the future, and readers' age, gender and postcode.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array, Ragged, batches
from newsrank.core.time import ALWAYS
from newsrank.data.articles import as_articles
from newsrank.data.assemble import DatasetBuilder, ParsedSplit
from newsrank.data.dataset import Dataset
from newsrank.data.events import PAGEVIEW, Events
from newsrank.data.files import read_parquet, refuse
from newsrank.data.formats.shared_ids import join_articles
from newsrank.data.formats.source_files import SourceFiles
from newsrank.data.ids import flattened, list_lengths
from newsrank.data.periods import main_period

BEHAVIORS_FILE = "behaviors.parquet"
HISTORY_FILE = "history.parquet"
ARTICLES_FILE = "articles.parquet"
FILES = (BEHAVIORS_FILE, HISTORY_FILE, ARTICLES_FILE)
IDS_PER_BATCH = 4_000_000

_REQUIRED_OF_ARTICLES = ("article_id", "title")
_OPTIONAL_OF_ARTICLES = (
    "subtitle",
    "category",
    "category_str",
    "subcategory",
    "ner_clusters",
    "url",
    "published_time",
)
_OUR_NAMES = {
    "article_id": "id",
    "subtitle": "abstract",
    "ner_clusters": "entities",
    "published_time": "published",
}

# The kind of type that each column must have, or None for an id, which may be a number or text.
_ColumnTypes = Mapping[str, type[pl.DataType] | None]
_REQUIRED_OF_BEHAVIORS: _ColumnTypes = {
    "impression_id": None,
    "user_id": None,
    "impression_time": pl.Datetime,
    "article_ids_inview": pl.List,
}
_OPTIONAL_OF_BEHAVIORS = ("article_ids_clicked", "is_beyond_accuracy")
_REQUIRED_OF_HISTORY: _ColumnTypes = {
    "user_id": None,
    "article_id_fixed": pl.List,
    "impression_time_fixed": pl.List,
}
_MEND_OR_DELETE = "Mend or delete the row."
_ONE_EDITION = "Give bundles that number their articles alike, as they are distributed."


class _Split(NamedTuple):
    log: ParsedSplit
    read_times: Array  # one for each of `log.histories.values`

    @property
    def start(self) -> int:
        return main_period(self.log.time, self.log.user).first


def read_ebnerd(sources: SourceFiles) -> Dataset:
    behaviors = sources.by_split(BEHAVIORS_FILE)
    article_files = [sources.beside(path, ARTICLES_FILE, levels=2) for path in behaviors.values()]
    articles = {}
    for path in dict.fromkeys(article_files):
        articles[sources.label(path)] = _read_articles(path, sources.label(path))
    builder = DatasetBuilder(join_articles(articles, _ONE_EDITION))
    splits = {name: _read_split(path, sources, builder) for name, path in behaviors.items()}
    logs = {name: split.log for name, split in splits.items()}

    # A later split's history repeats the earlier splits' clicks, so only the first one's reads
    # become events.
    earliest = min(splits.values(), key=lambda split: split.start)
    events = Events.merge(_reads_before(earliest), *(log.clicks() for log in logs.values()))
    return builder.dataset(logs, events, markets={"": "da"}, source="ebnerd")


def _read_articles(path: Path, label: Path) -> pl.DataFrame:
    table = read_parquet(path, label, _REQUIRED_OF_ARTICLES, _OPTIONAL_OF_ARTICLES)
    table = table.rename(_OUR_NAMES, strict=False).with_row_index("row", 1)
    refuse(table, pl.col("id").is_null(), label, "the article has no id. Delete the row.")
    if "category_str" in table.columns:
        table = table.with_columns(category="category_str")
    if isinstance(table.schema.get("subcategory"), pl.List):
        table = table.with_columns(pl.col("subcategory").list.first())
    try:
        return as_articles(_with_whole_ids(table, "id"))
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"{label} has a column of the wrong type ({cause}). Use the file as it is distributed."
        ) from error


def _read_split(path: Path, sources: SourceFiles, builder: DatasetBuilder) -> _Split:
    rows = _read_behaviors(path, sources.label(path))
    readers = rows.select("user_id").unique(maintain_order=True).with_row_index("history")
    history_path = sources.beside(path, HISTORY_FILE)
    past = _read_history(history_path, sources.label(history_path), readers)
    histories, read_times = _in_time_order(past, builder)

    candidates = _article_rows(rows["article_ids_inview"], builder)
    labels = _labels(rows, candidates, builder)
    history_rows = rows.select("user_id").join(readers, on="user_id", maintain_order="left")
    log = ParsedSplit(
        id=rows["impression_id"].to_numpy(),
        user=builder.users.add(rows["user_id"]),
        time=rows["impression_time"].dt.epoch("us").to_numpy(),
        candidates=candidates,
        labels=labels,
        history=history_rows["history"].to_numpy(),
        histories=histories,
        history_ends=_last_times(histories.with_values(read_times)),
        exposed=_was_shown(rows),
    )
    return _Split(log, read_times)


def _read_behaviors(path: Path, label: Path) -> pl.DataFrame:
    rows = _read_checked(path, label, _REQUIRED_OF_BEHAVIORS, _OPTIONAL_OF_BEHAVIORS)
    if rows.is_empty():
        raise UserError(f"{label} is empty. Get a fresh copy.")
    has_no_candidates = pl.col("article_ids_inview").list.len().fill_null(0) == 0
    refuse(rows, has_no_candidates, label, f"the impression has no candidates. {_MEND_OR_DELETE}")
    number = pl.col("impression_id").cast(pl.Int64, strict=False)
    problem = f"the impression id {{impression_id!r}} is not a number. {_MEND_OR_DELETE}"
    refuse(rows, number.is_null(), label, problem)
    return rows.with_columns(number)


def _read_history(path: Path, label: Path, readers: pl.DataFrame) -> pl.DataFrame:
    """A row for each of `readers`, with nulls for one that the file lacks."""
    past = _read_checked(path, label, _REQUIRED_OF_HISTORY)
    read_times = past.schema["impression_time_fixed"]
    if isinstance(read_times, pl.List) and read_times.inner not in (pl.Datetime, pl.Null):
        raise _wrong_type(label, "impression_time_fixed", read_times)
    past = past.unique("user_id", keep="last", maintain_order=True)
    article_counts = past["article_id_fixed"].list.len()
    time_counts = past["impression_time_fixed"].list.len()
    is_uneven = article_counts.ne_missing(time_counts)
    refuse(past, is_uneven, label, "there are not as many times as articles. Mend the row.")
    if past["user_id"].dtype != readers["user_id"].dtype:  # an id is text, however it is stored
        past = past.cast({"user_id": pl.String})
        readers = readers.cast({"user_id": pl.String})
    return readers.join(past, on="user_id", how="left", maintain_order="left")


def _read_checked(
    path: Path, label: Path, required: _ColumnTypes, optional: Sequence[str] = ()
) -> pl.DataFrame:
    """Refuses a required column of the wrong type, or with a value missing."""
    table = read_parquet(path, label, list(required), optional).with_row_index("row", 1)
    for name in table.columns:
        table = _with_whole_ids(table, name)
    for name, expected in required.items():
        found = table.schema[name]
        is_expected = found.base_type() == expected if expected else not found.is_nested()
        if not is_expected:
            raise _wrong_type(label, name, found)
        column = pl.col(name)
        if expected is pl.List:
            has_null_item = column.list.len() != column.list.drop_nulls().list.len()
            refuse(table, has_null_item, label, f"{name} has an empty item. {_MEND_OR_DELETE}")
        else:
            refuse(table, column.is_null(), label, f"{name} is empty. {_MEND_OR_DELETE}")
    return table


def _wrong_type(label: Path, column: str, found: pl.DataType) -> UserError:
    return UserError(
        f"{label}: the column {column!r} holds {found}. Use the file as it is distributed."
    )


def _with_whole_ids(table: pl.DataFrame, column: str) -> pl.DataFrame:
    """pandas turns whole numbers into floats where some are missing. The id 7.0 is 7."""
    found = table.schema[column]
    if found.is_float():
        return table.with_columns(pl.col(column).cast(pl.Int64, strict=False))
    if isinstance(found, pl.List) and found.inner.is_float():
        return table.with_columns(pl.col(column).cast(pl.List(pl.Int64), strict=False))
    return table


def _in_time_order(past: pl.DataFrame, builder: DatasetBuilder) -> tuple[Ragged, Array]:
    """Each reader's reads, oldest first, and the time of every read."""
    histories = _article_rows(past["article_id_fixed"], builder)
    moments = flattened(past["impression_time_fixed"])
    times = moments.cast(pl.Datetime("us")).dt.epoch("us").to_numpy()
    goes_back = np.diff(times) < 0
    same_reader = np.diff(histories.rows) == 0
    if not np.any(goes_back & same_reader):
        return histories, times
    order = np.lexsort((times, histories.rows))
    return histories.with_values(histories.values[order]), times[order]


def _last_times(times: Ragged) -> Array:
    last_times = np.full(len(times), ALWAYS, np.int64)
    last_times[times.lengths > 0] = times.last(1).values
    return last_times


def _article_rows(id_lists: pl.Series, builder: DatasetBuilder) -> Ragged:
    parts = []
    for batch in batches(list_lengths(id_lists), IDS_PER_BATCH):
        parts.append(builder.article_ids.add_lists(id_lists[batch]))
    return Ragged.concat(parts)


def _labels(rows: pl.DataFrame, candidates: Ragged, builder: DatasetBuilder) -> Array | None:
    """1 for each candidate that was clicked, or None if the split's clicks are hidden."""
    if not isinstance(rows.schema.get("article_ids_clicked"), pl.List):
        return None
    clicks = _article_rows(rows["article_ids_clicked"], builder)
    if not len(clicks.values):
        return None
    labels = np.zeros(len(candidates.values), np.int8)
    for batch in batches(candidates.lengths, IDS_PER_BATCH):
        shown = _pair_keys(candidates.take(batch))
        clicked = _pair_keys(clicks.take(batch))
        labels[candidates.indices(batch)] = shown.is_in(clicked.implode()).to_numpy()
    return labels


def _pair_keys(articles: Ragged) -> pl.Series:
    """One number for each pair of an impression and an article in it."""
    return pl.Series((articles.rows << 32) | articles.values)


def _was_shown(rows: pl.DataFrame) -> Array | bool:
    """The test split has made-up lists too, for the challenge's measures beyond accuracy."""
    if "is_beyond_accuracy" not in rows.columns:
        return True
    return ~rows["is_beyond_accuracy"].fill_null(False).to_numpy()


def _reads_before(split: _Split) -> Events:
    """The reads in its histories that came before its first impression."""
    log = split.log
    readers = np.repeat(log.history_readers(), log.histories.lengths)
    reads = Events.of(split.read_times, readers, log.histories.values, PAGEVIEW)
    return reads.take(np.flatnonzero(reads.time < split.start))
