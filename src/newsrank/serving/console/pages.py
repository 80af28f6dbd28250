"""The console's routes."""

import asyncio
import importlib
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, TypeVar
from urllib.parse import quote

from fastapi import APIRouter, Depends, Form, Query, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from pydantic import BaseModel, ValidationError

from newsrank.core.errors import UserError
from newsrank.core.pages import render
from newsrank.core.time import HOUR, NEVER, now, to_datetime
from newsrank.data.limits import Name
from newsrank.serving.console import figures, reasons, session
from newsrank.serving.console.session import Editor, NotAllowed
from newsrank.serving.http import admin
from newsrank.serving.http.api import site_of
from newsrank.serving.http.schemas import (
    FlightPlan,
    Promotion,
    Recommend,
    SignedRule,
    User,
    problem,
)
from newsrank.serving.state.engines import BASELINES, EXTERNAL
from newsrank.store import queries

router = APIRouter(prefix="/console", include_in_schema=False)
Signed = Annotated[Editor, Depends(session.signed_in)]
Text = Annotated[User, Query()]
B = TypeVar("B", bound=BaseModel)
_HEADERS = {
    "content-security-policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:; "
    "form-action 'self'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}
FOUND_ARTICLES = 30


def _page(name: str, editor: Editor | None, status: int = 200, **values: Any) -> Response:
    return HTMLResponse(
        render(f"console/{name}.html", page=name, editor=editor, **values), status, _HEADERS
    )


def refusal(request: Request, status: int, message: str) -> Response:
    return _page(
        "sign_in" if status == 401 else "refusal",
        session.find_editor(request),
        status,
        message=message,
    )


def not_allowed(request: Request, error: Exception) -> Response:
    assert isinstance(error, NotAllowed)
    return refusal(request, error.status, error.message)


def _go(path: str) -> Response:
    return RedirectResponse(f"/console{path}", 303)


def _parsed(kind: type[B], values: dict[str, Any]) -> B:
    try:
        return kind(**values)
    except ValidationError as error:
        raise UserError(problem(dict(error.errors()[0]))) from None


@router.post("/sign-in")
async def sign_in(
    request: Request, name: Annotated[Name, Form()] = "", key: Annotated[User, Form()] = ""
) -> Response:
    session.check_origin(request)
    if request.app.state.keys.role(key.strip().encode()) != "admin":
        raise NotAllowed(401, "That is not the admin key.")
    response, cookie = _go(""), session.new_cookie(request, name.strip() or "admin")
    secure = request.url.scheme == "https"
    response.set_cookie(
        session.COOKIE,
        cookie,
        session.LIFETIME,
        path="/console",
        secure=secure,
        httponly=True,
        samesite="strict",
    )
    return response


@router.post("/sign-out")
async def sign_out(editor: Signed) -> Response:
    response = _go("")
    response.delete_cookie(session.COOKIE, path="/console")
    return response


@router.get("")
async def overview(request: Request, editor: Signed) -> Response:
    site = site_of(request)
    await request.app.state.chores.record()
    traffic, last = (
        await asyncio.to_thread(figures.traffic, site.store),
        site.activity.last_received,
    )
    serving = (await admin.list_models(request))["serving"]
    return _page(
        "overview", editor, **traffic, serving=serving, last_event=last and (now() - last) / 1e6
    )


@router.get("/articles")
async def articles(request: Request, editor: Signed, q: Text = "") -> Response:
    site = site_of(request)
    found = await asyncio.to_thread(queries.search_articles, site.store, q.strip(), FOUND_ARTICLES)
    await site.fresh()
    catalog, rules = (
        site.catalog,
        [x.rule for x in site.control.rules if (x.expires or NEVER) > now()],
    )
    rows = [
        {
            "id": x.id,
            "title": x.title,
            "section": x.category,
            "hours": None if x.born is None else (now() - x.born) / HOUR,
        }
        | {"rules": [rule["kind"] for rule in rules if rule.get("article") == x.id]}
        for x in (catalog.records[row] for row in catalog.find(each.id for each in found))
        if x
    ]
    return _page("articles", editor, q=q, articles=rows)


@router.get("/rules")
async def rules(request: Request, editor: Signed) -> Response:
    catalog, rows = site_of(request).catalog, await admin.list_rules(request, 200)
    titles = [catalog.title(row) for row in catalog.find(rule.get("article", "") for rule in rows)]
    rows = [rule | {"title": title} for rule, title in zip(rows, titles, strict=True)]
    return _page(
        "rules",
        editor,
        rules=rows,
        sections=sorted(filter(None, catalog.sections)),
        markets=sorted(filter(None, catalog.markets)),
    )


@router.post("/rules")
async def add_rule(request: Request, editor: Signed) -> Response:
    form = {key: value for key, value in (await request.form()).items() if value and key != "token"}
    if form.get("kind") != "pin":  # an article's buttons share one form
        form.pop("position", None)
    try:
        expires = (
            datetime.now(UTC) + timedelta(hours=float(str(form.pop("lasts"))))
            if "lasts" in form
            else None
        )
    except (ValueError, OverflowError):
        raise UserError("A rule's length must be a number of hours.") from None
    await admin.add_rule(
        request, _parsed(SignedRule, form | {"author": editor.name, "expires": expires})
    )
    return _go("/rules")


@router.post("/rules/{id}/undo")
async def undo_rule(request: Request, editor: Signed, id: admin.Number) -> Response:
    await admin.undo_rule(request, id, editor.name)
    return _go("/rules")


@router.get("/preview")
async def preview(
    request: Request, editor: Signed, user: Text = "", market: Text = "", article: Text = ""
) -> Response:
    desk, ask = request.app.state.desk, _parsed(Recommend, {"user": user.strip(), "market": market})
    if article:
        await asyncio.to_thread(importlib.import_module, "lightgbm")  # or answers would wait for it
    await desk.site.fresh()
    answer = desk.answer(ask, record=False)
    why = reasons.why_not(desk, ask, article.strip(), answer["items"]) if article else None
    read = [desk.catalog.title(row) for row in desk.visit(ask)[0].history[:-6:-1]]
    values: dict[str, Any] = {
        "user": user,
        "market": market,
        "article": article,
        "markets": sorted(filter(None, desk.catalog.markets)),
    }
    return _page(
        "preview",
        editor,
        **values,
        answer=answer,
        items=reasons.described(desk, answer["items"]),
        why=why,
        read=read,
    )


@router.get("/requests")
async def requests(request: Request, editor: Signed, id: Text = "", user: Text = "") -> Response:
    await request.app.state.chores.record()
    found = await asyncio.to_thread(
        queries.find_answers, site_of(request).store, id.strip(), user.strip()
    )
    answers = [
        row._asdict() | {"when": f"{to_datetime(row.time):%Y-%m-%d %H:%M:%S} UTC"} for row in found
    ]
    items = (
        reasons.described(request.app.state.desk, answers[0]["items"]) if id and answers else None
    )
    return _page("requests", editor, id=id, user=user, answers=answers, items=items)


@router.get("/flights")
async def flights(request: Request, editor: Signed) -> Response:
    models = dict.fromkeys(
        [
            *(model["name"] for model in (await admin.list_models(request))["models"]),
            *BASELINES,
            EXTERNAL,
        ]
    )
    return _page("flights", editor, flights=await admin.list_flights(request), models=list(models))


@router.post("/flights")
async def start_flight(
    request: Request, editor: Signed, name: Annotated[admin.Slug, Form()]
) -> Response:
    form = await request.form()
    arms = [
        {key: form.get(f"{arm}_{key}") for key in ("model", "share")} | {"name": arm}
        for arm in ("control", "treatment")
    ]
    markets = [
        market.strip() for market in str(form.get("markets", "")).split(",") if market.strip()
    ]
    await admin.start_flight(request, name, _parsed(FlightPlan, {"arms": arms, "markets": markets}))
    return _go(f"/flights/{quote(name)}")


@router.get("/flights/{name}")
async def flight(
    request: Request,
    editor: Signed,
    name: admin.FlightName,
    id: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
) -> Response:
    report = await admin.report_flight(request, name, 0.05, id)
    plots = {arm["name"]: figures.gain_plot(report, arm["name"]) for arm in report["arms"][1:]}
    return _page("flight", editor, report=report, plots=plots)


@router.post("/flights/{name}/stop")
async def stop_flight(
    request: Request, editor: Signed, name: admin.FlightName, arm: Annotated[Name, Form()] = ""
) -> Response:
    await (
        admin.promote(request, name, _parsed(Promotion, {"arm": arm}))
        if arm
        else admin.stop_flight(request, name)
    )
    return _go(f"/flights/{quote(name)}")
