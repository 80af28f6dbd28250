"""Articles and ids as a caller's frames hold them, taken as `load_tables` takes them."""

import re

import polars as pl

from newsrank.data.articles import as_articles
from newsrank.data.formats.tables.article_rows import parse_articles
from newsrank.data.formats.tables.columns import ColumnMatcher
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.sources import TableReader
from newsrank.data.formats.tables.times import TimeOptions

_TEXT_ROLES = ("title", "abstract", "category", "subcategory")
_WHOLE_NUMBER = r"^(-?\d+)\.0$"  # pandas makes floats of a column of integers that has a gap


def without_decimals(id: object) -> str:
    """The id as text, with 7.0 as 7."""
    return re.sub(_WHOLE_NUMBER, r"\1", str(id))


def article_table(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame with an `id` is taken as it is. Any other is read as a publisher's export."""
    if "id" not in frame.columns:
        return _imported(frame)
    if frame.schema["id"].is_float():
        as_text = pl.col("id").fill_nan(None).cast(pl.String)
        frame = frame.with_columns(as_text.str.replace(_WHOLE_NUMBER, "$1"))
    return as_articles(_with_usual_names(frame)).unique("id", keep="last", maintain_order=True)


def _imported(frame: pl.DataFrame) -> pl.DataFrame:
    report = Report()
    batches = TableReader("articles", ColumnMatcher({}), report, "utf-8").read(frame)
    return parse_articles(batches, TimeOptions.checked("UTC", None), report)


def _with_usual_names(frame: pl.DataFrame) -> pl.DataFrame:
    """With `headline` as `title`, `section` as `category`, and so on."""
    texts = [name for name, dtype in frame.schema.items() if not dtype.is_nested()]
    positions = ColumnMatcher({}).match("articles", texts)
    lacking = [role for role in _TEXT_ROLES if role in positions and role not in frame.columns]
    return frame.with_columns(pl.col(texts[positions[role]]).alias(role) for role in lacking)
