"""Following the store's log."""

import asyncio
import math
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from sqlalchemy.exc import SQLAlchemyError

from newsrank.core.progress import log
from newsrank.serving.logs import log_failure
from newsrank.serving.state.tasks import Tasks
from newsrank.serving.state.writes import WriteWatch
from newsrank.store.changes import Changes, changes_after
from newsrank.store.database import Database

CHANGES_AT_START = 50_000
CHANGES_AT_ONCE = 500  # while serving; answers wait while they are applied
PATIENCE = 0.25  # seconds that an answer waits for the latest changes


class StoreFollower:
    """Reads the log in a thread, and gives each stretch to `apply` on the event loop, in order."""

    def __init__(self, store: Database, tasks: Tasks, apply: Callable[[Changes], None]) -> None:
        self.seq = 0  # of the last change that was applied
        self.can_read = True
        self.writes = WriteWatch(store)
        self._store = store
        self._tasks = tasks
        self._apply = apply
        self._thread = ThreadPoolExecutor(1, "follow")
        self._current_poll: asyncio.Task[None] | None = None
        self._next_poll: asyncio.Task[None] | None = None
        self._worth_waiting_until = math.inf  # for the current poll

    @property
    def store_is_up(self) -> bool:
        return self.can_read and self.writes.succeed

    def backlog(self, snapshot_seq: int) -> Iterator[Changes]:
        """At the start: the whole log, without the events that a snapshot stands in for."""
        while True:
            changes = changes_after(self._store, self.seq, CHANGES_AT_START, snapshot_seq)
            yield changes
            self.seq = changes.seq
            if not changes.more:
                return

    async def catch_up(self, timeout: float | None = None) -> None:
        """Waits until all that was committed before this call has been applied.

        Polls run one at a time, and all who call meanwhile share the next one. It goes on if
        they stop waiting.
        """
        if self._next_poll is None:
            self._next_poll = self._tasks.spawn("Following the store", self._poll())
        await asyncio.wait([self._next_poll], timeout=timeout)

    async def catch_up_if_quick(self) -> None:
        """Neither a store that is slow or down nor a bulk upload holds the caller up."""
        is_quick = self.can_read and time.monotonic() < self._worth_waiting_until
        if is_quick and not self._is_known_to_be_current():
            await self.catch_up(PATIENCE)
        else:
            await asyncio.sleep(0)  # lets the requests behind this one be counted

    def _is_known_to_be_current(self) -> bool:
        try:
            # An SQLite read never waits, so it needs no thread.
            return self._store.is_sqlite and self._store.last_seq() == self.seq
        except SQLAlchemyError:
            return False

    async def _poll(self) -> None:
        if self._current_poll:
            await asyncio.wait([self._current_poll])
        self._current_poll = self._next_poll
        self._next_poll = None
        self._worth_waiting_until = time.monotonic() + PATIENCE
        try:
            await self._apply_new_changes()
        except SQLAlchemyError as error:
            if self.can_read:
                log_failure("The store can't be reached. Answers go on; writes get 503.", error)
            self.can_read = False
        else:
            if not self.can_read:
                log.info("The store is back.")
            self.can_read = True
        finally:
            self._current_poll = None
            self._worth_waiting_until = math.inf

    async def _apply_new_changes(self) -> None:
        loop = asyncio.get_running_loop()
        if not self._store.is_sqlite:
            # Every answer polls, and mostly nothing is new. One query shows that.
            last_seq = await loop.run_in_executor(self._thread, self._store.last_seq)
            if last_seq <= self.seq:
                return
        while True:
            changes = await loop.run_in_executor(
                self._thread, changes_after, self._store, self.seq, CHANGES_AT_ONCE
            )
            if changes.seq > self.seq:
                self._apply(changes)
                self.seq = changes.seq
            if not changes.more:
                return
            self._worth_waiting_until = -math.inf  # a bulk upload

    def close(self) -> None:
        self._thread.shutdown()
