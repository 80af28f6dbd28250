"""Where downloads and language-model results are kept between runs."""

import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

from newsrank.core.progress import log

MAX_BYTES = 4 << 30


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "newsrank")
    return Path(os.environ.get("NEWSRANK_CACHE", default)).expanduser()


class BlobCache:
    """Values by content hash, shared between processes under SQLite's locks. The oldest go first when it is full."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def _connect(self) -> sqlite3.Connection:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        db = sqlite3.connect(self.path, timeout=60)
        db.execute("CREATE TABLE IF NOT EXISTS blobs (key BLOB UNIQUE, value BLOB)")
        return db

    def get(self, keys: Sequence[bytes]) -> list[bytes | None]:
        try:
            with closing(self._connect()) as db, db:
                db.execute("BEGIN")
                rows = [
                    db.execute("SELECT value FROM blobs WHERE key = ?", (key,)).fetchone()
                    for key in keys
                ]
        except (OSError, sqlite3.Error) as error:  # a read-only home costs time, not the run
            log.debug("The cache %s can't be read: %s", self.path, error)
            return [None] * len(keys)
        return [row and row[0] for row in rows]

    def put(self, items: Iterable[tuple[bytes, bytes]]) -> None:
        try:
            with closing(self._connect()) as db, db:
                db.executemany("INSERT OR IGNORE INTO blobs VALUES (?, ?)", items)
                used = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, "
                if (
                    db.execute(used + "pragma_freelist_count, pragma_page_size").fetchone()[0]
                    > MAX_BYTES
                ):
                    db.execute(
                        "DELETE FROM blobs WHERE rowid <= (SELECT (min(rowid) + max(rowid)) / 2 FROM blobs)"
                    )
        except (OSError, sqlite3.Error) as error:
            log.debug("The cache %s can't be written: %s", self.path, error)
