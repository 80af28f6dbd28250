"""Articles: adding, editing, deleting, exporting and finding them."""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl
from sqlalchemy import select

from newsrank.core.time import ALWAYS, MINUTE, now
from newsrank.data.articles import TIMES, as_articles
from newsrank.data.dataset import Dataset
from newsrank.store import schema
from newsrank.store.articles.batch import ArticleBatch
from newsrank.store.articles.pages import shared_urls
from newsrank.store.articles.records import ArticleEdit, StoredArticle
from newsrank.store.database import Database, select_fields
from newsrank.store.queries import read_frame

__all__ = [
    "ArticleEdit",
    "ExportedArticles",
    "StoredArticle",
    "delete_article",
    "export_articles",
    "put_articles",
    "search_articles",
    "seed_articles",
]

SEEDED_PER_WRITE = 5000
CLOCK_SKEW = MINUTE  # an update that is no further ahead than this has happened


class ExportedArticles(NamedTuple):
    table: pl.DataFrame  # as in a dataset, with a row for each article under its own id
    own_ids: dict[str, str]  # by the other ids that articles have


def put_articles(store: Database, edits: Sequence[ArticleEdit], undelete: bool = True) -> None:
    """Adds or edits articles. Without `undelete`, the edits are a feed's entries."""
    with store.write(len(edits)) as (db, first_seq):
        batch = ArticleBatch(db, [edit.id for edit in edits])
        if undelete:
            _take_puts(batch, edits, first_seq)
        else:
            _take_feed_entries(batch, edits, first_seq)
        batch.save()


def _take_puts(batch: ArticleBatch, edits: Sequence[ArticleEdit], first_seq: int) -> None:
    time = now()
    rows = [batch.row(edit.id, seq) for seq, edit in enumerate(edits, first_seq)]
    for row, edit in zip(rows, edits, strict=True):
        is_just_ahead = edit.updated is not None and time < edit.updated <= time + CLOCK_SKEW
        row.take_put(edit._replace(updated=time) if is_just_ahead else edit, time)
    batch.merge_copies()
    for row in rows:  # last, since a copy passes its takedown on
        row.article = row.article._replace(deleted=False)


def _take_feed_entries(batch: ArticleBatch, entries: Sequence[ArticleEdit], first_seq: int) -> None:
    time = now()
    for seq, entry in enumerate(entries, first_seq):
        batch.row(entry.id, seq).take_feed_entry(entry, time)
    shared = shared_urls((entry.url or "", entry.title or "") for entry in entries)
    batch.merge_copies(shared, among_feeds=True)


def delete_article(store: Database, id: str) -> None:
    """The row stays, so that no feed or dataset brings the article back."""
    with store.write() as (db, seq):
        batch = ArticleBatch(db, [id])
        row = batch.row(id, seq)
        row.article = row.article._replace(deleted=True)
        batch.save()


def seed_articles(store: Database, data: Dataset) -> None:
    """Adds the dataset's articles, and edits those that nothing has changed since its log ends."""
    seeds = schema.seeds
    if store.rows(select(seeds).where(seeds.c.fingerprint == data.fingerprint)):
        return
    as_of = _last_event_time(data)
    articles = (
        data.articles.filter(~pl.col("missing"))
        .drop("missing")
        .with_columns(pl.col(TIMES).dt.epoch("us"))
        .with_columns(pl.col(pl.String).str.replace_all("\0", ""))  # PostgreSQL can't store it
    )
    for part in articles.iter_slices(SEEDED_PER_WRITE):
        with store.write(len(part)) as (db, first_seq):
            batch = ArticleBatch(db, part["id"].to_list())
            for seq, fields in enumerate(part.iter_rows(named=True), first_seq):
                batch.row(fields["id"], seq).take_dataset_row(StoredArticle(**fields), as_of)
            batch.merge_copies()
            batch.save()
    with store.write(seqs=0) as (db, _):
        db.execute(store.insert_or_skip(seeds), {"fingerprint": data.fingerprint})


def _last_event_time(data: Dataset) -> int:
    """One that a wrong clock put in the future doesn't make an old dataset the newest."""
    present = now()
    columns = [data.events.time, *(split.time for split in data.splits.values())]
    return max(int(times.max(where=times <= present, initial=ALWAYS)) for times in columns)


def export_articles(store: Database) -> ExportedArticles:
    """Deleted articles are there too, and marked. `published` is when each was born."""
    query = select_fields(schema.articles, StoredArticle._fields)
    rows = read_frame(store, query.order_by(schema.articles.c.seq, schema.articles.c.id))
    is_other_id = pl.col("same_as").is_not_null()
    own_ids = dict(rows.filter(is_other_id).select("id", "same_as").iter_rows())
    articles = rows.filter(~is_other_id).with_columns(published="born")
    return ExportedArticles(as_articles(articles), own_ids)


def search_articles(store: Database, text: str, limit: int) -> list[str]:
    """The ids of the newest articles that have this id, this section, or this in their title."""
    articles = schema.articles.c
    other = schema.articles.alias()
    own_id = select(other.c.same_as).where(other.c.id == text).scalar_subquery()
    matches = (articles.id == text) | (articles.id == own_id) | (articles.category == text)
    # SQLite folds the case of ASCII alone.
    for spelling in {text, text.lower(), text.upper(), text.capitalize()}:
        matches |= articles.title.icontains(spelling, autoescape=True)
    query = (
        select(articles.id)
        .where(matches, ~articles.deleted, articles.same_as.is_(None))
        .order_by(articles.born.desc().nulls_last())
        .limit(limit)
    )
    return [row.id for row in store.rows(query)]
