"""The article table. An article's row number is its id everywhere inside newsrank."""

from typing import Any

import polars as pl

from newsrank.core.errors import UserError

TEXT = ("title", "abstract", "category", "subcategory", "url", "market")
_TYPES: dict[str, Any] = {
    "id": pl.String,
    **dict.fromkeys(TEXT, pl.String),
    "entities": pl.List(pl.String),
    "mentions": pl.List(pl.String),  # how each entity is spelt in the text
    "published": pl.Datetime("us", "UTC"),
    "missing": pl.Boolean,  # the log names it, but there was no row for it
}
SCHEMA = pl.Schema(_TYPES)


def as_frame(table: Any) -> pl.DataFrame:
    """A polars frame from a polars or pandas frame, or from a list of dicts."""
    return (
        table if isinstance(table, pl.DataFrame) else pl.DataFrame(table, infer_schema_length=None)
    )


def as_articles(table: Any) -> pl.DataFrame:
    """The table with exactly the columns of `SCHEMA`; those it lacks are blank."""
    frame = as_frame(table)
    if frame.schema == SCHEMA and not any(frame.drop("published").null_count().row(0)):
        return frame
    if "id" not in frame.columns or frame["id"].has_nulls():
        raise UserError("Every article needs an 'id'. Add that column, with a value in every row.")
    frame = frame.with_columns(
        pl.lit(None).alias(name) for name in SCHEMA if name not in frame.columns
    )
    if frame.schema["published"] == pl.String:
        frame = frame.with_columns(pl.col("published").str.to_datetime(time_zone="UTC"))
    return (
        frame.select(pl.col(name).cast(dtype) for name, dtype in SCHEMA.items())
        .with_columns(
            pl.col(TEXT).fill_null(""),
            pl.col("entities").fill_null([]),
            pl.col("missing").fill_null(False),
        )
        .with_columns(pl.col("mentions").fill_null(pl.col("entities")))
    )


def with_placeholders(articles: pl.DataFrame, ids: pl.Series) -> pl.DataFrame:
    """Adds a blank row for each of `ids` past the table's end."""
    blanks = ids.slice(len(articles)).to_frame("id").with_columns(missing=True)
    return pl.concat([articles, as_articles(blanks)], rechunk=True)
