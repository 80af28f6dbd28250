"""What a worker does between requests."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial
from typing import NamedTuple

from sqlalchemy.exc import SQLAlchemyError

from newsrank.data.load import split_market
from newsrank.serving.ended_sessions import EndedSessions
from newsrank.serving.failed_events import FailedEvents
from newsrank.serving.feeds import poll_feed
from newsrank.serving.logs import log_failure
from newsrank.serving.state.server import ServerState
from newsrank.store.wiping import Wiper


class Job(NamedTuple):
    name: str
    run: Callable[[], Awaitable[None]]
    pause_seconds: float
    runs_at_shutdown: bool = False


class BackgroundJobs:
    def __init__(
        self,
        state: ServerState,
        failed_events: FailedEvents,
        ended_sessions: EndedSessions,
        wiper: Wiper,
    ) -> None:
        self._state = state
        wipe = partial(asyncio.to_thread, wiper.wipe)
        self._jobs = [
            Job("Following the store", state.follower.catch_up, 0.5),
            Job("Recording answers", state.record_answers, 0.2, runs_at_shutdown=True),
            Job("Expiring old events", state.expire, 3600),
            Job("Saving a snapshot", state.save_snapshot, 300, runs_at_shutdown=True),
            Job("Recording failed events", failed_events.flush, 0.2, runs_at_shutdown=True),
            Job("Reading the ended sessions", ended_sessions.refresh, 1),
            Job("Wiping erased readers", wipe, 0.5, runs_at_shutdown=True),
        ]
        for market, url in map(split_market, state.options.feeds):
            poll = partial(poll_feed, state, market, url)
            self._jobs.append(Job("Polling a feed", poll, state.options.feed_seconds))

    def start(self) -> None:
        """They repeat until the state is stopped."""
        for job in self._jobs:
            self._state.tasks.spawn(job.name, self._repeat(job))

    async def finish(self) -> None:
        for job in self._jobs:
            if job.runs_at_shutdown:
                await self._attempt(job)

    async def _repeat(self, job: Job) -> None:
        while True:
            await self._attempt(job)
            await asyncio.sleep(job.pause_seconds)

    async def _attempt(self, job: Job) -> None:
        try:
            await job.run()
        except Exception as error:
            store_is_down = not self._state.follower.store_is_up
            if store_is_down and isinstance(error, SQLAlchemyError):
                return  # the follower has logged the outage
            log_failure(f"{job.name} failed, and will be tried again.", error)
