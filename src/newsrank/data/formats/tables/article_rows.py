"""From the text of the articles table to a dataset's articles."""

from collections.abc import Iterable

import polars as pl

from newsrank.core.time import DAY
from newsrank.data.articles import TIMES, as_articles
from newsrank.data.formats.tables.cells import as_boolean, check_ids_are_whole, is_blank
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.time_spellings import parse_times
from newsrank.data.formats.tables.times import TimeOptions, with_utc_time
from newsrank.data.markup import plain_text

_ROLES_WITH_MARKUP = ("title", "abstract", "category", "subcategory")
_TIME_NAMES = {"published": "publication", "updated": "update", "expires": "expiry"}
_REAL_EXPIRIES = (DAY, 1000 * 365 * DAY)  # for "never", a CMS may write the year 1970 or 9999
_ENTITY = r"[^|;,\s]([^|;,]*[^|;,\s])?"  # between bars, semicolons or commas, less outer spaces


def parse_articles(
    batches: Iterable[pl.DataFrame], time_options: TimeOptions, report: Report
) -> pl.DataFrame:
    """One row per id, from the batches of a `TableReader`. Of an id's rows, the last one wins."""
    rows = pl.concat(batches).with_columns(id=pl.coalesce("id", "url"))
    rows = _usable(rows, report)
    rows = _with_times(rows, time_options, report)
    rows = _with_deletions(rows, report)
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


def _with_times(rows: pl.DataFrame, time_options: TimeOptions, report: Report) -> pl.DataFrame:
    # As one column, so that any of the three can settle whether the day or the month comes first.
    roles = [role for role in TIMES if role == "published" or rows[role].is_not_null().any()]
    cells = rows.unpivot(roles, index=["origin", "line"], variable_name="role", value_name="text")
    cells = with_utc_time(cells.hstack(parse_times(cells["text"])), time_options, report)

    is_placeholder = (pl.col("role") == "expires") & ~pl.col("time").is_between(*_REAL_EXPIRIES)
    cells = cells.with_columns(time=pl.when(~is_placeholder).then("time"))
    for role in roles:
        column = cells.filter(role=role)
        unreadable = column.filter(pl.col("time").is_null() & ~is_blank("text"))
        report.note(unreadable, f"unreadable {_TIME_NAMES[role]} times, left blank", quote="text")
        rows = rows.with_columns(column["time"].alias(role))

    # An id's rows are revisions, and a plain edit neither resets its age nor undoes an update.
    times = rows.with_columns(pl.col(TIMES).cast(pl.Int64))
    return times.with_columns(
        pl.col("published").min().over("id"), pl.col("updated").forward_fill().over("id")
    )


def _with_deletions(rows: pl.DataFrame, report: Report) -> pl.DataFrame:
    """From yes or no, or from the time of the deletion."""
    readings = parse_times(rows["deleted"]).drop("is_utc")
    is_time = readings.select(pl.any_horizontal(pl.all() > DAY)).to_series()
    rows = rows.with_columns(is_deleted=pl.coalesce(as_boolean("deleted"), is_time))
    unreadable = rows.filter(pl.col("is_deleted").is_null() & ~is_blank("deleted"))
    report.note(unreadable, "unreadable marks of deletion, read as no", quote="deleted")
    return rows.with_columns(deleted="is_deleted")


def _without_markup(column: pl.Series) -> pl.Series:
    return pl.Series(column.name, [plain_text(text or "") for text in column], pl.String)
