"""What readers were shown and what they opened."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import select

from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, rows_among
from newsrank.store.erasures import without_erased


class NewEvent(NamedTuple):
    id: str
    kind: int  # SHOWN, CLICK or PAGEVIEW
    reader: str | None
    article: str
    time: int
    request_id: str | None


class StoredEvent(NamedTuple):
    """What a worker reads of an event."""

    kind: int
    reader: str | None
    article: str
    time: int
    request_id: str | None
    received: int


def add_events(store: Database, events: Sequence[NewEvent]) -> int:
    """Stores the events whose ids are new, and returns how many they were."""
    table = schema.events
    received = now()
    with store.write(len(events)) as (db, first_seq):
        ids = [event.id for event in events]
        taken = {row.id for row in rows_among(db, select(table.c.id), table.c.id, ids)}
        rows = []
        for seq, event in enumerate(without_erased(store, db, events), first_seq):
            if event.id in taken:
                continue
            taken.add(event.id)
            row = event._asdict()
            row["seq"] = seq
            row["received"] = received
            rows.append(row)
        if rows:
            db.execute(table.insert(), rows)
    return len(rows)
