"""Signing in and out."""

from typing import Annotated

from fastapi import Form, Request, Response

from newsrank.data.limits import Name
from newsrank.serving.console import session
from newsrank.serving.console.responses import console_router, redirect
from newsrank.serving.console.session import SignedIn
from newsrank.serving.http.context import CONSOLE_PATH, keys_of
from newsrank.serving.http.refusals import Refusal
from newsrank.serving.messages import User

router = console_router()


@router.post("/sign-in")
async def sign_in(
    request: Request, name: Annotated[Name, Form()] = "", key: Annotated[User, Form()] = ""
) -> Response:
    session.check_origin(request)
    if keys_of(request).role_of(key.strip().encode()) != "admin":
        raise Refusal(401, "That is not the admin key.")
    await session.end_session(request)  # once its cookie is replaced, nobody could
    response = redirect()
    response.set_cookie(
        session.COOKIE,
        session.new_cookie(request, name.strip() or "admin"),
        max_age=session.LIFETIME_SECONDS,
        path=CONSOLE_PATH,
        secure=_is_over_https(request),
        httponly=True,
        samesite="strict",
    )
    return response


def _is_over_https(request: Request) -> bool:
    """A trusted proxy says so. Behind any other, the browser's own word is enough."""
    return request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")


@router.post("/sign-out")
async def sign_out(request: Request, editor: SignedIn) -> Response:
    await session.end_session(request)
    response = redirect()
    response.delete_cookie(session.COOKIE, path=CONSOLE_PATH)
    return response
