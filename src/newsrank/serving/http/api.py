"""The routes that the site's back end calls. Their docstrings appear in `/docs`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Path, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from newsrank.core.time import now
from newsrank.data.limits import Id
from newsrank.serving.http.context import service_of, state_of
from newsrank.serving.messages import MAX_BATCH, Answer, Article, Event, Rank, Recommend
from newsrank.store import articles as stored_articles
from newsrank.store import events as stored_events
from newsrank.store.database import Database
from newsrank.store.erasures import erase_reader

router = APIRouter()
PathId = Annotated[Id, Path()]


@router.post("/v1/recommend", response_model=Answer)
async def recommend(request: Request, body: Recommend) -> Response:
    """The best unread articles among all that are eligible."""
    return await _answer(request, body)


@router.post("/v1/rank", response_model=Answer)
async def rank(request: Request, body: Rank) -> Response:
    """The candidates, best first, less those that a rule keeps out."""
    return await _answer(request, body)


async def _answer(request: Request, body: Recommend | Rank) -> Response:
    service = service_of(request)
    await service.state.refresh()
    # Given the answer itself, FastAPI would take the time to validate it.
    return Response(to_json(service.answer(body)), media_type="application/json")


@router.post("/v1/events")
async def add_events(
    request: Request, events: Annotated[list[Event], Body(max_length=MAX_BATCH)]
) -> dict[str, int]:
    """Stores all of the events or none."""
    state = state_of(request)
    received = now()
    new_events = [event.for_store(received) for event in events]
    stored = await state.commit(stored_events.add_events, new_events)
    state.metrics.events.inc(stored)
    return {"stored": stored, "duplicates": len(events) - stored}


@router.put("/v1/articles")
async def put_articles(
    request: Request, batch: Annotated[list[Article], Body(max_length=MAX_BATCH)]
) -> dict[str, int]:
    """Adds or edits articles, and returns once they can be recommended.

    Fields that are left out keep their values.
    """

    def write(store: Database) -> None:
        stored_articles.put_articles(store, [article.for_store() for article in batch])

    state = state_of(request)
    seq_before = state.follower.seq
    await state.commit(write)
    await asyncio.shield(state.models.encode_changes(after_seq=seq_before))
    return {"stored": len(batch)}


@router.delete("/v1/articles/{id:path}")
async def delete_article(request: Request, id: PathId) -> dict[str, bool]:
    """Only another PUT brings it back."""
    await state_of(request).commit(stored_articles.delete_article, id)
    return {"deleted": True}


@router.delete("/v1/users/{id:path}")
async def erase_user(request: Request, id: PathId) -> dict[str, bool]:
    """Erases a reader from every table, worker and snapshot."""
    await state_of(request).commit(erase_reader, id)
    return {"erased": True}


@router.get("/healthz")
async def health() -> dict[str, bool]:
    return {"ok": True}


@router.get("/readyz")
async def readiness(request: Request) -> Response:
    """Ready means able to answer, which it stays while the store is down."""
    return JSONResponse({"ready": True, "store": state_of(request).follower.store_is_up})


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    state = state_of(request)
    return Response(state.metrics.as_text(state.gauges()), media_type=CONTENT_TYPE_LATEST)
