"""Events whose batch failed. The site will send them again, perhaps after an erasure."""

from collections.abc import Iterable
from contextlib import suppress
from itertools import islice

from pydantic import BaseModel, ValidationError

from newsrank.core.time import now
from newsrank.data.limits import Id
from newsrank.serving.messages import MAX_BATCH
from newsrank.serving.state.server import ServerState
from newsrank.store.database import Database
from newsrank.store.events import NewEvent
from newsrank.store.receipts import add_receipts, event_key

MAX_WAITING = 100_000  # while the store is down
RECEIPTS_PER_WRITE = 2000


class _ReadersEvent(BaseModel):
    """As much of an event as its receipt needs. The rest of it may be invalid."""

    id: Id
    user: Id


class FailedEvents:
    """Holds their receipts until the store can take them."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._waiting: dict[int, int] = {}  # times by key

    def add_unsaved(self, events: Iterable[NewEvent], received: int) -> None:
        for event in events:
            if event.reader:
                self._add(event.reader, event.id, received)

    def add_invalid(self, body: object) -> None:
        """`body` is any JSON that was sent as a batch."""
        if not isinstance(body, list):
            return
        received = now()
        for entry in body[:MAX_BATCH]:
            with suppress(ValidationError):
                event = _ReadersEvent.model_validate(entry)
                self._add(event.user, event.id, received)

    def _add(self, reader: str, event_id: str, received: int) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.setdefault(event_key(self._state.store, reader, event_id), received)

    async def flush(self) -> None:
        """Each receipt stays here until it is committed."""
        while self._waiting:
            some = dict(islice(self._waiting.items(), RECEIPTS_PER_WRITE))
            await self._state.commit(_save, some)
            for key in some:
                self._waiting.pop(key, None)  # another flush may have saved it too


def _save(store: Database, times: dict[int, int]) -> None:
    with store.write(seqs=0) as (db, _):
        add_receipts(store, db, times)
