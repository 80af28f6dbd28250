"""What readers were shown and what they opened."""

from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from sqlalchemy import Connection, select

from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, rows_among
from newsrank.store.erasures import erasure_times
from newsrank.store.receipts import add_receipts, event_key, find_receipts, list_key


class NewEvent(NamedTuple):
    id: str
    kind: int  # SHOWN, CLICK or PAGEVIEW
    reader: str | None
    article: str
    time: int
    request_id: str | None


class StoredEvent(NamedTuple):
    """What a worker reads of an event."""

    kind: int
    reader: str | None
    article: str
    time: int
    request_id: str | None
    received: int


def add_events(store: Database, events: Sequence[NewEvent]) -> int:
    """Stores the events whose ids are new, and returns how many they were."""
    table = schema.events
    received = now()
    with store.write(len(events)) as (db, first_seq):
        ids = [event.id for event in events]
        taken = {row.id for row in rows_among(db, select(table.c.id), table.c.id, ids)}
        rows = []
        for seq, event in enumerate(_without_erased(store, db, events), first_seq):
            if event.id in taken:
                continue
            taken.add(event.id)
            row = event._asdict()
            row["seq"] = seq
            row["received"] = received
            rows.append(row)
        if rows:
            db.execute(table.insert(), rows)
    return len(rows)


def _without_erased(
    store: Database, db: Connection, events: Sequence[NewEvent]
) -> Sequence[NewEvent]:
    """Leaves out the events from before their reader's erasure, by their times or by receipts."""
    erased_at = erasure_times(store, db, (event.reader for event in events))
    if not erased_at:
        return events
    keys = {event: _receipt_keys(store, event) for event in events if event.reader in erased_at}
    receipts = find_receipts(db, list(chain.from_iterable(keys.values())))
    kept = []
    new_receipts = {}
    for event in events:
        if event.reader not in erased_at:
            kept.append(event)
            continue
        receipt_times = [receipts[key] for key in keys[event] if key in receipts]
        if min([event.time, *receipt_times]) > erased_at[event.reader]:
            kept.append(event)
        else:  # it may be sent once more, and then be given a later time
            new_receipts[event_key(store, event.reader, event.id)] = erased_at[event.reader]
    add_receipts(store, db, new_receipts)
    return kept


def _receipt_keys(store: Database, event: NewEvent) -> list[int]:
    """The event's own, and that of the list that it happened on."""
    assert event.reader is not None
    keys = [event_key(store, event.reader, event.id)]
    if event.request_id:
        keys.append(list_key(store, event.reader, event.request_id))
    return keys
