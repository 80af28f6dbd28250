"""Articles: adding, editing, deleting and finding them."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from sqlalchemy import select

from newsrank.core.time import now
from newsrank.data.dataset import Dataset
from newsrank.store import schema
from newsrank.store.database import Database, rows_among, select_fields

SEEDED_PER_WRITE = 5000


class StoredArticle(NamedTuple):
    id: str
    seq: int = 0  # of its last change
    title: str = ""
    abstract: str = ""
    category: str = ""
    subcategory: str = ""
    url: str = ""
    market: str = ""
    entities: Sequence[str] = ()
    mentions: Sequence[str] = ()
    published: int | None = None  # as last stated; it is embargoed until then
    born: int | None = None  # when it first became public
    deleted: bool = False


class ArticleEdit(NamedTuple):
    """A field that is None keeps its value."""

    id: str
    title: str | None = None
    abstract: str | None = None
    category: str | None = None
    subcategory: str | None = None
    url: str | None = None
    market: str | None = None
    entities: list[str] | None = None
    mentions: list[str] | None = None
    published: int | None = None


def put_articles(store: Database, edits: Sequence[ArticleEdit], undelete: bool = True) -> None:
    """Adds or edits articles. Without `undelete`, deleted articles stay deleted."""
    table = schema.articles
    time = now()
    with store.write(len(edits)) as (db, first_seq):
        query = select_fields(table, StoredArticle._fields)
        rows = rows_among(db, query, table.c.id, [edit.id for edit in edits])
        current = {row.id: StoredArticle._make(row) for row in rows}
        changed = {}
        for seq, edit in enumerate(edits, first_seq):
            old = current.get(edit.id) or StoredArticle(edit.id)
            if old.deleted and not undelete:
                continue
            new = _edited(old, edit, time)
            if new != old:
                current[edit.id] = new
                changed[edit.id] = new._asdict() | {"seq": seq}
        if changed:
            db.execute(store.insert_or_replace(table), list(changed.values()))


def _edited(old: StoredArticle, edit: ArticleEdit, time: int) -> StoredArticle:
    published = old.published if edit.published is None else edit.published
    born = time if published is None else published
    if old.born is not None and old.born <= time:
        born = min(born, old.born)  # once an article is public, no edit makes it younger
    given = {name: value for name, value in edit._asdict().items() if value is not None}
    return old._replace(**given, born=born, deleted=False)


def delete_article(store: Database, id: str) -> None:
    """The row stays, so that no feed or dataset brings the article back."""
    table = schema.articles
    with store.write() as (db, seq):
        db.execute(store.insert_or_skip(table), StoredArticle(id)._asdict())
        db.execute(table.update().where(table.c.id == id).values(deleted=True, seq=seq))


def seed_articles(store: Database, data: Dataset) -> None:
    """Adds the dataset's articles that the store has never had."""
    seeds = schema.seeds
    if store.rows(select(seeds).where(seeds.c.fingerprint == data.fingerprint)):
        return
    published = pl.col("published").dt.epoch("us")
    articles = (
        data.articles.filter(~pl.col("missing"))
        .drop("missing")
        .with_columns(published=published, born=published, deleted=False)
        .with_columns(pl.col(pl.String).str.replace_all("\0", ""))  # PostgreSQL can't store it
    )
    for part in articles.iter_slices(SEEDED_PER_WRITE):
        with store.write(len(part)) as (db, first_seq):
            numbered = part.with_columns(seq=first_seq + pl.int_range(pl.len()))
            db.execute(store.insert_or_skip(schema.articles), numbered.to_dicts())
    with store.write(seqs=0) as (db, _):
        db.execute(store.insert_or_skip(seeds), {"fingerprint": data.fingerprint})


def search_articles(store: Database, text: str, limit: int) -> list[str]:
    """The ids of the newest articles that have this id, this section, or this in their title."""
    articles = schema.articles.c
    matches = (articles.id == text) | (articles.category == text)
    # SQLite folds the case of ASCII alone.
    for spelling in {text, text.lower(), text.upper(), text.capitalize()}:
        matches |= articles.title.icontains(spelling, autoescape=True)
    query = (
        select(articles.id)
        .where(matches, ~articles.deleted)
        .order_by(articles.born.desc().nulls_last())
        .limit(limit)
    )
    return [row.id for row in store.rows(query)]
