"""What a worker has not seen yet."""

from dataclasses import dataclass
from functools import cache
from typing import Any

from sqlalchemy import Table, bindparam, select

from newsrank.store import schema
from newsrank.store.control import Control, read_control
from newsrank.store.database import Database


@dataclass(frozen=True)
class Changes:
    seq: int  # they go up to here
    more: bool
    articles: list[Any]
    erasures: list[Any]
    events: list[Any]
    control: Control | None


@cache
def _between(table: Table) -> Any:
    return (
        select(table)
        .where(table.c.seq > bindparam("after"), table.c.seq <= bindparam("until"))
        .order_by(table.c.seq)
    )


def changes_after(store: Database, seq: int, limit: int, events_after: int = 0) -> Changes:
    """At most `limit` rows. A snapshot stands in for the events up to `events_after`."""
    with store.engine.connect() as db:
        head = db.execute(select(schema.head)).one()
        until = min(head.seq, max(seq, events_after) + limit)
        articles, erasures, events = (
            list(db.execute(_between(table), {"after": after, "until": until}))
            for table, after in (
                (schema.articles, seq),
                (schema.erasures, seq),
                (schema.events, max(seq, events_after)),
            )
        )
        return Changes(
            until,
            until < head.seq,
            articles,
            erasures,
            events,
            read_control(db) if head.control > seq else None,
        )
