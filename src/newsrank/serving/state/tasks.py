"""Work that outlives the request that started it."""

import asyncio
from collections.abc import Coroutine

from newsrank.serving.logs import log_failure


class Tasks:
    """Holds tasks until they end, logs those that fail, and cancels the rest at shutdown."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[None]] = set()

    def spawn(self, name: str, work: Coroutine[object, object, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work, name=name)
        self._running.add(task)
        task.add_done_callback(self._ended)
        return task

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        # An error that nobody asks for is logged by asyncio, message and all.
        error = None if task.cancelled() else task.exception()
        if error is not None:
            log_failure(f"{task.get_name()} failed.", error)

    async def cancel_all(self) -> None:
        for task in list(self._running):
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
