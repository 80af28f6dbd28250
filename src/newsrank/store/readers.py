"""Everything that names a reader: events, answers, flight assignments and snapshots; and erasing or expiring it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import Connection, func, select

from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, among

SNAPSHOT_PART = 64 << 20  # bytes; both databases limit one value to about a gigabyte
EXPIRED_PER_WRITE = 5000


def _not_erased(
    store: Database, db: Connection, rows: Sequence[dict[str, Any]]
) -> list[dict[str, Any]]:
    """What was under way during an erasure, or is sent again after it, must not bring the reader back."""
    keys, table = (
        {row["reader"]: store.key(row["reader"]) for row in rows if row["reader"]},
        schema.erasures,
    )
    erased = {
        row.key: row.time for row in among(db, select(table), table.c.key, list(keys.values()))
    }
    return [
        row
        for row in rows
        if (time := erased.get(keys.get(row["reader"]))) is None or row["time"] > time
    ]


def add_events(store: Database, events: Sequence[dict[str, Any]]) -> int:
    """Returns how many were new."""
    table, received = schema.events, now()
    with store.write(len(events)) as (db, first):
        taken = {
            row.id
            for row in among(db, select(table.c.id), table.c.id, [event["id"] for event in events])
        }
        rows = []
        for seq, event in enumerate(_not_erased(store, db, events), first):
            if event["id"] not in taken:
                taken.add(event["id"])
                rows.append(event | {"seq": seq, "received": received})
        if rows:
            db.execute(table.insert(), rows)
    return len(rows)


def add_answers(store: Database, answers: Sequence[dict[str, Any]]) -> None:
    with store.write(0) as (db, _):
        if rows := _not_erased(store, db, answers):
            db.execute(store.insert(schema.answers), rows)
        columns = schema.assignments.c.keys()
        if assigned := [{key: row[key] for key in columns} for row in rows if row["flight"]]:
            db.execute(store.insert(schema.assignments), assigned)


def erase(store: Database, reader: str) -> None:
    with store.write() as (db, seq):
        for table in schema.events, schema.answers, schema.assignments:
            db.execute(table.delete().where(table.c.reader == reader))
        db.execute(schema.snapshots.delete())
        db.execute(
            store.insert(schema.erasures, replace=True),
            {"key": store.key(reader), "seq": seq, "time": now()},
        )
    if store.is_local:
        with store.engine.connect() as db:
            db.exec_driver_sql(
                "PRAGMA wal_checkpoint(TRUNCATE)"
            )  # the log still holds the old pages


def expire(store: Database, before: int) -> None:
    """In short transactions, so that other writes get their turn."""
    flights = schema.flights
    with store.write(0) as (db, _):
        ended = select(flights.c.id).where(flights.c.stopped < before)
        db.execute(schema.assignments.delete().where(schema.assignments.c.flight.in_(ended)))
    for key, time in (
        (schema.events.c.id, schema.events.c.received),
        (schema.answers.c.request_id, schema.answers.c.time),
    ):
        deleted = EXPIRED_PER_WRITE
        while deleted == EXPIRED_PER_WRITE:
            with store.write(0) as (db, _):
                old = select(key).where(time < before).limit(EXPIRED_PER_WRITE)
                deleted = db.execute(key.table.delete().where(key.in_(old))).rowcount


def save_snapshot(store: Database, kind: str, seq: int, content: bytes) -> bool:
    """The state after `seq`, in place of any other. It is refused if a reader was erased since."""
    with store.write(0) as (db, _):
        if (db.scalar(select(func.max(schema.erasures.c.seq))) or 0) > seq:
            return False
        db.execute(schema.snapshots.delete())
        for part, start in enumerate(range(0, len(content), SNAPSHOT_PART)):
            db.execute(
                schema.snapshots.insert(),
                {
                    "kind": kind,
                    "part": part,
                    "seq": seq,
                    "content": content[start : start + SNAPSHOT_PART],
                },
            )
    return True


def load_snapshot(store: Database, kind: str) -> tuple[int, bytes] | None:
    table = schema.snapshots
    parts = store.rows(
        select(table.c.seq, table.c.content).where(table.c.kind == kind).order_by(table.c.part)
    )
    return (parts[0].seq, b"".join(part.content for part in parts)) if parts else None
