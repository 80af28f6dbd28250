"""The routes that the site's back end calls."""

import asyncio
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import APIRouter, Body, Path, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from newsrank.core.time import now, to_time
from newsrank.data.events import EVENT_TYPES
from newsrank.data.limits import Id
from newsrank.serving.background import article_row
from newsrank.serving.desk import Desk
from newsrank.serving.http.schemas import MAX_BATCH, Answer, Article, Event, Rank, Recommend
from newsrank.serving.state.site import Site
from newsrank.store import articles, readers

router = APIRouter()
WRITE_SECONDS = 15  # a database that hangs counts as down after this
PathId = Annotated[Id, Path()]


def site_of(request: Request) -> Site:
    return request.app.state.desk.site


async def commit(site: Site, write: Callable[..., Any], *arguments: Any) -> Any:
    """Writes in a thread, and then takes the change in, so that the next answer reflects it."""
    result = await asyncio.wait_for(asyncio.to_thread(write, site.store, *arguments), WRITE_SECONDS)
    await asyncio.wait([site.follow()], timeout=WRITE_SECONDS)
    return result


async def _answer(request: Request, ask: Recommend | Rank) -> Response:
    desk: Desk = request.app.state.desk
    await desk.site.fresh()
    return Response(to_json(desk.answer(ask)), media_type="application/json")


@router.post("/v1/recommend", response_model=Answer)
async def recommend(request: Request, ask: Recommend) -> Response:
    """The best unread articles among all that are live."""
    return await _answer(request, ask)


@router.post("/v1/rank", response_model=Answer)
async def rank(request: Request, ask: Rank) -> Response:
    """The candidates, best first, less those that a rule keeps out."""
    return await _answer(request, ask)


@router.post("/v1/events")
async def add_events(
    request: Request, events: Annotated[list[Event], Body(max_length=MAX_BATCH)]
) -> dict[str, int]:
    """Stores all of the events or none."""
    site, received = site_of(request), now()
    rows = [
        {
            "id": x.id,
            "kind": EVENT_TYPES.index(x.type),
            "reader": x.user or None,
            "article": x.article,
        }
        | {
            "request_id": x.request_id,
            "time": min(to_time(x.time), received) if x.time else received,
        }
        for x in events
    ]
    stored = await commit(site, readers.add_events, rows)
    site.metrics.events.inc(stored)
    return {"stored": stored, "duplicates": len(rows) - stored}


@router.put("/v1/articles")
async def put_articles(
    request: Request, batch: Annotated[list[Article], Body(max_length=MAX_BATCH)]
) -> dict[str, int]:
    """Adds or edits articles, and returns once they can be recommended. Fields that are left out keep their values."""
    site = site_of(request)
    since = site.seq
    await commit(
        site,
        lambda store: articles.put_articles(store, [article_row(article) for article in batch]),
    )
    await asyncio.shield(site.spawn(site.encode(since)))
    return {"stored": len(batch)}


@router.delete("/v1/articles/{id:path}")
async def delete_article(request: Request, id: PathId) -> dict[str, bool]:
    """Only another PUT brings it back."""
    await commit(site_of(request), articles.delete_article, id)
    return {"deleted": True}


@router.delete("/v1/users/{id:path}")
async def erase_user(request: Request, id: PathId) -> dict[str, bool]:
    """Erases a reader from every table, worker and snapshot."""
    await commit(site_of(request), readers.erase, id)
    return {"erased": True}


@router.get("/healthz")
async def health() -> dict[str, bool]:
    return {"ok": True}


@router.get("/readyz")
async def readiness(request: Request) -> Response:
    """Ready means able to answer, which it stays while the store is down."""
    return JSONResponse({"ready": True, "store": site_of(request).is_up})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    site = site_of(request)
    return Response(site.metrics.text(site.gauges(now())), media_type=CONTENT_TYPE_LATEST)
