"""Who is signed in, and whether a form is really theirs.

A session is a cookie signed with the admin key. So every worker accepts it, and a new key ends it.
Signing out puts its id on a list in the store.
"""

import base64
import hmac
import secrets
from contextlib import suppress
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request

from newsrank.core.time import SECOND, now
from newsrank.serving.http.context import ended_sessions_of, keys_of
from newsrank.serving.http.refusals import Refusal
from newsrank.store.database import OUTAGE_ERRORS

COOKIE = "newsrank_session"
LIFETIME_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Editor:
    name: str
    token: str  # which each of their forms must carry


@dataclass(frozen=True)
class _Session:
    id: str
    expires: int
    name: str


def _sign(request: Request, text: str) -> str:
    return hmac.new(keys_of(request).admin.encode(), text.encode(), "sha256").hexdigest()


def _are_equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def new_cookie(request: Request, name: str) -> str:
    expires = now() + LIFETIME_SECONDS * SECOND
    encoded_name = base64.b16encode(name.encode()).decode()
    claim = f"{secrets.token_hex(16)}.{expires}.{encoded_name}"
    signature = _sign(request, f"session {claim}")
    return f"{claim}.{signature}"


def _find_session(request: Request) -> _Session | None:
    claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
    if not _are_equal(signature, _sign(request, f"session {claim}")):
        return None
    id, expires, encoded_name = claim.split(".")
    if int(expires) <= now() or id in ended_sessions_of(request):
        return None
    return _Session(id, int(expires), base64.b16decode(encoded_name).decode())


async def end_session(request: Request) -> None:
    """Ends the request's session, if it has one, for all copies of its cookie."""
    session = _find_session(request)
    if session:
        await ended_sessions_of(request).end(session.id, session.expires)


def find_editor(request: Request) -> Editor | None:
    """By the cookie or, without a valid one, by the admin key in the request's header."""
    session = _find_session(request)
    if session:
        return Editor(session.name, _sign(request, f"form {session.id}"))
    if request.scope.get("role") == "admin":
        return Editor("admin", _sign(request, "form admin"))
    return None


def check_origin(request: Request) -> None:
    """Browsers say where a form was sent from; older ones only name its origin."""
    fetch_site = request.headers.get("sec-fetch-site")
    origin = request.headers.get("origin")
    if fetch_site:
        is_ours = fetch_site in ("same-origin", "none")
    else:
        is_ours = not origin or urlsplit(origin).netloc == request.headers.get("host")
    if not is_ours:
        raise Refusal(403, "This form was sent from another site.")


async def _require_editor(request: Request) -> Editor:
    if _find_session(request):  # another worker may have ended it just now
        with suppress(*OUTAGE_ERRORS):
            await ended_sessions_of(request).refresh()
    editor = find_editor(request)
    if editor is None:
        raise Refusal(401, "")
    if request.method == "POST":
        check_origin(request)
        form = await request.form()
        if not _are_equal(str(form.get("token", "")), editor.token):
            raise Refusal(
                403, "This form is out of date, or was sent from another site. Open the page again."
            )
    return editor


SignedIn = Annotated[Editor, Depends(_require_editor)]
