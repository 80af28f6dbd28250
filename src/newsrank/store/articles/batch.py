"""The rows that one write touches, and which of them are one article.

Only an id that a feed gave is ever merged into another. A publisher's own ids stay apart, whatever
their URLs.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace

from sqlalchemy import Connection, Select, bindparam

from newsrank.core.time import NEVER
from newsrank.store import schema
from newsrank.store.articles.pages import PageIndex, page_key
from newsrank.store.articles.records import ArticleRow, StoredArticle
from newsrank.store.database import VALUES_PER_QUERY, select_fields

# Made once, since building a statement takes longer than running it.
_TABLE = schema.articles
_BY_ID = select_fields(_TABLE, ArticleRow.COLUMNS).where(_TABLE.c.id.in_(bindparam("keys")))
_BY_PAGE = select_fields(_TABLE, ArticleRow.COLUMNS).where(_TABLE.c.page.in_(bindparam("keys")))
_COPIES_BY_PAGE = _BY_PAGE.where(_TABLE.c.source == "feed")
_ADD = _TABLE.insert()
_EDIT = _TABLE.update().where(_TABLE.c.id == bindparam("key"))
# Ids that stood for a merged copy name its original, so that `same_as` takes one step.
_FORWARD = (
    _TABLE.update()
    .where(_TABLE.c.same_as == bindparam("copy"))
    .values(same_as=bindparam("original"))
)


class ArticleBatch:
    """Reads the rows in a few queries, has them changed in memory, and writes what changed."""

    def __init__(self, db: Connection, ids: Sequence[str]) -> None:
        self._db = db
        self._rows: dict[str, ArticleRow] = {}
        self._as_stored: dict[str, ArticleRow] = {}
        self._seqs: dict[str, int] = {}  # for the rows that were asked for
        self._read(_BY_ID, ids)
        own_ids = {row.article.same_as for row in self._rows.values()}
        self._read(_BY_ID, list(filter(None, own_ids)))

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
        added = []
        edited = []
        merged = []
        for id, row in self._rows.items():
            stored = self._as_stored.get(id)
            if row == stored:
                continue
            columns = row.columns()
            if stored is None or stored.article != row.article:  # else no worker needs to know
                columns["seq"] = self._seqs[id]
            if stored is None:
                added.append(columns)
            else:
                edited.append(columns | {"key": id})
                if row.article.same_as:
                    merged.append({"copy": id, "original": row.article.same_as})
        for statement, values in (_ADD, added), (_EDIT, edited), (_FORWARD, merged):
            if values:
                self._db.execute(statement, values)

    def _read(self, query: Select, keys: Sequence[str | int]) -> None:
        for start in range(0, len(keys), VALUES_PER_QUERY):
            some = keys[start : start + VALUES_PER_QUERY]
            for stored in self._db.execute(query, {"keys": some}):
                row = ArticleRow.of(stored)
                if row.article.id not in self._rows:
                    self._as_stored[row.article.id] = row
                    self._rows[row.article.id] = replace(row)

    def _set_page(self, row: ArticleRow, ambiguous: set[str]) -> None:
        stored = self._as_stored.get(row.article.id)
        if row.source == "feed" and row.article.url in ambiguous:
            row.page = None
        elif stored is None or stored.article.url != row.article.url:
            row.page = page_key(row.article.url)

    def _pages_with_copies(self, asked: Sequence[ArticleRow]) -> Iterable[list[ArticleRow]]:
        """All the rows of each page that has a feed's copy."""
        pages = {row.page for row in asked if row.page is not None}
        self._read(_COPIES_BY_PAGE, list(pages))
        pages &= {row.page for row in self._rows.values() if row.source == "feed"}
        self._read(_BY_PAGE, list(pages))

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


def copies_by_original(
    rows: Sequence[ArticleRow], among_feeds: bool
) -> list[tuple[ArticleRow, list[ArticleRow]]]:
    """Of rows with one page key. Among copies alone, the first that came stays."""
    originals = [row for row in rows if row.source != "feed"]
    # Of two that a publisher sent with one URL, the one that is up, and then the later, is meant.
    originals.sort(key=lambda row: (row.article.deleted, -row.as_of, -row.article.seq))
    copies = [row for row in rows if row.source == "feed"]
    copies.sort(key=lambda row: row.article.seq or NEVER)

    index = PageIndex()
    for row in originals:
        index.add(row.article.id, row.article.url, row.article.market)
    copies_by_id = defaultdict(list)
    for copy in copies:
        original_id = index.find(copy.article.url, copy.article.market)
        if original_id is not None:
            copies_by_id[original_id].append(copy)
        elif among_feeds:
            index.add(copy.article.id, copy.article.url, copy.article.market)
    return [(row, copies_by_id[row.article.id]) for row in rows if row.article.id in copies_by_id]
