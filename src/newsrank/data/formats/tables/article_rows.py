"""From the text of the articles table to a dataset's articles."""

from collections.abc import Iterable

import polars as pl

from newsrank.data.articles import as_articles
from newsrank.data.formats.tables.cells import check_ids_are_whole, is_blank
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.time_spellings import parse_times
from newsrank.data.formats.tables.times import TimeOptions, with_utc_time
from newsrank.data.markup import plain_text

_ROLES_WITH_MARKUP = ("title", "abstract", "category", "subcategory")
_ENTITY = r"[^|;,\s]([^|;,]*[^|;,\s])?"  # between bars, semicolons or commas, less outer spaces


def parse_articles(
    batches: Iterable[pl.DataFrame], time_options: TimeOptions, report: Report
) -> pl.DataFrame:
    """One row per id, from the batches of a `TableReader`. Of an id's rows, the last one wins."""
    rows = pl.concat(batches).with_columns(id=pl.coalesce("id", "url"))
    rows = _usable(rows, report)
    rows = _with_publication_time(rows, time_options, report)
    is_superseded = ~pl.col("id").is_last_distinct()
    rows = report.drop(rows, is_superseded, "articles with a later row of the same id", quote="id")

    plain_columns = [_without_markup(rows[role]) for role in _ROLES_WITH_MARKUP]
    entities = pl.col("entities").str.extract_all(_ENTITY)
    return as_articles(rows.with_columns(*plain_columns, entities))


def _usable(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    check_ids_are_whole(rows, "id", report)
    has_no_id = pl.col("id").is_null()
    has_only_id = pl.all_horizontal(pl.exclude("origin", "line", "id").is_null())
    rows = report.drop_unusable("articles", rows, has_no_id, "articles with no id", quote="title")
    rows = report.drop_unusable(
        "articles", rows, has_only_id, "articles with nothing but an id", quote="id"
    )
    report.check_mostly_usable("articles")
    return rows


def _with_publication_time(
    rows: pl.DataFrame, time_options: TimeOptions, report: Report
) -> pl.DataFrame:
    rows = rows.hstack(parse_times(rows["published"]))
    rows = with_utc_time(rows, time_options, report)
    unreadable = rows.filter(pl.col("time").is_null() & ~is_blank("published"))
    report.note(unreadable, "unreadable publication times, left blank", quote="published")
    # The earliest of an id's rows counts, so that an edit doesn't reset the article's age.
    return rows.with_columns(published=pl.col("time").min().over("id"))


def _without_markup(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, [plain_text(text or "") for text in column], pl.String)
