"""Finding the article that an event names, by its id or by its address."""

from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.data.assemble import DatasetBuilder
from newsrank.data.formats.tables.report import Report
from newsrank.data.ids import NOT_FOUND, IdIndex
from newsrank.data.markup import address

BLANK_ARTICLES = "events on ids with no article row, kept as blank articles"
_ANY_HOST = "*"
_NO_HOST = ""
_LOOKS_LIKE_ADDRESS = "^/|//"


class CodedColumn(NamedTuple):
    """A column of text, stored as `values[codes]`. The code -1 picks a null at the end."""

    codes: Array
    values: pl.Series


def match_articles(
    rows: pl.DataFrame,
    ids: CodedColumn,
    urls: CodedColumn,
    builder: DatasetBuilder,
    report: Report,
) -> Array:
    """Each event's article number, or NOT_FOUND for an address that no article has.

    An id that no article has gets a new number in `builder`, and so becomes a blank article.
    """
    by_id = _find_by_id(builder, ids.values)[ids.codes]
    by_url = _find_by_address(builder.articles, urls.values)[urls.codes]
    articles = np.where(by_id != NOT_FOUND, by_id, by_url)

    unmatched = np.flatnonzero(articles == NOT_FOUND)
    unmatched_ids = ids.values.gather(ids.codes[unmatched])
    names = unmatched_ids.fill_null(urls.values.gather(urls.codes[unmatched]))
    is_id = unmatched_ids.is_not_null() & ~names.str.contains(_LOOKS_LIKE_ADDRESS)
    articles[unmatched[is_id.to_numpy()]] = builder.article_ids.add(names.filter(is_id))

    unmatched_rows = rows[unmatched].with_columns(name=names)
    _report_unmatched(unmatched_rows.filter(is_id), unmatched_rows.filter(~is_id), report)
    return articles


def _report_unmatched(on_ids: pl.DataFrame, on_addresses: pl.DataFrame, report: Report) -> None:
    """Both count as unusable: if they are most of the log, the two tables don't belong together."""
    report.note(on_ids, BLANK_ARTICLES, quote="name")
    report.count_unusable("events", BLANK_ARTICLES, len(on_ids))

    reason = "events on addresses of no article"
    report.note_dropped(on_addresses, reason, quote="name")
    report.count_unusable("events", reason, len(on_addresses))


def _find_by_id(builder: DatasetBuilder, ids: pl.Series) -> Array:
    """Tries each id as it is, then with "7.0" as "7", and then as an address."""
    articles = builder.article_ids.find(ids)

    missing = articles == NOT_FOUND
    whole_numbers = ids.filter(missing).str.replace(r"^(\d+)\.0$", "$1")
    articles[missing] = builder.article_ids.find(whole_numbers)

    missing = articles == NOT_FOUND
    articles[missing] = _find_by_address(builder.articles, ids.filter(missing))
    return articles


def _find_by_address(articles: pl.DataFrame, urls: pl.Series) -> Array:
    known = _articles_by_address(articles)
    if not known:
        return np.full(len(urls), NOT_FOUND, np.int32)

    distinct = IdIndex()
    codes = distinct.add(urls)
    found = []
    for url in distinct.ids:
        host, path = address(url)
        without_host = known.get((_NO_HOST, path), NOT_FOUND)
        found.append(known.get((host or _ANY_HOST, path), without_host))
    found.append(NOT_FOUND)  # for a null, whose code is -1
    return np.array(found, np.int32)[codes]


def _articles_by_address(articles: pl.DataFrame) -> dict[tuple[str, str], int]:
    """Article numbers by host and path. A path is under `_ANY_HOST` too, unless hosts share it."""
    known: dict[tuple[str, str], int] = {}
    for number, (article_id, url) in enumerate(articles.select("id", "url").iter_rows()):
        if not url and "/" not in article_id:
            continue
        host, path = address(url or article_id)
        is_on_another_host = (_ANY_HOST, path) in known and (host, path) not in known
        known[_ANY_HOST, path] = NOT_FOUND if is_on_another_host else number
        known[host, path] = number
    return known
