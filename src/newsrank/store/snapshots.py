"""A worker's saved state, which spares the next start the events before it."""

from typing import NamedTuple

from sqlalchemy import select

from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.erasures import last_erasure

PART_BYTES = 64 << 20  # both databases limit one value to about a gigabyte


class Snapshot(NamedTuple):
    kind: str  # a worker uses only one of its own kind
    seq: int  # it holds the state after this change
    content: bytes


def save_snapshot(store: Database, snapshot: Snapshot) -> bool:
    """Replaces any other snapshot. Saves nothing, and returns False, if it has an erased reader."""
    table = schema.snapshots
    with store.write(seqs=0) as (db, _):
        if last_erasure(db) > snapshot.seq:
            return False
        db.execute(table.delete())
        for part, start in enumerate(range(0, len(snapshot.content), PART_BYTES)):
            content = snapshot.content[start : start + PART_BYTES]
            row = {"kind": snapshot.kind, "part": part, "seq": snapshot.seq, "content": content}
            db.execute(table.insert(), row)
    return True


def load_snapshot(store: Database, kind: str) -> Snapshot | None:
    table = schema.snapshots
    parts = store.rows(select(table).where(table.c.kind == kind).order_by(table.c.part))
    if not parts:
        return None
    return Snapshot(kind, parts[0].seq, b"".join(part.content for part in parts))
