"""Flights, running and stopped. None is ever deleted."""

import secrets
from dataclasses import asdict, dataclass

from sqlalchemy import Connection, Row, select

from newsrank.core.errors import Conflict, NotFound
from newsrank.core.time import now
from newsrank.store import schema
from newsrank.store.database import Database
from newsrank.store.models import insert_deployment


@dataclass(frozen=True)
class FlightArm:
    name: str
    model: str  # as the plan named it
    version: str  # what that name meant when the flight started
    share: float  # a flight's shares add up to 1


@dataclass(frozen=True)
class Flight:
    id: int
    name: str
    salt: str  # of the hash that assigns readers to arms
    markets: list[str]  # none means all
    arms: list[FlightArm]  # the first is the control
    started: int
    stopped: int | None

    def covers(self, market: str) -> bool:
        return not self.markets or market in self.markets


def _flight(row: Row) -> Flight:
    arms = [FlightArm(**arm) for arm in row.arms]
    return Flight(row.id, row.name, row.salt, row.markets, arms, row.started, row.stopped)


def running_flights(db: Connection) -> list[Flight]:
    """The oldest first."""
    table = schema.flights
    query = select(table).where(table.c.stopped.is_(None)).order_by(table.c.id)
    return [_flight(row) for row in db.execute(query)]


def all_flights(store: Database) -> list[Flight]:
    """The newest first."""
    table = schema.flights
    return [_flight(row) for row in store.rows(select(table).order_by(table.c.id.desc()))]


def find_flight(store: Database, name: str, id: int | None = None) -> Flight:
    """The newest of this name, or the one with this id."""
    for flight in all_flights(store):
        if flight.name == name and id in (None, flight.id):
            return flight
    raise NotFound(f"There is no flight {name!r}.")


def start_flight(store: Database, name: str, markets: list[str], arms: list[FlightArm]) -> None:
    """The same plan again changes nothing. Another plan takes the place of the name's flight."""
    with store.write(control=True) as (db, seq):
        for other in running_flights(db):
            if other.name == name:
                if other.markets == markets and other.arms == arms:
                    return
                _mark_stopped(db, other)
            elif not markets or any(other.covers(market) for market in markets):
                raise Conflict(
                    f"The flight {other.name!r} is running in the same market. Stop it first."
                )
        row = {
            "id": seq,
            "name": name,
            "salt": secrets.token_hex(8),
            "markets": markets,
            "arms": [asdict(arm) for arm in arms],
            "started": now(),
        }
        db.execute(schema.flights.insert(), row)


def stop_flight(store: Database, flight: Flight, promoted: dict[str, str]) -> None:
    """`promoted` holds the version that takes over each market, in the same transaction."""
    with store.write(max(len(promoted), 1), control=True) as (db, first_seq):
        _mark_stopped(db, flight)
        for seq, (market, version) in enumerate(promoted.items(), first_seq):
            insert_deployment(db, seq, market, version)


def _mark_stopped(db: Connection, flight: Flight) -> None:
    table = schema.flights
    still_running = (table.c.id == flight.id) & table.c.stopped.is_(None)
    db.execute(table.update().where(still_running).values(stopped=now()))
