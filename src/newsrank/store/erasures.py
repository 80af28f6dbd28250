"""Erasing a reader, and when each was erased."""

from collections.abc import Iterable
from typing import NamedTuple

from sqlalchemy import Connection, func, select

from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, rows_among
from newsrank.store.receipts import add_receipts, event_key, list_key
from newsrank.store.seeded_events import erase_seeded_events

_TABLES_WITH_READERS = (schema.events, schema.answers, schema.assignments)


class Erasure(NamedTuple):
    key: int  # see `Database.reader_key`
    seq: int


def erase_reader(store: Database, reader: str) -> None:
    """On SQLite, the bytes stay in the files until a `Wiper` has run."""
    with store.write() as (db, seq):
        time = now()
        add_receipts(store, db, dict.fromkeys(_receipt_keys(store, db, reader), time))
        for table in _TABLES_WITH_READERS:
            db.execute(table.delete().where(table.c.reader == reader))
        erase_seeded_events(db, reader)
        db.execute(schema.snapshots.delete())
        erasure = {"key": store.reader_key(reader), "seq": seq, "time": time}
        db.execute(store.insert_or_replace(schema.erasures), erasure)


def _receipt_keys(store: Database, db: Connection, reader: str) -> list[int]:
    """Of all the reader's events and lists."""
    events = schema.events.c
    answers = schema.answers.c
    event_ids = db.scalars(select(events.id).where(events.reader == reader))
    event_keys = [event_key(store, reader, id) for id in event_ids]
    request_ids = db.scalars(select(answers.request_id).where(answers.reader == reader))
    list_keys = [list_key(store, reader, id) for id in request_ids]
    return event_keys + list_keys


def erasure_times(store: Database, db: Connection, readers: Iterable[str | None]) -> dict[str, int]:
    """When each of these readers was last erased, if ever.

    What was under way during an erasure, or is sent again after it, must not bring a reader back.
    """
    table = schema.erasures
    readers_by_key = {store.reader_key(reader): reader for reader in set(readers) if reader}
    erasures = rows_among(db, select(table), table.c.key, list(readers_by_key))
    return {readers_by_key[erasure.key]: erasure.time for erasure in erasures}


def last_erasure(db: Connection) -> int:
    """Its seq, or 0."""
    return db.scalar(select(func.max(schema.erasures.c.seq))) or 0
