"""Whether the files of a source mean the same article by the same id."""

from collections.abc import Mapping
from difflib import SequenceMatcher
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.files import MAX_QUOTED

MIN_LIKENESS = 0.6  # of an edited title to its original; unrelated ones seldom reach 0.5
MAX_REWRITTEN_SHARE = 0.05  # of the repeated ids, where something else vouches for them
MAX_EDITED_SHARE = 0.5
FEW_EDITS = 2
_COMPARED_CHARACTERS = 200

HAS_SAME_URL = (pl.col("url") != "") & (pl.col("url") == pl.col("url_first"))


def join_articles(
    tables: Mapping[Path, pl.DataFrame], cure: str, vouched_for: pl.Expr = HAS_SAME_URL
) -> pl.DataFrame:
    """The first row for each id. Stops if an id stands for two articles.

    Args:
        tables: Each file's articles, by its label.
        cure: Ends the message.
        vouched_for: Marks the repeated rows whose title may have been written anew. The first
            row's columns end in `_first`.
    """
    rows = pl.concat(table.with_columns(file=pl.lit(str(label))) for label, table in tables.items())
    is_first = pl.col("id").is_first_distinct()
    firsts = rows.filter(is_first)
    compared = [name for name in ("id", "title", "url", "file") if name in rows.columns]
    repeats = rows.select(compared).filter(~is_first)
    pairs = repeats.join(firsts.select(compared), on="id", suffix="_first", maintain_order="left")

    clash = _first_clash(pairs.with_columns(is_vouched_for=vouched_for))
    if clash:
        raise UserError(
            f"The id {clash['id'][:MAX_QUOTED]} stands for two articles: "
            f"{clash['title_first'][:MAX_QUOTED]!r} in {clash['file_first']}, and "
            f"{clash['title'][:MAX_QUOTED]!r} in {clash['file']}. {cure}"
        )
    return firsts.drop("file")


def _first_clash(pairs: pl.DataFrame) -> dict[str, str] | None:
    edited = pairs.filter(pl.col("title") != pl.col("title_first"))
    edited = edited.with_columns(text=_letters("title"), text_first=_letters("title_first"))
    is_cut_short = pl.col("text_first").str.contains(pl.col("text"), literal=True)
    is_added_to = pl.col("text").str.contains(pl.col("text_first"), literal=True)
    edited = edited.filter(~is_cut_short, ~is_added_to)
    if len(edited) > max(FEW_EDITS, MAX_EDITED_SHARE * len(pairs)):
        return edited.row(0, named=True)

    rewritten = 0
    for pair in edited.iter_rows(named=True):
        likeness = SequenceMatcher(None, pair["text"], pair["text_first"], autojunk=False).ratio()
        if likeness >= MIN_LIKENESS:
            continue
        rewritten += 1
        if not pair["is_vouched_for"] or rewritten > max(1, MAX_REWRITTEN_SHARE * len(pairs)):
            return pair
    return None


def _letters(column: str) -> pl.Expr:
    """A title without what saving it again may change: case, accents, spaces and punctuation."""
    decomposed = pl.col(column).str.head(_COMPARED_CHARACTERS).str.normalize("NFKD")
    return decomposed.str.to_lowercase().str.replace_all(r"&#?\w+;|[^\p{L}\p{N}]", "")
