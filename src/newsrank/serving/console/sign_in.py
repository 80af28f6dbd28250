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
    response = redirect()
    response.set_cookie(
        session.COOKIE,
        session.new_cookie(request, name.strip() or "admin"),
        max_age=session.LIFETIME_SECONDS,
        path=CONSOLE_PATH,
        secure=request.url.scheme == "https",
        httponly=True,
        samesite="strict",
    )
    return response


@router.post("/sign-out")
async def sign_out(editor: SignedIn) -> Response:
    response = redirect()
    response.delete_cookie(session.COOKIE, path=CONSOLE_PATH)
    return response
