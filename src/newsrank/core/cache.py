"""Where downloads and language-model results are kept between runs."""

import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

from newsrank.core.progress import log
from newsrank.core.read_only import can_write, private_folder, user_cache_folder

MAX_BYTES = 4 << 30
LOCK_TIMEOUT_SECONDS = 60

_CREATE_TABLE = "CREATE TABLE IF NOT EXISTS blobs (key BLOB UNIQUE, value BLOB)"
_SELECT_VALUE = "SELECT value FROM blobs WHERE key = ?"
_INSERT_IF_NEW = "INSERT OR IGNORE INTO blobs VALUES (?, ?)"
_SELECT_BYTES_USED = """
    SELECT (page_count - freelist_count) * page_size
    FROM pragma_page_count, pragma_freelist_count, pragma_page_size
"""
_DELETE_OLDER_HALF = """
    DELETE FROM blobs WHERE rowid <= (SELECT (min(rowid) + max(rowid)) / 2 FROM blobs)
"""


def cache_folder() -> Path:
    """One that exists is used even if it is read-only, since it may have been filled beforehand."""
    folder = _chosen_folder()
    return folder if os.path.isdir(folder) else writable_cache_folder()


def writable_cache_folder() -> Path:
    folder = _chosen_folder()
    return folder if can_write(folder) else private_folder()


def _chosen_folder() -> Path:
    chosen = os.environ.get("NEWSRANK_CACHE")
    if chosen:
        return Path(os.path.expanduser(chosen)).absolute()
    return user_cache_folder() / "newsrank"


class BlobCache:
    """Values by content hash, shared between processes under SQLite's locks.

    The oldest go first when it is full. A cache that can't be used, as in a read-only home, costs
    time and not the run.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        """Each key's value, or None where there is none."""
        try:
            with self._transaction() as database:
                database.execute("BEGIN")  # take the lock once, not for each key
                rows = [database.execute(_SELECT_VALUE, (key,)).fetchone() for key in keys]
        except (OSError, sqlite3.Error) as error:
            log.debug("The cache %s can't be read: %s", self.path, error)
            return [None] * len(keys)
        return [None if row is None else row[0] for row in rows]

    def put(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        try:
            with self._transaction() as database:
                database.executemany(_INSERT_IF_NEW, items)
                bytes_used = database.execute(_SELECT_BYTES_USED).fetchone()[0]
                if bytes_used > MAX_BYTES:
                    database.execute(_DELETE_OLDER_HALF)
        except (OSError, sqlite3.Error) as error:
            log.debug("The cache %s can't be written: %s", self.path, error)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, timeout=LOCK_TIMEOUT_SECONDS)) as database:
            database.execute(_CREATE_TABLE)
            with database:  # commits, or rolls back
                yield database
