"""The rows that one write touches, and which of them are one article.

Only an id that a feed gave is ever merged into another. A publisher's own ids stay apart, whatever
their URLs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Column, Connection, Select, bindparam, select

from newsrank.core.time import NEVER
from newsrank.store import schema
from newsrank.store.articles.pages import is_same_page, page_key
from newsrank.store.articles.records import ArticleRow, StoredArticle
from newsrank.store.database import Database, rows_among

_TABLE = schema.articles


class ArticleBatch:
    """Reads the rows in a few queries, has them changed in memory, and writes what changed."""

    def __init__(self, store: Database, db: Connection, ids: Sequence[str]) -> None:
        self._store = store
        self._db = db
        self._rows: dict[str, ArticleRow] = {}
        self._as_stored: dict[str, ArticleRow] = {}
        self._seqs: dict[str, int] = {}  # for the rows that were asked for
        self._read(select(_TABLE), _TABLE.c.id, ids)
        own_ids = {row.article.same_as for row in self._rows.values()}
        self._read(select(_TABLE), _TABLE.c.id, list(filter(None, own_ids)))

    def row(self, id: str, seq: int) -> ArticleRow:
        """Of the article that has this id, as its own or another. A change to it gets `seq`."""
        if id not in self._rows:
            self._rows[id] = ArticleRow(StoredArticle(id))
        own_id = self._rows[id].article.same_as or id
        self._seqs[own_id] = seq
        return self._rows[own_id]

    def merge_copies(self, shared_urls: Iterable[str] = (), among_feeds: bool = False) -> None:
        """Merges feeds' copies into their articles, on the pages of the rows that were asked for.

        Args:
            shared_urls: These tell nothing of which article a feed's entry is.
            among_feeds: Whether a copy may be merged into another copy.
        """
        asked = [self._rows[id] for id in self._seqs]
        ambiguous = set(shared_urls)
        for row in asked:
            self._set_page(row, ambiguous)
        for rows in self._pages_with_copies(asked):
            seq = max(self._seqs.get(row.article.id, 0) for row in rows)
            for original, copies in copies_by_original(rows, among_feeds):
                self._merge(original, copies, seq)

    def save(self) -> None:
        changed = [row for id, row in self._rows.items() if row != self._as_stored.get(id)]
        for row in changed:
            stored = self._as_stored.get(row.article.id)
            if stored is None or stored.article != row.article:  # else no worker needs to know
                row.article = row.article._replace(seq=self._seqs[row.article.id])
        if changed:
            upsert = self._store.insert_or_replace(_TABLE)
            self._db.execute(upsert, [row.columns() for row in changed])
        self._forward_other_ids([row.article for row in changed if row.article.same_as])

    def _read(self, query: Select, column: Column, values: Sequence[str | int]) -> None:
        for stored in rows_among(self._db, query, column, values):
            if stored.id not in self._rows:
                self._as_stored[stored.id] = ArticleRow.of(stored)
                self._rows[stored.id] = replace(self._as_stored[stored.id])

    def _set_page(self, row: ArticleRow, ambiguous: set[str]) -> None:
        stored = self._as_stored.get(row.article.id)
        if row.source == "feed" and row.article.url in ambiguous:
            row.page = None
        elif stored is None or stored.article.url != row.article.url:
            row.page = page_key(row.article.url)

    def _pages_with_copies(self, asked: Sequence[ArticleRow]) -> Iterable[list[ArticleRow]]:
        """All the rows of each page that has a feed's copy."""
        pages = {row.page for row in asked if row.page is not None}
        self._read(select(_TABLE).where(_TABLE.c.source == "feed"), _TABLE.c.page, list(pages))
        pages &= {row.page for row in self._rows.values() if row.source == "feed"}
        self._read(select(_TABLE), _TABLE.c.page, list(pages))

        rows_by_page = defaultdict(list)
        for row in self._rows.values():
            if row.page in pages:
                rows_by_page[row.page].append(row)
        return rows_by_page.values()

    def _merge(self, original: ArticleRow, copies: list[ArticleRow], seq: int) -> None:
        id = original.article.id
        original.absorb(copies)
        if id not in self._as_stored:
            original.take_market_of(copies)
        # With one seq, they reach every worker together.
        for row in original, *copies:
            self._seqs[row.article.id] = seq

    def _forward_other_ids(self, merged: Sequence[StoredArticle]) -> None:
        """Ids that stood for a merged copy now name its original, so `same_as` takes one step."""
        if merged:
            forward = (
                _TABLE.update()
                .where(_TABLE.c.same_as == bindparam("copy"))
                .values(same_as=bindparam("original"))
            )
            pairs = [{"copy": copy.id, "original": copy.same_as} for copy in merged]
            self._db.execute(forward, pairs)


def copies_by_original(
    rows: Sequence[ArticleRow], among_feeds: bool
) -> list[tuple[ArticleRow, list[ArticleRow]]]:
    """Of rows with one page key. Among copies alone, the first that came stays."""
    originals = [row for row in rows if row.source != "feed"]
    # Of two that a publisher sent with one URL, the one that is up, and then the later, is meant.
    originals.sort(key=lambda row: (row.article.deleted, -row.as_of, -row.article.seq))
    copies = [row for row in rows if row.source == "feed"]
    copies.sort(key=lambda row: row.article.seq or NEVER)

    found: dict[str, tuple[ArticleRow, list[ArticleRow]]] = {}
    for copy in copies:
        original = _original_of(copy.article, originals)
        if original is not None:
            _, its_copies = found.setdefault(original.article.id, (original, []))
            its_copies.append(copy)
        elif among_feeds:
            originals.append(copy)
    return list(found.values())


def _original_of(copy: StoredArticle, originals: Sequence[ArticleRow]) -> ArticleRow | None:
    """One in the copy's own market, or else one where either names no market."""
    on_page = [row for row in originals if is_same_page(row.article.url, copy.url)]
    in_market = [row for row in on_page if row.article.market == copy.market]
    in_any = [row for row in on_page if not row.article.market or not copy.market]
    return next(iter(in_market + in_any), None)
