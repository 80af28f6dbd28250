"""Answers a request: finds the reader, their arm and its model, makes the list, and keeps a record of it."""

import base64
import binascii
import hashlib
import secrets
import time
import zlib
from collections import deque
from itertools import accumulate
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.time import NEVER, now, to_time
from newsrank.data.events import ANONYMOUS
from newsrank.data.limits import MAX_PAGED
from newsrank.ranking.choose import Visit
from newsrank.serving.http.schemas import Ask, Rank, Recommend
from newsrank.serving.lists import Lister, Shelf
from newsrank.serving.rules import Rules
from newsrank.serving.state.catalog import UNKNOWN
from newsrank.serving.state.engines import EXTERNAL, FALLBACK, Engine
from newsrank.serving.state.site import Site

MAX_UNRECORDED = 100_000  # answers kept while the store is down
MAX_SHELVES = 64


def arm_of(flight: Any, user: str) -> dict[str, Any]:
    lot = int.from_bytes(hashlib.sha256(f"{flight.salt}:{user}".encode()).digest()[:8]) / 2**64
    return next(
        (
            arm
            for arm, end in zip(
                flight.arms, accumulate(arm["share"] for arm in flight.arms), strict=True
            )
            if lot < end
        ),
        flight.arms[-1],
    )


def _hashes(cursor: str | None) -> bytes:
    """A cursor is the hashes of the ids listed so far, so any worker can go on from it."""
    try:
        hashes = base64.b64decode(cursor or "", b"-_", validate=True)
    except (binascii.Error, ValueError):
        hashes = b"?"
    if len(hashes) % 4:
        raise UserError("The cursor is not one that this server gave out.")
    return hashes


class Desk:
    def __init__(self, site: Site) -> None:
        self.site, self.catalog = site, site.catalog
        self.unrecorded: deque[dict[str, Any]] = deque()
        self._shelves: dict[tuple[str, str], tuple[tuple[Any, ...], Shelf]] = {}
        self._failed_at = 0.0

    def visit(self, ask: Ask) -> tuple[Visit, Any]:
        """The visit, and all that the reader is known to have read."""
        activity, moment = (
            self.site.activity,
            now() if ask.time is None else min(to_time(ask.time), now()),
        )
        given = self.catalog.find(ask.history or ())
        if not (ask.personalize and ask.user):
            return Visit("", ANONYMOUS, moment, given if ask.personalize else given[:0]), given
        key = activity.key(ask.user)
        known = activity.history(key, NEVER if ask.time is None else moment)
        user = (
            "" if key in activity.erased else ask.user
        )  # a model may hold an embedding under this id
        visit = Visit(
            user,
            activity.numbers.get(key, ANONYMOUS),
            moment,
            known if ask.history is None else given,
        )
        return visit, np.concatenate([known, given])

    def market(self, ask: Ask, visit: Visit) -> str:
        """By default that of the candidates or of the last read, so that nobody gets a mix of languages."""
        rows = (
            self.catalog.find(ask.candidates[:1]) if isinstance(ask, Rank) else visit.history[-1:]
        )
        record = self.catalog.records[rows[0] if len(rows) else UNKNOWN]
        return ask.market or (record.market if record else "")

    def choose(self, ask: Ask, market: str) -> tuple[str, Any, dict[str, Any] | None]:
        """The model's version, and the flight and arm if there are any."""
        control = self.site.control
        for flight in control.flights if ask.user and ask.personalize else ():
            if not flight.markets or market in flight.markets:
                arm = arm_of(flight, str(ask.user))
                return arm["version"], flight, arm
        versions = (
            control.deployments.get(market)
            or control.deployments.get("")
            or next(iter(control.deployments.values()))
        )
        if versions[-1] in self.site.loading:
            return (
                next(
                    (version for version in versions[::-1] if version in self.site.engines),
                    versions[-1],
                ),
                None,
                None,
            )
        return versions[-1], None, None

    def shelf(self, engine: Engine, market: str, moment: int) -> Shelf:
        site = self.site
        engine.place()
        state = engine, site.control, self.catalog.version, len(self.catalog), engine.changes
        kept, shelf = self._shelves.get((engine.version, market), ((), None))
        if shelf is None or kept != state or not shelf.holds(moment):
            if len(self._shelves) >= MAX_SHELVES or (kept and kept[1] is not site.control):
                self._shelves.clear()
            rules = Rules(site.control.rules, self.catalog, market, now())
            shelf = Shelf(
                engine,
                site.activity.signals[engine.signals],
                rules,
                market,
                moment,
                site.options.max_age,
                site.archive,
            )
            self._shelves[engine.version, market] = state, shelf
        return shelf

    def _items(
        self, ask: Recommend | Rank, lister: Lister, read: Any, listed: bytes
    ) -> list[dict[str, Any]]:
        if isinstance(ask, Rank):
            return lister.rank(ask.candidates)
        if lister.reason == EXTERNAL:
            return []
        catalog, offset = self.catalog, len(listed) // 4
        earlier = [
            row
            for hash in np.frombuffer(listed, "<u4").tolist()
            for row in catalog.by_hash.get(hash, ())
        ]
        sections = (
            [catalog.sections.get(name, -1) for name in ask.categories] if ask.categories else None
        )
        return lister.recommend(
            ask.k,
            np.concatenate([read, catalog.find(ask.exclude or ())]),
            sections,
            earlier,
            offset,
        )

    def answer(self, ask: Recommend | Rank, record: bool = True) -> dict[str, Any]:
        start, site = time.perf_counter(), self.site
        listed = _hashes(ask.cursor if isinstance(ask, Recommend) else None)
        visit, read = self.visit(ask)
        market = self.market(ask, visit)
        version, flight, arm = self.choose(ask, market)
        failed = False
        try:
            engine = site.engines[FALLBACK if version == EXTERNAL else version]
            items = self._items(
                ask,
                Lister(
                    self.shelf(engine, market, visit.time),
                    visit,
                    EXTERNAL if version == EXTERNAL else None,
                ),
                read,
                listed,
            )
        except Exception as error:  # whatever is wrong with a model, the reader gets a list
            if start - self._failed_at > 10:
                self._failed_at = start
                log.error(
                    "%s failed (%s); answering with %s.", version, type(error).__name__, FALLBACK
                )
            engine, failed = site.engines[FALLBACK], True
            items = self._items(
                ask, Lister(self.shelf(engine, market, visit.time), visit, "fallback"), read, listed
            )
            site.metrics.fallbacks.inc()
        cursor = None
        if (
            isinstance(ask, Recommend)
            and len(items) == ask.k
            and len(listed) // 4 + ask.k < MAX_PAGED
        ):
            cursor = base64.urlsafe_b64encode(
                listed
                + b"".join(zlib.crc32(item["id"].encode()).to_bytes(4, "little") for item in items)
            ).decode()
        name = EXTERNAL if version == EXTERNAL else engine.name
        answer: dict[str, Any] = {
            "request_id": secrets.token_hex(12),
            "model": name,
            "arm": arm and arm["name"],
        }
        if record:
            site.metrics.answers.labels(name).inc()
            details: dict[str, Any] = {
                "time": now(),
                "reader": (ask.user or None) if ask.personalize else None,
                "market": market,
                "version": version,
            }
            details |= {
                "route": type(ask).__name__.lower(),
                "flight": flight and flight.id,
                "failed": failed,
                "items": items,
            }
            details |= {"has_pins": any(item["reason"] == "pinned" for item in items)}
            self._record(answer | details | {"milliseconds": 1000 * (time.perf_counter() - start)})
        return answer | {"protocol": engine.model.protocol, "items": items, "cursor": cursor}

    def _record(self, row: dict[str, Any]) -> None:
        if len(self.unrecorded) >= MAX_UNRECORDED:
            self.site.metrics.unrecorded.inc()
        else:
            self.unrecorded.append(row)
