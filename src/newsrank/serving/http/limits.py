"""What every request passes first: its key, its size and the load, all before its body is read."""

import asyncio
from collections import Counter
from typing import NamedTuple

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from newsrank.serving.http.context import CONSOLE_PATH
from newsrank.serving.http.keys import Keys, Role
from newsrank.serving.http.refusals import Refusal, json_refusal

OPEN_PATHS = ("/healthz", "/readyz", "/docs", "/openapi.json")
ADMIN_PATHS = ("/v1/rules", "/v1/models", "/v1/flights")
LIST_PATHS = ("/v1/recommend", "/v1/rank")
BODY_SECONDS = 30


class Lane(NamedTuple):
    """Routes that share their limits, so that a flood of one kind does not shut out another."""

    name: str
    max_at_once: int
    max_body_bytes: int


LISTS = Lane("lists", max_at_once=128, max_body_bytes=1 << 20)
CONSOLE = Lane("console", max_at_once=16, max_body_bytes=1 << 16)
OTHERS = Lane("others", max_at_once=64, max_body_bytes=16 << 20)


class AdmissionControl:
    """ASGI middleware. Routes find the caller's role in `scope["role"]`."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app = app
        self._keys = keys
        self._under_way: Counter[Lane] = Counter()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or scope["path"] in OPEN_PATHS:
            await self._app(scope, receive, send)
            return
        try:
            await self._admit(scope, receive, send)
        except Refusal as refusal:
            await json_refusal(refusal)(scope, receive, send)

    async def _admit(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        lane = _lane_of(scope["path"])
        role = self._role_of(headers.get(b"authorization", b""))
        scope["role"] = role
        if role is None and lane != CONSOLE:  # the console has a sign-in of its own
            raise Refusal(401, "Send a key, as in: Authorization: Bearer KEY")
        if role != "admin" and scope["path"].startswith(ADMIN_PATHS):
            raise Refusal(403, "This needs the admin key.")
        _check_size(int(headers.get(b"content-length", 0)), lane)
        if self._under_way[lane] >= lane.max_at_once:
            raise Refusal(503, "The server is overloaded. Try again shortly.")

        # A stranger's slow form must not use up the editors' places.
        places = 0 if role is None else 1
        self._under_way[lane] += places
        try:
            body = await _read_body(receive, lane)
            await self._app(scope, _replaying(body, receive), send)
        finally:
            self._under_way[lane] -= places

    def _role_of(self, authorization: bytes) -> Role | None:
        scheme, _, key = authorization.partition(b" ")
        if scheme.lower() != b"bearer":
            return None
        return self._keys.role_of(key.strip())


def _lane_of(path: str) -> Lane:
    if path in LIST_PATHS:
        return LISTS
    if path.startswith(CONSOLE_PATH):
        return CONSOLE
    return OTHERS


def _check_size(size: int, lane: Lane) -> None:
    if size > lane.max_body_bytes:
        raise Refusal(
            413, f"The body is larger than {lane.max_body_bytes:,} bytes. Send less at a time."
        )


async def _read_body(receive: Receive, lane: Lane) -> bytes:
    """A body that is sent in chunks states no length, so it is measured as it comes."""
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            while True:
                message = await receive()
                body += message.get("body", b"")
                _check_size(len(body), lane)
                if not message.get("more_body", False):
                    return bytes(body)
    except TimeoutError:
        raise Refusal(408, "The body took too long to arrive.") from None


def _replaying(body: bytes, receive: Receive) -> Receive:
    """Gives the route the body that was read, and after it whatever else the client does."""
    unread = [{"type": "http.request", "body": body}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return receive_again
