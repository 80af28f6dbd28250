"""Erasing a reader, and keeping them erased."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol, TypeVar

from sqlalchemy import Connection, select

from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, rows_among

_TABLES_WITH_READERS = (schema.events, schema.answers, schema.assignments)


class Erasure(NamedTuple):
    key: int  # see `Database.reader_key`
    seq: int


class _OfReader(Protocol):
    @property
    def reader(self) -> str | None: ...

    @property
    def time(self) -> int: ...


Record = TypeVar("Record", bound=_OfReader)


def erase_reader(store: Database, reader: str) -> None:
    with store.write() as (db, seq):
        for table in _TABLES_WITH_READERS:
            db.execute(table.delete().where(table.c.reader == reader))
        db.execute(schema.snapshots.delete())
        erasure = {"key": store.reader_key(reader), "seq": seq, "time": now()}
        db.execute(store.insert_or_replace(schema.erasures), erasure)
    if store.is_sqlite:
        # The write-ahead log still holds the old pages.
        with store.engine.connect() as db:
            db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")


def without_erased(store: Database, db: Connection, records: Sequence[Record]) -> list[Record]:
    """Leaves out the records from before their reader's erasure.

    What was under way during an erasure, or is sent again after it, must not bring a reader back.
    """
    table = schema.erasures
    readers = {record.reader for record in records if record.reader}
    readers_by_key = {store.reader_key(reader): reader for reader in readers}
    erased_at: dict[str | None, int] = {}
    for erasure in rows_among(db, select(table), table.c.key, list(readers_by_key)):
        erased_at[readers_by_key[erasure.key]] = erasure.time
    return [
        record
        for record in records
        if record.reader not in erased_at or record.time > erased_at[record.reader]
    ]
