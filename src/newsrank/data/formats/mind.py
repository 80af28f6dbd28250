"""MIND (Wu et al., ACL 2020): per split, news.tsv and behaviors.tsv, which have no header and no quoting."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.ragged import Ragged, offsets_of
from newsrank.data.articles import as_articles
from newsrank.data.assemble import Assembly, Log
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events
from newsrank.data.files import Sources, read_lines, refuse

FILES = ("behaviors.tsv", "news.tsv", "entity_embedding.vec", "context_embedding.vec")
NEWS = (
    "id",
    "category",
    "subcategory",
    "title",
    "abstract",
    "url",
    "title_entities",
    "abstract_entities",
)
BEHAVIORS = ("id", "user", "time", "history", "shown")
TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"
_RESAVED_TIMES = (
    "%m/%d/%Y %H:%M:%S",
    "%m/%d/%Y %H:%M",
    "%m/%d/%Y %I:%M %p",
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S",
)
_ENTITY = pl.Struct(
    {"Label": pl.String, "WikidataId": pl.String, "SurfaceForms": pl.List(pl.String)}
)


def _rows(path: Path, label: Path, columns: Sequence[str], least: int) -> Iterator[pl.DataFrame]:
    count = 0
    for lines in read_lines(path, label):
        rows = lines.select("line", cells=pl.col("text").str.split("\t")).with_columns(
            n=pl.col("cells").list.len()
        )
        extra = pl.col("cells").list.slice(len(columns)).list.join("").str.contains(r"\S")
        expected = f"MIND's has {len(columns)}, separated by tabs: {', '.join(columns)}"
        refuse(
            rows,
            (pl.col("n") < least) | extra,
            label,
            f"this row has {{n}} columns, but {expected}. Mend the row.",
        )
        cells = (
            pl.col("cells").list.get(at, null_on_oob=True).alias(name)
            for at, name in enumerate(columns)
        )
        count += len(rows)
        yield rows.select("line", *cells).with_columns(
            pl.exclude("line").fill_null("").str.strip_chars()
        )
    if not count:
        raise UserError(f"{label} is empty. Get a fresh copy.")


def _entities(rows: pl.DataFrame, column: str, label: Path) -> pl.Series:
    text = rows[column].replace("", "[]")
    try:
        return text.str.json_decode(pl.List(_ENTITY))
    except pl.exceptions.PolarsError:
        problem = f"{column} is not a JSON list of entities. Mend it, or write []."
        refuse(rows, pl.Series([not _is_entity_list(cell) for cell in text]), label, problem)
        raise UserError(f"{label}: {problem}") from None


def _is_entity_list(text: str) -> bool:
    try:
        return text.startswith("[") and all(isinstance(entity, dict) for entity in json.loads(text))
    except ValueError:
        return False


def _news(path: Path, label: Path) -> pl.DataFrame:
    rows = pl.concat(_rows(path, label, NEWS, least=4))
    refuse(rows, pl.col("id") == "", label, "the article has no id. Add one, or delete the row.")
    rows = rows.filter(
        pl.any_horizontal(pl.col(NEWS[1:]) != "") | ~pl.col("id").str.contains(" ")
    )  # a caption
    refuse(
        rows,
        pl.col("url").str.starts_with("["),
        label,
        "a column is missing before the entities. Mend the row.",
    )
    for name in NEWS[
        3:
    ]:  # a spreadsheet quotes each cell that holds a quote, and doubles that; MIND never does
        inner = (
            pl.col(name)
            .str.extract(r'^"([^"]*""(?:[^"]|"")*)"$')
            .str.replace_all('""', '"', literal=True)
        )
        rows = rows.with_columns(pl.coalesce(inner, name).alias(name))
    found = _entities(rows, "title_entities", label).list.concat(
        _entities(rows, "abstract_entities", label)
    )
    entity = pl.element().struct
    ids = found.list.eval(entity["WikidataId"].fill_null(""))
    mentions = found.list.eval(
        pl.coalesce(entity["SurfaceForms"].list.first(), entity["Label"], pl.lit(""))
    )
    return as_articles(rows.with_columns(entities=ids, mentions=mentions))


def _vectors(sources: Sources, name: str, column: str) -> pl.DataFrame | None:
    tables, width = [], None
    for path in sources.named(name):
        for lines in read_lines(path, sources.label(path)):
            cells = pl.col("text").str.extract_all(r"\S+")
            numbers = cells.list.slice(1).cast(pl.List(pl.Float32), strict=False)
            rows = lines.select("line", cells.list.first().alias("id"), numbers.alias(column))
            width = width or rows[column].list.len()[0]
            bad = (pl.col(column).list.len() != width) | (
                pl.col(column).list.drop_nulls().list.len() != width
            )
            refuse(
                rows,
                bad,
                sources.label(path),
                f"expected an entity id and {width} numbers. Mend the row.",
            )
            tables.append(rows.select("id", pl.col(column).list.to_array(width)))
    return pl.concat(tables).unique("id", keep="first", maintain_order=True) if tables else None


def _behaviors(path: Path, label: Path, assembly: Assembly) -> Log:
    batches, candidates, labels, histories = [], [], [], []
    seen = pl.DataFrame(
        schema={"key": pl.UInt64}
    )  # a reader's history is repeated on each of their rows
    labelled = None
    for rows in _rows(path, label, BEHAVIORS, least=5):
        rows = rows.with_columns(
            pl.col("user").replace("", None),
            number=pl.col("id").cast(pl.Int64, strict=False),
            moment=_times(rows["time"]),
            key=pl.struct("user", "history").hash(),
        )
        refuse(
            rows,
            pl.col("number").is_null(),
            label,
            "the impression id {id!r} is not a number. Mend the row.",
        )
        problem = "the time {time!r} is not like MIND's 11/15/2019 8:55:22 AM. Mend the row."
        refuse(rows, pl.col("moment").is_null(), label, problem)
        refuse(
            rows,
            pl.col("shown") == "",
            label,
            "the impression has no candidates. Mend or delete the row.",
        )

        shown = _words(rows["shown"])
        offsets = offsets_of(shown.list.len().to_numpy())
        words = shown.explode(empty_as_null=False)
        clicked = words.str.ends_with("-1")
        has_label = (clicked | words.str.ends_with("-0")).to_numpy()
        labelled = has_label[0] if labelled is None else labelled
        if (odd := np.flatnonzero(has_label != labelled)[:1]).size:
            line = rows["line"][int(np.searchsorted(offsets, odd[0], "right")) - 1]
            raise UserError(
                f"{label}, line {line}: the candidate {words[int(odd[0])][:60]!r} is unlike the file's first. "
                "End every candidate with -0 or -1, or none."
            )
        candidates.append(
            Ragged(assembly.article_ids.add(words.str.head(-2) if labelled else words), offsets)
        )
        labels.append(clicked.to_numpy().view(np.int8))

        new = rows.unique("key", maintain_order=True).join(
            seen, on="key", how="anti", maintain_order="left"
        )
        histories.append(assembly.article_ids.add_lists(_words(new["history"])))
        seen = pl.concat([seen, new.select("key")])
        batches.append(rows.select("number", "user", pl.col("moment").dt.epoch("us"), "key"))
    rows = pl.concat(batches).join(seen.with_row_index("history"), on="key", maintain_order="left")
    return Log(
        id=rows["number"].to_numpy(),
        user=assembly.users.add(rows["user"]),
        time=rows["moment"].to_numpy(),
        candidates=Ragged.concat(candidates),
        labels=np.concatenate(labels) if labelled else None,
        history=rows["history"].to_numpy(),
        histories=Ragged.concat(histories),
    )


def _times(text: pl.Series) -> pl.Series:
    times = text.str.to_datetime(TIME_FORMAT, time_unit="us", strict=False)
    for spelling in _RESAVED_TIMES if times.has_nulls() else ():
        times = times.fill_null(text.str.to_datetime(spelling, time_unit="us", strict=False))
    return times.set(times.dt.year() < 1970, None)  # %Y also takes a two-digit year


def _words(text: pl.Series) -> pl.Series:
    if text.str.contains("  ", literal=True).any():
        text = text.str.replace_all(" +", " ")
    return text.replace("", None).str.split(" ")


def read_mind(sources: Sources) -> Dataset:
    files = sources.by_split("behaviors.tsv")
    news = [
        sources.beside(path, "news.tsv")
        for _, path in sorted(files.items(), key=lambda item: item[0] != "train")
    ]
    assembly = Assembly(pl.concat(_news(path, sources.label(path)) for path in news))
    logs = {name: _behaviors(path, sources.label(path), assembly) for name, path in files.items()}
    entities = _vectors(sources, "entity_embedding.vec", "vector")
    if (
        entities is not None
        and (contexts := _vectors(sources, "context_embedding.vec", "context")) is not None
    ):
        entities = entities.join(contexts, on="id", how="left", maintain_order="left")
    events = Events.merge(*(log.clicks() for log in logs.values()))
    return assembly.dataset(logs, events, markets={"": "en"}, entities=entities, source="mind")
