"""Whether the store takes writes. On a full disk or a standby it can still be read."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy.exc import SQLAlchemyError

from newsrank.core.progress import log
from newsrank.serving.logs import log_failure
from newsrank.store.database import OUTAGE_ERRORS, Database
from newsrank.store.trial_writes import try_write

SECONDS_WHILE_UP = 5  # between trials; so a worker without traffic finds out too
SECONDS_WHILE_DOWN = 0.5
# A full disk has room for a few rows in what a failed write gave back, but not for a batch.
BYTES_WHILE_DOWN = 1 << 20


class WriteWatch:
    def __init__(self, store: Database) -> None:
        self.succeed = True
        self._store = store

    @contextmanager
    def noting_failure(self) -> Iterator[None]:
        """For a write. One that the store refuses for what it holds is no outage."""
        try:
            yield
        except (TimeoutError, *OUTAGE_ERRORS) as error:
            self._note_failure(error)
            raise

    def note_success(self) -> None:
        if not self.succeed:
            log.info("The store takes writes again.")
        self.succeed = True

    def _note_failure(self, error: Exception) -> None:
        if self.succeed:
            log_failure("The store can't be written. Is its disk full? Answers go on.", error)
        self.succeed = False

    async def keep_trying(self) -> None:
        last_trial = time.monotonic()
        while True:
            await asyncio.sleep(SECONDS_WHILE_DOWN)
            if not self.succeed or time.monotonic() - last_trial >= SECONDS_WHILE_UP:
                await self._try()
                last_trial = time.monotonic()

    async def _try(self) -> None:
        was_down = not self.succeed
        try:
            await asyncio.to_thread(try_write, self._store, BYTES_WHILE_DOWN if was_down else 1)
        except SQLAlchemyError as error:
            self._note_failure(error)
        else:
            if was_down:
                self.note_success()
