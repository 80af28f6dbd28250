"""The article table. An article's row number is its id everywhere inside newsrank."""

from typing import Any

import polars as pl

from newsrank.core.errors import UserError

# A polars frame, a pandas frame, a list of dicts or a dict of columns. pandas is no dependency, so
# the type can't be spelt out.
TableLike = Any

TEXT = ("title", "abstract", "category", "subcategory", "url", "market")
TIMES = ("published", "updated", "expires")
_1973 = 10**14  # microseconds; no time in seconds or milliseconds is as large
SCHEMA = pl.Schema(
    {
        "id": pl.String(),
        **dict.fromkeys(TEXT, pl.String()),
        "entities": pl.List(pl.String),
        "mentions": pl.List(pl.String),  # how each entity is spelt in the text
        "published": pl.Datetime("us", "UTC"),
        "updated": pl.Datetime("us", "UTC"),  # when it last became news again, as a live blog does
        "expires": pl.Datetime("us", "UTC"),  # it is shown until then, however old, and not after
        "deleted": pl.Boolean(),
        "missing": pl.Boolean(),  # the log names it, but there was no row for it
    }
)


def as_frame(table: TableLike) -> pl.DataFrame:
    if isinstance(table, pl.DataFrame):
        return table
    return pl.DataFrame(table, infer_schema_length=None)


def as_articles(table: TableLike) -> pl.DataFrame:
    """The table with exactly the columns of `SCHEMA`; those it lacks are blank."""
    frame = as_frame(table)
    if _is_complete(frame):
        return frame
    if "id" not in frame.columns or frame["id"].has_nulls():
        raise UserError("Every article needs an 'id'. Add that column, with a value in every row.")
    lacking = [name for name in SCHEMA if name not in frame.columns]
    frame = frame.with_columns(pl.lit(None).alias(name) for name in lacking)
    frame = frame.with_columns(_as_times(frame[name]) for name in TIMES)
    frame = frame.with_columns(_as_flags(frame["deleted"]))
    frame = frame.select(pl.col(name).cast(dtype) for name, dtype in SCHEMA.items())
    frame = frame.with_columns(
        pl.col(TEXT).fill_null(""),
        pl.col("entities").fill_null([]),
        pl.col("deleted", "missing").fill_null(False),
    )
    return frame.with_columns(pl.col("mentions").fill_null(pl.col("entities")))


def with_placeholders(articles: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Adds a blank row for each of `ids` past the table's end."""
    ids_without_row = ids.slice(len(articles))
    blanks = ids_without_row.to_frame("id").with_columns(missing=True)
    return pl.concat([articles, as_articles(blanks)], rechunk=True)


def without_unused_columns(articles: pl.DataFrame) -> pl.DataFrame:
    """For fingerprints, which saved models hold: a column that says nothing must not alter one."""
    unused = [name for name in ("updated", "expires") if articles[name].is_null().all()]
    if not articles["deleted"].any():
        unused.append("deleted")
    return articles.drop(unused)


def _as_times(column: pl.Series) -> pl.Series:
    """From times, ISO 8601 text or microseconds. Those with no zone are in UTC."""
    try:
        if column.dtype == pl.String:
            column = column.replace("", None).str.to_datetime(time_zone="UTC")
        times = column.cast(SCHEMA[column.name])
    except pl.exceptions.PolarsError:
        times = None
    # Seconds would be read as 1970, and would hide the article without a word.
    is_in_seconds = (
        column.name == "expires" and column.dtype.is_numeric() and (column < _1973).any()
    )
    if times is None or is_in_seconds:
        raise UserError(
            f"The articles' column {column.name!r} must hold datetimes, or text such as "
            "2024-03-14T08:15:00Z in one spelling. Convert it, or drop it."
        )
    return times


def _as_flags(column: pl.Series) -> pl.Series:
    if column.dtype in (pl.Boolean, pl.Null) or column.dtype.is_numeric():
        return column
    if column.dtype.is_temporal() or column.is_null().all():  # when it was deleted, if it was
        return column.is_not_null()
    raise UserError(
        f"The articles' column {column.name!r} must hold true or false. Convert it, or drop it."
    )


def _is_complete(frame: pl.DataFrame) -> bool:
    """Whether it has the right columns, with nulls in its times alone."""
    if frame.schema != SCHEMA:
        return False
    null_counts = frame.drop(TIMES).null_count().row(0)
    return not any(null_counts)
