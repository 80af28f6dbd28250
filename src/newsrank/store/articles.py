"""Writing articles."""

from collections.abc import Sequence
from typing import Any

import polars as pl
from sqlalchemy import select

from newsrank.core.time import now
from newsrank.data.articles import TEXT
from newsrank.data.dataset import Dataset
from newsrank.store import schema
from newsrank.store.database import Database, among

BLANK: dict[str, Any] = dict.fromkeys(TEXT, "") | {
    "entities": [],
    "mentions": [],
    "published": None,
    "born": None,
    "deleted": False,
}
SEEDED_PER_WRITE = 5000


def _edited(old: dict[str, Any], given: dict[str, Any], time: int) -> dict[str, Any]:
    """`born` is when an article first became public. No edit moves that later."""
    new = old | given | {"deleted": False}
    if new["published"] is None:
        new["published"] = old["published"]
    public = [born for born in (old["born"],) if born is not None and born <= time]
    return new | {"born": min([*public, time if new["published"] is None else new["published"]])}


def put_articles(store: Database, articles: Sequence[dict[str, Any]], revive: bool = True) -> None:
    """Sets the given fields. Without `revive`, deleted articles stay deleted."""
    table, time = schema.articles, now()
    with store.write(len(articles)) as (db, first):
        ids = [article["id"] for article in articles]
        stored = {row.id: row._asdict() for row in among(db, select(table), table.c.id, ids)}
        changed = {}
        for seq, article in enumerate(articles, first):
            old = stored.get(article["id"], BLANK)
            if (revive or not old["deleted"]) and (new := _edited(old, article, time)) != old:
                stored[article["id"]] = changed[article["id"]] = new | {"seq": seq}
        if changed:
            db.execute(store.insert(table, replace=True), list(changed.values()))


def delete_article(store: Database, id: str) -> None:
    """The row stays, so that no feed or dataset brings the article back."""
    table = schema.articles
    with store.write() as (db, seq):
        db.execute(store.insert(table), BLANK | {"id": id})
        db.execute(table.update().where(table.c.id == id).values(deleted=True, seq=seq))


def seed_articles(store: Database, data: Dataset) -> None:
    """Adds the dataset's articles that the store has never had."""
    if store.rows(select(schema.seeds).where(schema.seeds.c.fingerprint == data.fingerprint)):
        return
    published = pl.col("published").dt.epoch("us")
    table = (
        data.articles.filter(~pl.col("missing"))
        .drop("missing")
        .with_columns(published, born=published, deleted=False)
    )
    for part in table.with_columns(pl.col(pl.String).str.replace_all("\0", "")).iter_slices(
        SEEDED_PER_WRITE
    ):
        with store.write(len(part)) as (db, first):
            db.execute(
                store.insert(schema.articles),
                part.with_columns(seq=first + pl.int_range(pl.len())).to_dicts(),
            )
    with store.write(0) as (db, _):
        db.execute(store.insert(schema.seeds), {"fingerprint": data.fingerprint})
