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
    version: str  # the name, and a hash of the settings and weights
    path: str  # the folder that it was last loaded from, which may have changed since


def add_model(store: Database, model: StoredModel) -> None:
    with store.write(control=True) as (db, _):
        insert_model(store, db, model)


def insert_model(store: Database, db: Connection, model: StoredModel) -> None:
    """A version that is known already becomes the newest of its name."""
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


def deploy(store: Database, market: str, version: str) -> None:
    """Serves a version in a market, unless it is served there already."""
    deployments = schema.deployments.c
    served_version = (
        select(deployments.version)
        .where(deployments.market == market, deployments.undone.is_(None))
        .order_by(deployments.id.desc())
        .limit(1)
    )
    with store.write(control=True) as (db, seq):
        if db.scalar(served_version) != version:
            insert_deployment(db, seq, market, version)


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
