"""Proof that an event or a list existed by some time, which names neither it nor its reader.

An event without a time, or with one in the future, looks new each time that it is sent. Its
receipt shows that it is from before its reader's erasure.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import Connection, select

from newsrank.store.database import Database, rows_among
from newsrank.store.schema import receipts


def event_key(store: Database, reader: str, event_id: str) -> int:
    return store.reader_key(f"{reader}\0event\0{event_id}")  # no id has a NUL


def list_key(store: Database, reader: str, request_id: str) -> int:
    return store.reader_key(f"{reader}\0list\0{request_id}")


def add_receipts(store: Database, db: Connection, times: Mapping[int, int]) -> None:
    """`times` is by key. A key that has a receipt keeps it."""
    rows = [{"key": key, "time": times[key]} for key in sorted(times)]
    if rows:
        db.execute(store.insert_or_skip(receipts), rows)


def find_receipts(db: Connection, keys: Sequence[int]) -> dict[int, int]:
    """The time of each key that has a receipt."""
    return {row.key: row.time for row in rows_among(db, select(receipts), receipts.c.key, keys)}
