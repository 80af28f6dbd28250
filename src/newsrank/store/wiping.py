"""Getting an erased reader's bytes out of SQLite's files, without holding up any write.

An erasure overwrites its rows in new pages, which go to the write-ahead log. The old pages stay,
in the file and earlier in the log, until the log is copied into the file and emptied. That can't
be done while someone, such as a backup, still reads the store as it was.
"""

import time

from sqlalchemy import Connection

from newsrank.store.connections import LOCK_SECONDS
from newsrank.store.database import Database
from newsrank.store.erasures import last_erasure

ATTEMPTS = 10  # enough to outlast the server's own short reads
PAUSE_SECONDS = 0.02
LOCK_MILLISECONDS = 50  # that an attempt may keep writes waiting for a reader


class Wiper:
    """Every worker has one, so an erasure is wiped even if the worker that made it has gone."""

    def __init__(self, store: Database) -> None:
        self._store = store
        self._wiped_seq = 0  # so that a start makes up for what an earlier run could not do

    def wipe(self) -> None:
        """Gives up soon if a reader is in the way. Call it again later."""
        if not self._store.is_sqlite:
            return
        with self._store.engine.connect() as db:
            seq = last_erasure(db)
            if seq <= self._wiped_seq:
                return
            for _ in range(ATTEMPTS):
                if _copy_log(db) and _empty_log(db):
                    self._wiped_seq = seq
                    return
                time.sleep(PAUSE_SECONDS)


def _copy_log(db: Connection) -> bool:
    """Returns whether all of it is in the file now. Writes go on meanwhile."""
    is_busy, pages, copied_pages = db.exec_driver_sql("PRAGMA wal_checkpoint(PASSIVE)").one()
    return not is_busy and copied_pages == pages


def _empty_log(db: Connection) -> bool:
    db.exec_driver_sql(f"PRAGMA busy_timeout={LOCK_MILLISECONDS}")
    try:
        is_busy, _, _ = db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").one()
    finally:
        db.exec_driver_sql(f"PRAGMA busy_timeout={1000 * LOCK_SECONDS}")
    return not is_busy
