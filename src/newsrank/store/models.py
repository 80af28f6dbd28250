"""The models that servers know, and their deployments to markets."""

from typing import NamedTuple

from sqlalchemy import Connection, select

from newsrank.core.errors import Conflict
from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database, select_fields

DEFAULT_MARKET = ""  # stands for every market that has no deployment of its own


class StoredModel(NamedTuple):
    name: str
    version: str  # the name and a hash of the files
    path: str


def add_model(store: Database, model: StoredModel) -> None:
    with store.write(control=True) as (db, _):
        db.execute(store.insert_or_replace(schema.models), model._asdict() | {"added": now()})


def known_models(db: Connection) -> dict[str, StoredModel]:
    """By version, the oldest first."""
    table = schema.models
    query = select_fields(table, StoredModel._fields).order_by(table.c.added)
    return {row.version: StoredModel._make(row) for row in db.execute(query)}


def deployed_versions(db: Connection) -> dict[str, list[str]]:
    """Each market's versions that were not rolled back. The last is served."""
    table = schema.deployments
    query = select(table).where(table.c.undone.is_(None)).order_by(table.c.id)
    versions: dict[str, list[str]] = {}
    for row in db.execute(query):
        versions.setdefault(row.market, []).append(row.version)
    return versions


def insert_deployment(
    db: Connection, seq: int, market: str, version: str, at_start: bool = False
) -> None:
    row = {"id": seq, "market": market, "version": version, "time": now(), "at_start": at_start}
    db.execute(schema.deployments.insert(), row)


def deploy(store: Database, market: str, version: str, at_start: bool = False) -> None:
    """Serves a version in a market, unless it is served there already.

    With `at_start`, it is compared with the last start's version instead. So a command line that
    names the same model again undoes no swap that was made since.
    """
    deployments = schema.deployments.c
    is_comparable = deployments.at_start if at_start else deployments.undone.is_(None)
    last_version = (
        select(deployments.version)
        .where(deployments.market == market, is_comparable)
        .order_by(deployments.id.desc())
        .limit(1)
    )
    with store.write(control=True) as (db, seq):
        if db.scalar(last_version) != version:
            insert_deployment(db, seq, market, version, at_start)


def roll_back(store: Database, market: str, expected_version: str) -> None:
    """Undoes a market's last deployment, if that is still the one that the caller saw."""
    table = schema.deployments
    newest_first = (
        select(table)
        .where(table.c.market == market, table.c.undone.is_(None))
        .order_by(table.c.id.desc())
    )
    with store.write(control=True) as (db, _):
        last = db.execute(newest_first).first()
        if last is None or last.version != expected_version:
            raise Conflict("The market's model has just changed. Look at it, and try again.")
        db.execute(table.update().where(table.c.id == last.id).values(undone=now()))
