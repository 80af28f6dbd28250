"""What the console's routes answer with."""

from fastapi import APIRouter, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from newsrank.core.pages import render
from newsrank.serving.console.session import Editor, find_editor
from newsrank.serving.http.context import CONSOLE_PATH
from newsrank.serving.http.refusals import Refusal

_CONTENT_POLICY = (
    "default-src 'none'",
    "style-src 'unsafe-inline'",
    "img-src data:",
    "form-action 'self'",
    "frame-ancestors 'none'",
)
_HEADERS = {
    "content-security-policy": "; ".join(_CONTENT_POLICY),
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}


def console_router() -> APIRouter:
    return APIRouter(prefix=CONSOLE_PATH, include_in_schema=False)


def page(name: str, editor: Editor | None, status: int = 200, **values: object) -> Response:
    """The template `console/NAME.html`, filled with `values`."""
    html = render(f"console/{name}.html", page=name, editor=editor, **values)
    return HTMLResponse(html, status, _HEADERS)


def refusal_page(request: Request, refusal: Refusal) -> Response:
    name = "sign_in" if refusal.status == 401 else "refusal"
    return page(name, find_editor(request), refusal.status, message=refusal.message)


def redirect(path: str = "") -> Response:
    """After a form, so that reloading the page does not send it again."""
    return RedirectResponse(CONSOLE_PATH + path, 303)
