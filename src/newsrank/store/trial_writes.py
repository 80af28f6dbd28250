"""Finding out whether the store can be written."""

import os

from sqlalchemy import Column, LargeBinary, Table

from newsrank.store import schema
from newsrank.store.database import Database

# Always empty.
trial_writes = Table("trial_writes", schema.metadata, Column("filler", LargeBinary))


def try_write(store: Database, size: int) -> None:
    """Commits a write that needs room for `size` bytes, and changes nothing."""
    with store.write(seqs=0) as (db, _):
        db.execute(trial_writes.insert(), {"filler": os.urandom(size)})  # it can't be compressed
        db.execute(trial_writes.delete())
