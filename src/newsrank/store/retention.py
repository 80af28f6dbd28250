"""Deleting what is too old to keep."""

from sqlalchemy import Column, ColumnElement, select

from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.schema import receipts

DELETED_PER_WRITE = 5000


def delete_expired(store: Database, before: int) -> None:
    """Deletes the events, answers and receipts from before then, and stopped flights' readers."""
    flights = schema.flights
    assignments = schema.assignments
    seeded = schema.seeded_events
    with store.write(seqs=0) as (db, _):
        stopped = select(flights.c.id).where(flights.c.stopped < before)
        db.execute(assignments.delete().where(assignments.c.flight.in_(stopped)))
        db.execute(seeded.delete().where(seeded.c.received < before))
    _delete_gradually(store, schema.events.c.id, schema.events.c.received < before)
    _delete_gradually(store, schema.answers.c.request_id, schema.answers.c.time < before)
    _delete_gradually(store, receipts.c.key, receipts.c.time < before)


def _delete_gradually(store: Database, key: Column, condition: ColumnElement[bool]) -> None:
    """In short transactions, so that other writes get their turn."""
    some_keys = select(key).where(condition).limit(DELETED_PER_WRITE)
    delete_some = key.table.delete().where(key.in_(some_keys))
    while True:
        with store.write(seqs=0) as (db, _):
            deleted = db.execute(delete_some).rowcount
        if deleted < DELETED_PER_WRITE:
            return
