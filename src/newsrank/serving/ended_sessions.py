"""Which of the console's sessions have been signed out of, on any worker."""

import asyncio

from newsrank.serving.state.server import WRITE_SECONDS, ServerState
from newsrank.store.sessions import end_session, ended_session_ids


class EndedSessions:
    """A copy of the store's list, so that the console stays open, and safe, during an outage."""

    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._ids = ended_session_ids(state.store)

    def __contains__(self, id: str) -> bool:
        return id in self._ids

    async def refresh(self) -> None:
        if self._state.follower.can_read:
            reading = asyncio.to_thread(ended_session_ids, self._state.store)
            ids = await asyncio.wait_for(reading, WRITE_SECONDS)
            self._ids.update(ids)  # never replaced: a slow read may be older than the copy

    async def end(self, id: str, expires: int) -> None:
        await self._state.commit(end_session, id, expires)
        self._ids.add(id)
