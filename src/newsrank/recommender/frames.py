"""Articles and ids as a caller's frames hold them, taken as `load_tables` takes them."""

import re

import polars as pl

from newsrank.data.articles import as_articles
from newsrank.data.formats.tables.article_rows import parse_articles
from newsrank.data.formats.tables.columns import ColumnMatcher
from newsrank.data.formats.tables.report import Report
from newsrank.data.formats.tables.sources import TableReader
from newsrank.data.formats.tables.times import TimeOptions

_TEXT_ROLES = {"title", "abstract", "category", "subcategory"}
_ROLES_TO_PARSE = {"updated", "expires", "deleted"}
_WHOLE_NUMBER = r"^(-?\d+)\.0$"  # pandas makes floats of a column of integers that has a gap


def without_decimals(id: object) -> str:
    """The id as text, with 7.0 as 7."""
    return re.sub(_WHOLE_NUMBER, r"\1", str(id))


def article_table(frame: pl.DataFrame) -> pl.DataFrame:
    """A frame in the article table's own terms is taken as it is, and any other as an export."""
    renamed = _columns_under_other_names(frame)
    has_title = "title" in frame.columns or "title" in renamed
    if "id" not in frame.columns or (has_title and renamed.keys() & _ROLES_TO_PARSE):
        return _imported(frame)
    frame = frame.with_columns(
        pl.col(renamed[role]).alias(role) for role in renamed.keys() & _TEXT_ROLES
    )
    if frame.schema["id"].is_float():
        as_text = pl.col("id").fill_nan(None).cast(pl.String)
        frame = frame.with_columns(as_text.str.replace(_WHOLE_NUMBER, "$1"))
    return as_articles(frame).unique("id", keep="last", maintain_order=True)


def _imported(frame: pl.DataFrame) -> pl.DataFrame:
    report = Report()
    batches = TableReader("articles", ColumnMatcher({}), report, "utf-8").read(frame)
    return parse_articles(batches, TimeOptions.checked("UTC", None), report)


def _columns_under_other_names(frame: pl.DataFrame) -> dict[str, str]:
    """By role, such as "headline" for `title`."""
    names = [name for name, dtype in frame.schema.items() if not dtype.is_nested()]
    positions = ColumnMatcher({}).match("articles", names)
    return {role: names[at] for role, at in positions.items() if role not in frame.columns}
