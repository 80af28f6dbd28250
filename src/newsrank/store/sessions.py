"""The console's sessions that were ended before they expired."""

from sqlalchemy import select

from newsrank.core.time import DAY, now
from newsrank.store.database import Database
from newsrank.store.schema import ended_sessions

KEPT_AFTER_EXPIRY = DAY  # for a machine whose clock is behind


def end_session(store: Database, id: str, expires: int) -> None:
    is_long_expired = ended_sessions.c.expires < now() - KEPT_AFTER_EXPIRY
    with store.write(seqs=0) as (db, _):
        db.execute(ended_sessions.delete().where(is_long_expired))
        db.execute(store.insert_or_skip(ended_sessions), {"id": id, "expires": expires})


def ended_session_ids(store: Database) -> set[str]:
    return {row.id for row in store.rows(select(ended_sessions.c.id))}
