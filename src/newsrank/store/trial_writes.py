"""Finding out whether the store can be written."""

import os

from newsrank.store.database import Database
from newsrank.store.schema import trial_writes


def try_write(store: Database, size: int) -> None:
    """Commits a write that needs room for `size` bytes, and changes nothing."""
    with store.write(seqs=0) as (db, _):
        db.execute(trial_writes.insert(), {"filler": os.urandom(size)})  # it can't be compressed
        db.execute(trial_writes.delete())
