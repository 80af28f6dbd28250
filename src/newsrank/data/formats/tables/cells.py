"""What the text in a cell means: nothing, true or false, a kind of event, or a damaged id."""

from collections.abc import Mapping
from typing import TypeVar

import polars as pl

from newsrank.core.errors import UserError
from newsrank.data.events import CLICK, PAGEVIEW, SHOWN
from newsrank.data.formats.tables.report import Report

VIEW = 3  # an event's kind until `visits.resolve_views` makes it SHOWN or PAGEVIEW

_BLANK_WORDS = [
    "null",
    "none",
    "nan",
    "na",
    "n/a",
    "#n/a",
    "\\n",
    "-",
    "(not set)",
    "undefined",
    "anonymous",
]
_EVENT_KIND_WORDS = {
    SHOWN: "impression impressions shown show exposure inview seen display displayed viewitemlist",
    CLICK: "click clicked clicks tap open selectcontent selectitem articleclick",
    PAGEVIEW: "pageview pageviews read articleview screenview pv visit",
    VIEW: "view views viewed",
}
_BOOLEAN_WORDS = {
    True: "true t yes y x ja wahr sand oui vrai",
    False: "false f no n nej nein falsch falsk non faux",
}
_SCIENTIFIC_NOTATION = r"^\d[.,]\d+[eE]\+\d+$"

Meaning = TypeVar("Meaning")


def is_blank(role: str) -> pl.Expr:
    return pl.col(role).is_null() | pl.col(role).str.to_lowercase().is_in(_BLANK_WORDS)


def as_boolean(role: str) -> pl.Expr:
    """From a word such as "yes", or from a count. Null for anything else."""
    text = pl.col(role).str.normalize("NFKC").str.to_lowercase()
    count = text.str.replace(",", ".").cast(pl.Float64, strict=False)
    from_word = _meaning(text, _BOOLEAN_WORDS).cast(pl.Boolean)
    from_count = pl.when(count.is_finite()).then(count > 0)
    return pl.coalesce(from_word, from_count)


def as_event_kind(role: str) -> pl.Expr:
    """SHOWN, CLICK, PAGEVIEW or VIEW. Null for any other type of event."""
    word = pl.col(role).str.to_lowercase().str.replace_all(r"[\W_]", "")
    return _meaning(word, _EVENT_KIND_WORDS).cast(pl.Int8)


def check_ids_are_whole(rows: pl.DataFrame, role: str, report: Report) -> None:
    """Stops at an id such as 1.23457E+17, which many ids may have become."""
    rounded = rows.filter(pl.col(role).str.contains(_SCIENTIFIC_NOTATION))
    if len(rounded):
        raise UserError(
            f"{report.locate(rounded, quote=role)}: a spreadsheet has rounded this id. "
            "Export the column as text."
        )


def _meaning(text: pl.Expr, words_by_meaning: Mapping[Meaning, str]) -> pl.Expr:
    meanings: dict[str, Meaning] = {}
    for meaning, words in words_by_meaning.items():
        meanings.update(dict.fromkeys(words.split(), meaning))
    return text.replace_strict(meanings, default=None)
