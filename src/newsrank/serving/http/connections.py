"""Limits on a request's line and headers, which uvicorn alone would wait for without end."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

HEAD_SECONDS = 10
MAX_HEAD_BYTES = 64 << 10
LAST_READ_SECONDS = 0.1


class LimitedConnection(HttpToolsProtocol):
    """It is closed if no request is under way, and none arrives in time.

    The time runs from the connection's start, or from the first byte after an answer. So it also
    ends the body of a request that has been refused. Uvicorn closes one that is idle after an
    answer, and `AdmissionControl` times the body of a request that is under way.
    """

    _deadline: asyncio.TimerHandle | None = None
    _head_bytes = 0  # since the last whole head, or piece of a body

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._set_deadline()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        super().data_received(data)
        if self.transport.is_closing():
            return
        if self._head_bytes > MAX_HEAD_BYTES:
            self.send_400_response(f"The headers are larger than {MAX_HEAD_BYTES:,} bytes.")
        elif self._deadline is None and self.cycle.response_complete:
            self._set_deadline()

    def on_headers_complete(self) -> None:
        self._head_bytes = 0
        self._cancel_deadline()
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def connection_lost(self, exc: Exception | None) -> None:
        self._cancel_deadline()
        super().connection_lost(exc)

    def _set_deadline(self) -> None:
        self._deadline = self.loop.call_later(HEAD_SECONDS, self._close_after_a_last_read)

    def _close_after_a_last_read(self) -> None:
        # If it was this worker that was slow, the request is here and has not been read yet.
        self._deadline = self.loop.call_later(LAST_READ_SECONDS, self.transport.close)

    def _cancel_deadline(self) -> None:
        if self._deadline is not None:
            self._deadline.cancel()
            self._deadline = None
