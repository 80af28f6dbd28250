"""Who is signed in, and whether a form is really theirs.

A session is a cookie signed with the admin key. So every worker accepts it, and a new key ends it.
"""

import base64
import hmac
import time
from dataclasses import dataclass
from typing import Annotated
from urllib.parse import urlsplit

from fastapi import Depends, Request

from newsrank.serving.http.context import keys_of
from newsrank.serving.http.refusals import Refusal

COOKIE = "newsrank_session"
LIFETIME_SECONDS = 12 * 3600


@dataclass(frozen=True)
class Editor:
    name: str
    token: str  # which each of their forms must carry


def _sign(request: Request, text: str) -> str:
    return hmac.new(keys_of(request).admin.encode(), text.encode(), "sha256").hexdigest()


def _are_equal(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(), expected.encode())


def new_cookie(request: Request, name: str) -> str:
    expires = int(time.time()) + LIFETIME_SECONDS
    encoded_name = base64.b16encode(name.encode()).decode()
    claim = f"{expires}.{encoded_name}"
    return f"{claim}.{_sign(request, claim)}"


def find_editor(request: Request) -> Editor | None:
    """By the cookie or, without a valid one, by the admin key in the request's header."""
    claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
    expires, _, encoded_name = claim.partition(".")
    if _are_equal(signature, _sign(request, claim)) and int(expires) > time.time():
        name = base64.b16decode(encoded_name).decode()
        return Editor(name, _sign(request, f"form {claim}"))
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
