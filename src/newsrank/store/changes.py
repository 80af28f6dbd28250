"""What a worker has not seen yet."""

from dataclasses import dataclass
from functools import cache
from typing import TypeVar

from sqlalchemy import Connection, Select, Table, bindparam, select

from newsrank.store import schema
from newsrank.store.articles import StoredArticle
from newsrank.store.control import Control, read_control
from newsrank.store.database import Database, select_fields
from newsrank.store.erasures import Erasure
from newsrank.store.events import StoredEvent

Record = TypeVar("Record", StoredArticle, Erasure, StoredEvent)


@dataclass(frozen=True)
class Changes:
    """A stretch of the store's log. Each list is in the log's order."""

    seq: int  # where the stretch ends
    more: bool  # whether the log goes on after it
    articles: list[StoredArticle]
    erasures: list[Erasure]
    events: list[StoredEvent]
    control: Control | None  # None if it is unchanged


def changes_after(store: Database, seq: int, limit: int, snapshot_seq: int = 0) -> Changes:
    """The next `limit` seqs. Events up to `snapshot_seq` are left out, and don't count."""
    events_after = max(seq, snapshot_seq)
    with store.engine.connect() as db:
        head = db.execute(select(schema.head)).one()
        until = min(head.seq, events_after + limit)
        return Changes(
            seq=until,
            more=until < head.seq,
            articles=_read(db, schema.articles, StoredArticle, seq, until),
            erasures=_read(db, schema.erasures, Erasure, seq, until),
            events=_read(db, schema.events, StoredEvent, events_after, until),
            control=read_control(db) if head.control > seq else None,
        )


def _read(
    db: Connection, table: Table, record: type[Record], after: int, until: int
) -> list[Record]:
    rows = db.execute(_stretch_query(table, record._fields), {"after": after, "until": until})
    return [record._make(row) for row in rows]


@cache  # building a query takes longer than running it
def _stretch_query(table: Table, fields: tuple[str, ...]) -> Select:
    return (
        select_fields(table, fields)
        .where(table.c.seq > bindparam("after"), table.c.seq <= bindparam("until"))
        .order_by(table.c.seq)
    )
