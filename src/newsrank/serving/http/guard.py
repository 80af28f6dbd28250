"""What every request passes first: its key, its size and the load, all before its body is read."""

import asyncio
import time
from collections import Counter

from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from newsrank.serving.http.keys import Keys
from newsrank.serving.http.schemas import MAX_BODY
from newsrank.serving.metrics import Metrics

OPEN = ("/healthz", "/readyz", "/docs", "/openapi.json")
ADMIN = ("/v1/rules", "/v1/models", "/v1/flights")
MAX_AT_ONCE = {"answers": 128, "console": 16, "others": 64}
MAX_ASK, MAX_FORM = 1 << 20, 1 << 16  # bytes
BODY_SECONDS = 30


class Guard:
    def __init__(self, app: ASGIApp, keys: Keys, metrics: Metrics) -> None:
        self.app, self.keys, self.metrics = app, keys, metrics
        self.busy: Counter[str] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        start, status = time.perf_counter(), 500

        async def noting(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        try:
            if refusal := await self._pass(scope, receive, noting):
                headers = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}.get(
                    refusal[0]
                )
                await JSONResponse({"detail": refusal[1]}, refusal[0], headers)(
                    scope, receive, noting
                )
        finally:
            route = getattr(
                scope.get("route"), "path", "other"
            )  # the template: a path may hold a reader's id
            self.metrics.requests.labels(route, status).inc()
            self.metrics.seconds.labels(route).observe(time.perf_counter() - start)

    async def _pass(self, scope: Scope, receive: Receive, send: Send) -> tuple[int, str] | None:
        path, headers = scope["path"], dict(scope["headers"])
        if path in OPEN:
            return await self.app(scope, receive, send)  # type: ignore[func-returns-value]
        scheme, _, key = headers.get(b"authorization", b"").partition(b" ")
        role = scope["role"] = self.keys.role(key.strip()) if scheme.lower() == b"bearer" else None
        lane = (
            "answers"
            if path in ("/v1/recommend", "/v1/rank")
            else "console"
            if path.startswith("/console")
            else "others"
        )
        if role is None and lane != "console":  # the console has a sign-in of its own
            return 401, "Send a key, as in: Authorization: Bearer KEY"
        if role != "admin" and path.startswith(ADMIN):
            return 403, "This needs the admin key."
        limit = {"answers": MAX_ASK, "console": MAX_FORM}.get(lane, MAX_BODY)
        too_large = 413, f"The body is larger than {limit:,} bytes. Send less at a time."
        if int(headers.get(b"content-length", 0)) > limit:
            return too_large
        if self.busy[lane] >= MAX_AT_ONCE[lane]:
            return 503, "The server is overloaded. Try again shortly."
        body, more = bytearray(), True
        counted = role is not None  # a stranger's slow form must not use up the editors' turns
        self.busy[lane] += counted
        try:
            async with asyncio.timeout(BODY_SECONDS):
                while more and len(body) <= limit:
                    message = await receive()
                    body += message.get("body", b"")
                    more = message.get("more_body", False)
        except TimeoutError:
            return 408, "The body took too long to arrive."
        else:
            if len(body) > limit:
                return too_large
            whole = [{"type": "http.request", "body": bytes(body)}]

            async def again() -> Message:
                return whole.pop() if whole else await receive()

            return await self.app(scope, again, send)  # type: ignore[func-returns-value]
        finally:
            self.busy[lane] -= counted
