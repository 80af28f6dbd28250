"""The server's own copies of its models, so that no folder has to stay as it was.

A copy is a layout, the parts that it names, and a row for each reader that the model has a vector
for. A part is stored once under its hash, however many versions have it. A copy is made and deleted
in many short writes, and counts only while it has its layout, which comes last and goes first.
"""

import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from sqlalchemy import (
    Connection,
    Delete,
    exists,
    select,
    tuple_,
)

from newsrank.core.errors import Conflict
from newsrank.core.time import HOUR, now
from newsrank.store import schema
from newsrank.store.control import read_control
from newsrank.store.database import Database, rows_among, select_fields
from newsrank.store.schema import copies, copy_parts, copy_readers, parts
from newsrank.store.starts import versions_of_last_launch

BYTES_PER_WRITE = 2 << 20
READERS_PER_WRITE = 1000
KEPT_PER_MARKET = 5  # deployments: the one that is served, and four for rollbacks
KEPT_LATEST = 5  # of all versions, those that were last loaded or chosen
ABANDONED_AFTER = HOUR  # an unfinished copy that nobody has written to
_LONGEST_PAUSE = 0.5  # seconds


class ReaderRow(NamedTuple):
    number: int  # of the tensor's row
    id: bytes
    vector: bytes


def digests(store: Database) -> dict[str, str]:
    """Of every version that has ever been copied."""
    rows = store.rows(select(copies.c.version, copies.c.digest))
    return {row.version: row.digest for row in rows}


def read_layout(store: Database, version: str) -> str | None:
    """None if there is no whole copy."""
    with store.engine.connect() as db:
        return db.scalar(select(copies.c.layout).where(copies.c.version == version))


def read_part(store: Database, part_hash: str) -> bytes | None:
    with store.engine.connect() as db:
        return db.scalar(select(parts.c.content).where(parts.c.hash == part_hash))


def read_readers(store: Database, version: str, tensor: str) -> Iterator[ReaderRow]:
    columns = copy_readers.c
    query = (
        select_fields(copy_readers, ReaderRow._fields)
        .where(columns.version == version, columns.tensor == tensor)
        .order_by(columns.number)
        .limit(READERS_PER_WRITE)
    )
    rows = store.rows(query)
    while rows:
        yield from map(ReaderRow._make, rows)
        rows = store.rows(query.where(columns.number > rows[-1].number))


def mark_used(store: Database, version: str) -> bool:
    """Puts a whole copy last in line for pruning. Returns whether there is one."""
    is_whole_copy = (copies.c.version == version) & copies.c.layout.is_not(None)
    with store.write(seqs=0) as (db, _):
        return db.execute(copies.update().where(is_whole_copy).values(used=now())).rowcount > 0


@contextmanager
def _short_write(store: Database) -> Iterator[Connection]:
    """One of many. The store is then left to others for as long again.

    SQLite has no queue for its lock, so writes in a row would keep all others out.
    """
    started = time.monotonic()
    with store.write(seqs=0) as (db, _):
        yield db
    time.sleep(min(time.monotonic() - started, _LONGEST_PAUSE))


class CopyWriter:
    """Several may write one version at once, and one goes on from where a killed one stopped."""

    def __init__(self, store: Database, version: str) -> None:
        self._store = store
        self._version = version
        self._is_this_copy = copies.c.version == version

    def begin(self, digest: str, hashes: Collection[str]) -> None:
        """Claims the parts that the copy will have, so that none is pruned meanwhile."""
        store = self._store
        claims = [{"version": self._version, "hash": part_hash} for part_hash in hashes]
        with store.write(seqs=0) as (db, _):
            db.execute(store.insert_or_skip(copies), {"version": self._version, "digest": digest})
            db.execute(copies.update().where(self._is_this_copy).values(used=now()))
            db.execute(store.insert_or_skip(copy_parts), claims)

    def missing(self, hashes: Sequence[str]) -> set[str]:
        with self._store.engine.connect() as db:
            present = rows_among(db, select(parts.c.hash), parts.c.hash, hashes)
            return set(hashes) - {row.hash for row in present}

    def add_parts(self, contents: Mapping[str, bytes]) -> None:
        rows = [{"hash": part_hash, "content": content} for part_hash, content in contents.items()]
        with self._write() as db:
            db.execute(self._store.insert_or_skip(parts), rows)

    def add_readers(self, tensor: str, readers: Sequence[ReaderRow]) -> None:
        """Leaves out those who have been erased."""
        store = self._store
        keys = [store.reader_key(reader.id.decode()) for reader in readers]
        rows = [
            reader._asdict() | {"version": self._version, "tensor": tensor, "key": key}
            for reader, key in zip(readers, keys, strict=True)
        ]
        erased_key = schema.erasures.c.key
        with self._write() as db:
            erased = {row.key for row in rows_among(db, select(erased_key), erased_key, keys)}
            remaining = [row for row in rows if row["key"] not in erased]
            if remaining:
                db.execute(store.insert_or_skip(copy_readers), remaining)

    def finish(self, layout: str) -> None:
        with self._write() as db:
            db.execute(copies.update().where(self._is_this_copy).values(layout=layout))

    @contextmanager
    def _write(self) -> Iterator[Connection]:
        is_under_way = self._is_this_copy & copies.c.used.is_not(None)
        with _short_write(self._store) as db:
            if not db.execute(copies.update().where(is_under_way).values(used=now())).rowcount:
                raise Conflict(f"Copying {self._version} stalled for over an hour. Try again.")
            yield db


def prune(store: Database) -> None:
    """Deletes the copies that nothing needs, and what only they had."""
    with store.write(seqs=0) as (db, _):
        unneeded = _unneeded_versions(db)
        is_unneeded = copies.c.version.in_(unneeded)
        db.execute(copies.update().where(is_unneeded).values(used=None, layout=None))
        db.execute(copy_parts.delete().where(copy_parts.c.version.in_(unneeded)))

    is_unclaimed = ~exists().where(copy_parts.c.hash == parts.c.hash)
    for row in store.rows(select(parts.c.hash).where(is_unclaimed)):
        with _short_write(store) as db:
            db.execute(parts.delete().where(parts.c.hash == row.hash, is_unclaimed))

    pruned = select(copies.c.version).where(copies.c.used.is_(None))
    row_key = copy_readers.primary_key.columns
    some_rows = select(*row_key).where(copy_readers.c.version.in_(pruned)).limit(READERS_PER_WRITE)
    _repeat(store, copy_readers.delete().where(tuple_(*row_key).in_(some_rows)))


def _repeat(store: Database, delete_some: Delete) -> None:
    while True:
        with _short_write(store) as db:
            if not db.execute(delete_some).rowcount:
                return


def needed_versions(db: Connection) -> set[str]:
    """Those that are served, within reach of a rollback, in a flight, or on the command line."""
    control = read_control(db)
    needed = control.versions_in_use | set(versions_of_last_launch(db))
    for versions in control.deployments.values():
        needed.update(versions[-KEPT_PER_MARKET:])
    return needed


def _unneeded_versions(db: Connection) -> list[str]:
    is_added = copies.c.layout.is_not(None) & copies.c.version.in_(select(schema.models.c.version))
    latest = select(copies.c.version).where(is_added).order_by(copies.c.used.desc())
    kept = needed_versions(db) | set(db.scalars(latest.limit(KEPT_LATEST)))
    is_settled = is_added | (copies.c.used < now() - ABANDONED_AFTER)
    settled = db.scalars(select(copies.c.version).where(is_settled))
    return [version for version in settled if version not in kept]
