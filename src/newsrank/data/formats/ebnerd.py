"""EB-NeRD (Kruse et al., RecSys Challenge 2024): articles.parquet, and per split behaviors and history.

Never read: the `total_*` and `next_*` columns, which hold the future, and readers' age, gender and postcode.
"""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Ragged, batches
from newsrank.core.time import ALWAYS
from newsrank.data.articles import as_articles
from newsrank.data.assemble import Assembly, Log
from newsrank.data.dataset import Dataset
from newsrank.data.events import PAGEVIEW, Events
from newsrank.data.files import Sources, read_parquet, refuse

FILES = ("behaviors.parquet", "history.parquet", "articles.parquet")
IDS_PER_BATCH = 4_000_000
_RENAMED = {
    "article_id": "id",
    "subtitle": "abstract",
    "ner_clusters": "entities",
    "published_time": "published",
}


def _articles(path: Path, label: Path) -> pl.DataFrame:
    optional = [
        "subtitle",
        "category",
        "category_str",
        "subcategory",
        "ner_clusters",
        "url",
        "published_time",
    ]
    table = read_parquet(path, label, ["article_id", "title"], optional).rename(
        _RENAMED, strict=False
    )
    refuse(
        table.with_row_index("row", 1),
        pl.col("id").is_null(),
        label,
        "the article has no id. Delete the row.",
    )
    if "category_str" in table.columns:
        table = table.with_columns(category="category_str")
    if isinstance(table.schema.get("subcategory"), pl.List):
        table = table.with_columns(pl.col("subcategory").list.first())
    return as_articles(table)


def _numbered(lists: pl.Series, assembly: Assembly) -> Ragged:
    parts = batches(lists.list.len().fill_null(0).to_numpy(), IDS_PER_BATCH)
    return Ragged.concat(assembly.article_ids.add_lists(lists[part]) for part in parts)


def _labels(candidates: Ragged, clicked: Ragged) -> np.ndarray:
    labels = np.zeros(len(candidates.values), np.int8)
    for part in batches(candidates.lengths, IDS_PER_BATCH):
        shown, read = (lists.take(part) for lists in (candidates, clicked))
        labels[candidates.indices(part)] = np.isin(
            shown.rows << 32 | shown.values, read.rows << 32 | read.values
        )
    return labels


def _checked(
    path: Path, label: Path, types: Mapping[str, pl.DataType | None], want: list[str]
) -> pl.DataFrame:
    table = read_parquet(path, label, list(types), want).with_row_index("row", 1)
    for name, dtype in types.items():
        found = table.schema[name]
        if dtype is not None and found.base_type() != dtype.base_type():
            raise UserError(
                f"{label}: the column {name!r} holds {found}. Use the file as it is distributed."
            )
        if isinstance(dtype, pl.List):
            holes = pl.col(name).list.len() != pl.col(name).list.drop_nulls().list.len()
            refuse(table, holes, label, f"{name} has an empty item. Mend or delete the row.")
        else:
            refuse(
                table, pl.col(name).is_null(), label, f"{name} is empty. Mend or delete the row."
            )
    return table


def _split(path: Path, sources: Sources, assembly: Assembly) -> tuple[Log, Ragged]:
    """The impressions, and the times of their histories."""
    lists, label = pl.List(pl.Int32), sources.label(path)
    types = {
        "impression_id": None,
        "user_id": None,
        "impression_time": pl.Datetime(),
        "article_ids_inview": lists,
    }
    rows = _checked(path, label, types, ["article_ids_clicked", "is_beyond_accuracy"])
    if rows.is_empty():
        raise UserError(f"{label} is empty. Get a fresh copy.")
    empty = pl.col("article_ids_inview").list.len().fill_null(0) == 0
    refuse(rows, empty, label, "the impression has no candidates. Mend or delete the row.")

    path = sources.beside(path, "history.parquet")
    types = {"user_id": None, "article_id_fixed": lists, "impression_time_fixed": lists}
    past = _checked(path, sources.label(path), types, []).unique(
        "user_id", keep="last", maintain_order=True
    )
    uneven = (
        past["article_id_fixed"].list.len().ne_missing(past["impression_time_fixed"].list.len())
    )
    refuse(
        past, uneven, sources.label(path), "there are not as many times as articles. Mend the row."
    )
    users = rows.select("user_id").unique(maintain_order=True).with_row_index("history")
    past = users.join(
        past.cast({"user_id": users["user_id"].dtype}),
        on="user_id",
        how="left",
        maintain_order="left",
    )
    histories = _numbered(past["article_id_fixed"], assembly)
    moments = past["impression_time_fixed"].explode(empty_as_null=False, keep_nulls=False)
    times = moments.cast(pl.Datetime("us")).dt.epoch("us").to_numpy()
    if np.any((np.diff(times) < 0) & (np.diff(histories.rows) == 0)):
        order = np.lexsort((times, histories.rows))
        histories, times = histories.with_values(histories.values[order]), times[order]

    candidates = _numbered(rows["article_ids_inview"], assembly)
    labelled = "article_ids_clicked" in rows.columns and isinstance(
        rows.schema["article_ids_clicked"], pl.List
    )
    clicked = _numbered(rows["article_ids_clicked"], assembly) if labelled else Ragged.of([])
    beyond = rows.get_column("is_beyond_accuracy", default=pl.repeat(False, len(rows), eager=True))
    log = Log(
        id=rows["impression_id"].to_numpy(),
        user=assembly.users.add(rows["user_id"]),
        time=rows["impression_time"].dt.epoch("us").to_numpy(),
        candidates=candidates,
        labels=_labels(candidates, clicked) if len(clicked.values) else None,
        history=rows.select("user_id")
        .join(users, on="user_id", maintain_order="left")["history"]
        .to_numpy(),
        histories=histories,
        history_ends=np.where(
            histories.lengths > 0, np.append(ALWAYS, times)[histories.offsets[1:]], ALWAYS
        ),
        exposed=~beyond.fill_null(False).to_numpy(),
    )
    return log, histories.with_values(times)


def _reads_before(log: Log, times: Ragged) -> Events:
    owner = np.empty(len(times), np.int32)
    owner[log.history] = log.user
    reads = Events.of(times.values, np.repeat(owner, times.lengths), log.histories.values, PAGEVIEW)
    return reads.take(np.flatnonzero(reads.time < log.time.min()))


def read_ebnerd(sources: Sources) -> Dataset:
    files = sources.by_split("behaviors.parquet")
    tables = dict.fromkeys(
        sources.beside(path, "articles.parquet", levels=2) for path in files.values()
    )
    assembly = Assembly(pl.concat(_articles(path, sources.label(path)) for path in tables))
    parsed = {name: _split(path, sources, assembly) for name, path in files.items()}
    logs = {name: log for name, (log, _) in parsed.items()}
    # A later split's history repeats the earlier splits' clicks, so only the first one's reads become events.
    earliest = min(parsed.values(), key=lambda split: split[0].time.min())
    events = Events.merge(_reads_before(*earliest), *(log.clicks() for log in logs.values()))
    return assembly.dataset(logs, events, markets={"": "da"}, source="ebnerd")
