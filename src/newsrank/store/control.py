"""What editors and operators set: rules, models, their deployments to markets, and flights. Nothing here is deleted."""

import secrets
from dataclasses import dataclass, field
from typing import Any

from sqlalchemy import Connection, select

from newsrank.core.errors import Conflict, NotFound
from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database


@dataclass(frozen=True, eq=False)
class Control:
    """Rows, oldest first. The market "" stands for all that have no deployment of their own."""

    rules: list[Any] = field(default_factory=list)  # neither undone nor, when read, expired
    models: dict[str, Any] = field(default_factory=dict)  # by version
    deployments: dict[str, list[str]] = field(
        default_factory=dict
    )  # each market's versions; the last is served
    flights: list[Any] = field(default_factory=list)  # running


def read_control(db: Connection) -> Control:
    rules, deployments, flights = schema.rules.c, schema.deployments.c, schema.flights.c
    in_force = rules.undone.is_(None) & (rules.expires.is_(None) | (rules.expires > now()))
    versions: dict[str, list[str]] = {}
    for row in db.execute(
        select(schema.deployments).where(deployments.undone.is_(None)).order_by(deployments.id)
    ):
        versions.setdefault(row.market, []).append(row.version)
    running = list(
        db.execute(select(schema.flights).where(flights.stopped.is_(None)).order_by(flights.id))
    )
    return Control(
        rules=list(db.execute(select(schema.rules).where(in_force).order_by(rules.id))),
        models={
            row.version: row
            for row in db.execute(select(schema.models).order_by(schema.models.c.added))
        },
        deployments=versions,
        flights=running,
    )


def add_rule(store: Database, rule: dict[str, Any], expires: int | None) -> int:
    with store.write(control=True) as (db, seq):
        db.execute(
            schema.rules.insert(), {"id": seq, "rule": rule, "created": now(), "expires": expires}
        )
    return seq


def undo_rule(store: Database, id: int, author: str) -> None:
    table = schema.rules
    with store.write(control=True) as (db, _):
        if not db.execute(
            table.update()
            .where(table.c.id == id, table.c.undone.is_(None))
            .values(undone=now(), undone_by=author)
        ).rowcount:
            raise NotFound(f"There is no rule {id} to undo.")


def rule_log(store: Database, limit: int) -> list[Any]:
    return store.rows(select(schema.rules).order_by(schema.rules.c.id.desc()).limit(limit))


def add_model(store: Database, name: str, path: str, version: str) -> None:
    with store.write(control=True) as (db, _):
        db.execute(
            store.insert(schema.models, replace=True),
            {"version": version, "name": name, "path": path, "added": now()},
        )


def _deploy(db: Connection, seq: int, market: str, version: str, at_start: bool = False) -> None:
    db.execute(
        schema.deployments.insert(),
        {"id": seq, "market": market, "version": version, "time": now(), "at_start": at_start},
    )


def deploy(store: Database, market: str, version: str, at_start: bool = False) -> None:
    """A command line that names the same model as at the last start undoes no swap made since."""
    table = schema.deployments.c
    with store.write(control=True) as (db, seq):
        earlier = select(table.version).where(
            table.market == market, table.at_start if at_start else table.undone.is_(None)
        )
        if db.scalar(earlier.order_by(table.id.desc()).limit(1)) != version:
            _deploy(db, seq, market, version, at_start)


def roll_back(store: Database, market: str, expected: str) -> None:
    table = schema.deployments
    with store.write(control=True) as (db, _):
        last = db.execute(
            select(table)
            .where(table.c.market == market, table.c.undone.is_(None))
            .order_by(table.c.id.desc())
        ).first()
        if last is None or last.version != expected:
            raise Conflict("The market's model has just changed. Look at it, and try again.")
        db.execute(table.update().where(table.c.id == last.id).values(undone=now()))


def start_flight(
    store: Database, name: str, markets: list[str], arms: list[dict[str, Any]]
) -> None:
    """The same plan again changes nothing. Another plan ends the flight of this name, and starts afresh."""
    table = schema.flights
    with store.write(control=True) as (db, seq):
        for other in read_control(db).flights:
            if other.name == name and (other.markets, other.arms) == (markets, arms):
                return
            if other.name == name:
                db.execute(table.update().where(table.c.id == other.id).values(stopped=now()))
            elif not markets or not other.markets or set(markets) & set(other.markets):
                raise Conflict(
                    f"The flight {other.name!r} is running in the same market. Stop it first."
                )
        db.execute(
            table.insert(),
            {
                "id": seq,
                "name": name,
                "salt": secrets.token_hex(8),
                "markets": markets,
                "arms": arms,
                "started": now(),
            },
        )


def stop_flight(store: Database, flight: Any, promoted: dict[str, str]) -> None:
    """`promoted` holds the model version that takes over each market."""
    table = schema.flights
    with store.write(max(len(promoted), 1), control=True) as (db, first):
        db.execute(
            table.update()
            .where(table.c.id == flight.id, table.c.stopped.is_(None))
            .values(stopped=now())
        )
        for seq, (market, version) in enumerate(promoted.items(), first):
            _deploy(db, seq, market, version)


def all_flights(store: Database) -> list[Any]:
    return store.rows(select(schema.flights).order_by(schema.flights.c.id.desc()))


def find_flight(store: Database, name: str, id: int | None = None) -> Any:
    """The newest of this name, or the one with this id."""
    for flight in all_flights(store):
        if flight.name == name and id in (None, flight.id):
            return flight
    raise NotFound(f"There is no flight {name!r}.")
