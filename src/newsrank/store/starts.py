"""The model folders that each run of `serve` named, and whether that changes what is served."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from sqlalchemy import Connection, select

from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.models import StoredModel, deployed_versions, insert_deployment, insert_model
from newsrank.store.schema import starts


class NamedModel(NamedTuple):
    """One model of a command line."""

    market: str
    model: StoredModel
    is_in_folder: bool  # if not, it is what the folder held when it was last loaded


def versions_of_launch(db: Connection, launch: str) -> list[str]:
    """In the command line's order. None until one of its workers has recorded it."""
    query = select(starts.c.version).where(starts.c.launch == launch).order_by(starts.c.id)
    return list(db.scalars(query))


def versions_of_last_launch(db: Connection) -> list[str]:
    launch = db.scalar(select(starts.c.launch).order_by(starts.c.id.desc()).limit(1))
    return versions_of_launch(db, launch) if launch else []


def record_launch(
    store: Database, launch: str, named: Sequence[NamedModel], lost: Collection[str]
) -> None:
    """Adds a command line's models, and serves those that are a new choice for their market.

    Only the first call for a launch does anything. `lost` holds the versions that have neither a
    copy nor a folder.
    """
    with store.write(len(named), control=True) as (db, first_seq):
        if versions_of_launch(db, launch):
            return
        markets = set()
        for seq, (market, model, is_in_folder) in enumerate(named, first_seq):
            if is_in_folder:
                insert_model(store, db, model)
            is_first = market not in markets
            markets.add(market)
            if is_first and _is_new_choice(db, market, model, lost):
                insert_deployment(db, seq, market, model.version, at_start=True)
            row = {
                "id": seq,
                "launch": launch,
                "market": market,
                "path": model.path,
                "version": model.version,
                "is_first": is_first,
            }
            db.execute(starts.insert(), row)


def _is_new_choice(db: Connection, market: str, model: StoredModel, lost: Collection[str]) -> bool:
    """Whether it is another model in another folder than a command line last chose.

    A folder that was trained again is no new choice, unless what it held is served and is lost.
    """
    deployments = schema.deployments.c
    last_choice = db.execute(
        select(deployments.id, deployments.version)
        .where(deployments.market == market, deployments.at_start)
        .order_by(deployments.id.desc())
        .limit(1)
    ).first()
    if last_choice is None:
        return True
    if last_choice.version == model.version:
        return False
    is_served = deployed_versions(db).get(market, [])[-1:] == [last_choice.version]
    if is_served and last_choice.version in lost:
        return True
    # Machines may have the folder at different paths.
    paths_since = select(starts.c.path).where(
        starts.c.market == market, starts.c.is_first, starts.c.id >= last_choice.id
    )
    return model.path not in set(db.scalars(paths_since))
