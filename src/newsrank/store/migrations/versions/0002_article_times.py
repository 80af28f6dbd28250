"""Articles' updates, expiry and other ids."""

from collections import defaultdict

import sqlalchemy as sa
from alembic import op

from newsrank.core.time import now
from newsrank.store.articles.batch import copies_by_original
from newsrank.store.articles.pages import is_feed_id, page_key, shared_urls
from newsrank.store.articles.records import ArticleRow, StoredArticle

revision = "0002"
down_revision = "0001"

_NEW_COLUMNS = {
    "updated": sa.BigInteger,
    "expires": sa.BigInteger,
    "same_as": sa.Text,
    "source": sa.Text,
    "put_fields": sa.JSON,
    "as_of": sa.BigInteger,
    "page": sa.BigInteger,
}


def upgrade() -> None:
    for name, column_type in _NEW_COLUMNS.items():
        op.add_column("articles", sa.Column(name, column_type))
    db = op.get_bind()
    _date_last_changes(db)
    rows = _read_rows(db)
    _merge_copies(rows)
    _write_rows(db, rows)
    # Feeds stamp new dates on old entries. Any other article's last stated date is a correction.
    op.execute("UPDATE articles SET born = published WHERE source IS NULL AND published > born")
    op.create_index("ix_articles_same_as", "articles", ["same_as"])
    op.create_index("ix_articles_page", "articles", ["page", "source"])


def _date_last_changes(db: sa.Connection) -> None:
    """As late as each can have been: when the next event came. Only datasets leave `born` blank."""
    next_event = "SELECT received FROM events WHERE events.seq > articles.seq ORDER BY seq LIMIT 1"
    update = f"UPDATE articles SET as_of = coalesce(({next_event}), :now) WHERE born IS NOT NULL"
    db.execute(sa.text(update), {"now": now()})


def _read_rows(db: sa.Connection) -> list[ArticleRow]:
    rows = []
    query = "SELECT id, seq, title, url, market, deleted FROM articles"
    for stored in db.execute(sa.text(query)):
        article = StoredArticle(**stored._asdict())
        row = ArticleRow(article, page=page_key(article.url))
        if is_feed_id(article.id):
            row.source = "feed"
        rows.append(row)
    return rows


def _merge_copies(rows: list[ArticleRow]) -> None:
    entries = [row.article for row in rows if row.source == "feed"]
    ambiguous = shared_urls((entry.url, entry.title) for entry in entries)
    rows_by_page = defaultdict(list)
    for row in rows:
        if row.source == "feed" and row.article.url in ambiguous:
            row.page = None
        if row.page is not None:
            rows_by_page[row.page].append(row)

    for on_page in rows_by_page.values():
        for original, copies in copies_by_original(on_page, among_feeds=False):
            original.absorb(copies)


def _write_rows(db: sa.Connection, rows: list[ArticleRow]) -> None:
    update = sa.text(
        "UPDATE articles SET source = :source, page = :page, same_as = :same_as, "
        "deleted = :deleted WHERE id = :id"
    )
    values = [row.columns() | {"deleted": bool(row.article.deleted)} for row in rows]
    if values:
        db.execute(update, values)
