"""The store's own copy of the events that datasets were seeded with.

With it, a later start loses no history whatever dataset it names, and an export covers the days
before the server too. The copy is compact: a few hundred Parquet files, each with all the events of
some readers, so that an erasure rewrites one.
"""

import io
from collections.abc import Iterator

import numpy as np
import polars as pl
from sqlalchemy import Connection, select

from newsrank.core.hashing import hash_id, hash_ids
from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database

READER_PARTS = 256
ANONYMOUS_PER_PART = 1_000_000  # events; their parts are numbered from READER_PARTS on
SEEDED_EVENT = pl.Schema(
    {
        "time": pl.Int64(),  # null for a read of a history that has no times
        "user": pl.Categorical(),  # null if anonymous
        "article": pl.Categorical(),
        "kind": pl.Int8(),
        "request": pl.Int64(),  # as `Events.requests` has it
    }
)
_IDS = pl.col("user", "article")


def kept_seeds(store: Database) -> list[str]:
    """The fingerprints of the datasets whose events are kept, the first to be seeded first."""
    table = schema.seeded_events.c
    query = select(table.fingerprint, table.received).distinct().order_by(table.received)
    return list(dict.fromkeys(row.fingerprint for row in store.rows(query)))


def pack(events: pl.DataFrame) -> dict[int, bytes]:
    """The parts, by number. There is always one, so that a dataset with nothing new is known."""
    parts = {0: _as_bytes(events.clear())}
    for number, part in _split(events):
        parts[number] = _as_bytes(part)
    return parts


def keep(store: Database, db: Connection, fingerprint: str, parts: dict[int, bytes]) -> None:
    received = now()
    for number, content in parts.items():
        row = {"fingerprint": fingerprint, "part": number, "received": received, "content": content}
        db.execute(store.insert_or_skip(schema.seeded_events), row)


def read_seeded_events(store: Database) -> pl.DataFrame:
    """Of all kept datasets. Each reader's untimed reads are those of the last that has any."""
    table = schema.seeded_events.c
    query = select(table.received, table.content).order_by(table.received, table.part)
    parts = [pl.DataFrame(schema=SEEDED_EVENT).with_columns(seeded=pl.lit(0, pl.Int64))]
    with store.engine.connect() as db:
        for received, content in db.execute(query):
            parts.append(_from_bytes(content).with_columns(seeded=pl.lit(received, pl.Int64)))
    is_untimed = pl.col("time").is_null()
    last_with_untimed = pl.col("seeded").filter(is_untimed).max().over("user")
    events = pl.concat(parts).filter(~is_untimed | (pl.col("seeded") == last_with_untimed))
    return events.drop("seeded").sort("time", nulls_last=False, maintain_order=True)


def erase_seeded_events(db: Connection, reader: str) -> None:
    table = schema.seeded_events
    is_their_part = table.c.part == hash_id(reader) % READER_PARTS
    parts = db.execute(select(table.c.fingerprint, table.c.content).where(is_their_part)).all()
    for fingerprint, content in parts:
        events = _from_bytes(content)
        others = events.filter(pl.col("user").cast(pl.String) != reader)
        if len(others) < len(events):
            change = table.update().where(is_their_part, table.c.fingerprint == fingerprint)
            db.execute(change.values(content=_as_bytes(others)))


def _split(events: pl.DataFrame) -> Iterator[tuple[int, pl.DataFrame]]:
    known = events.drop_nulls("user")
    readers = known["user"].unique()
    numbers = (hash_ids(readers.to_list()) % READER_PARTS).astype(np.int16)
    part_of_reader = pl.DataFrame({"user": readers, "part": numbers})
    numbered = known.join(part_of_reader, on="user", maintain_order="left")
    for (number,), part in numbered.group_by("part"):
        yield number, part.drop("part")
    anonymous = events.filter(pl.col("user").is_null())
    yield from enumerate(anonymous.iter_slices(ANONYMOUS_PER_PART), READER_PARTS)


def _as_bytes(events: pl.DataFrame) -> bytes:
    """Ids go as plain text: a category's dictionary could hold other readers' ids."""
    file = io.BytesIO()
    events.with_columns(_IDS.cast(pl.String)).write_parquet(file, statistics=False)
    return file.getvalue()


def _from_bytes(content: bytes) -> pl.DataFrame:
    return pl.read_parquet(content).with_columns(_IDS.cast(pl.Categorical))
