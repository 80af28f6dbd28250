"""Whose turn it is to poll a feed, among all the workers and servers of a store."""

import secrets
from typing import NamedTuple

from sqlalchemy import select

from newsrank.core.time import DAY, SECOND, now
from newsrank.store.database import Database
from newsrank.store.schema import feeds

TURN_SECONDS = 10  # unless it is extended, so that others take over from a poller that died
LONGEST_PAUSE = DAY  # that a feed's server may ask for


class Validators(NamedTuple):
    """What a feed's server calls the version whose articles are in the store."""

    etag: str = ""
    last_modified: str = ""


class Turn(NamedTuple):
    """The sole right to poll a feed."""

    key: int
    id: str
    validators: Validators


def take_turn(store: Database, market: str, url: str, interval: int) -> Turn | None:
    """None if the feed is held, or was polled less than `interval` ago."""
    key = store.reader_key(f"\0feed\0{market}\0{url}")  # no reader's id has a NUL
    with store.write(seqs=0) as (db, _):
        time = now()
        never_polled = {"key": key, "polled": 0, "held_until": 0, **Validators()._asdict()}
        db.execute(store.insert_or_skip(feeds), never_polled)
        feed = db.execute(select(feeds).where(feeds.c.key == key)).one()
        # A time too far ahead was written by a wrong clock, and must not stop the feed for good.
        is_held = time < feed.held_until <= time + LONGEST_PAUSE
        if is_held or abs(time - feed.polled) < interval:
            return None
        turn = Turn(key, secrets.token_hex(8), Validators(feed.etag, feed.last_modified))
        hold = feeds.update().values(turn=turn.id, held_until=time + TURN_SECONDS * SECOND)
        db.execute(hold.where(feeds.c.key == key))
    return turn


def extend_turn(store: Database, turn: Turn) -> None:
    _update_if_held(store, turn, held_until=now() + TURN_SECONDS * SECOND)


def end_turn(store: Database, turn: Turn, validators: Validators, pause: int) -> None:
    time = now()
    held_until = time + min(pause, LONGEST_PAUSE)
    values = {"turn": None, "polled": time, "held_until": held_until}
    _update_if_held(store, turn, **values, **validators._asdict())


def _update_if_held(store: Database, turn: Turn, /, **values: int | str | None) -> None:
    is_this_turn = (feeds.c.key == turn.key) & (feeds.c.turn == turn.id)
    with store.write(seqs=0) as (db, _):
        db.execute(feeds.update().where(is_this_turn).values(values))
