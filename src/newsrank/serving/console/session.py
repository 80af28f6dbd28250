"""Signing in. A session is a cookie signed with the admin key, so every worker accepts it, and a new key ends it."""

import base64
import hmac
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

from fastapi import Request

COOKIE, LIFETIME = "newsrank_session", 12 * 3600


class NotAllowed(Exception):
    def __init__(self, status: int, message: str) -> None:
        self.status, self.message = status, message


@dataclass(frozen=True)
class Editor:
    name: str
    token: str  # which each of their forms must carry


def _sign(request: Request, text: str) -> str:
    return hmac.new(request.app.state.keys.admin.encode(), text.encode(), "sha256").hexdigest()


def new_cookie(request: Request, name: str) -> str:
    claim = f"{int(time.time()) + LIFETIME}.{base64.b16encode(name.encode()).decode()}"
    return f"{claim}.{_sign(request, claim)}"


def find_editor(request: Request) -> Editor | None:
    claim, _, signature = request.cookies.get(COOKIE, "").rpartition(".")
    if (
        hmac.compare_digest(signature.encode(), _sign(request, claim).encode())
        and int(claim.partition(".")[0]) > time.time()
    ):
        return Editor(
            base64.b16decode(claim.partition(".")[2]).decode(), _sign(request, f"form {claim}")
        )
    return (
        Editor("admin", _sign(request, "form admin"))
        if request.scope.get("role") == "admin"
        else None
    )


def check_origin(request: Request) -> None:
    """Browsers say where a form was sent from; older ones only name its origin."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site not in ("same-origin", "none") and (
        site or (origin and urlsplit(origin).netloc != request.headers.get("host"))
    ):
        raise NotAllowed(403, "This form was sent from another site.")


async def signed_in(request: Request) -> Editor:
    if (editor := find_editor(request)) is None:
        raise NotAllowed(401, "")
    if request.method == "POST":
        check_origin(request)
        if not hmac.compare_digest(
            str((await request.form()).get("token", "")).encode(), editor.token.encode()
        ):
            raise NotAllowed(
                403, "This form is out of date, or was sent from another site. Open the page again."
            )
    return editor
