"""The routes that the site's back end calls. Their docstrings appear in `/docs`."""

import asyncio
from typing import Annotated

from fastapi import APIRouter, Body, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic_core import to_json

from newsrank.core.time import now
from newsrank.serving.http.context import failed_events_of, service_of, state_of, wiper_of
from newsrank.serving.http.ids import EXACT_ID, PathId, QueryId, check_unknown_id
from newsrank.serving.messages import (
    MAX_BATCH,
    Answer,
    Article,
    ArticleAnswer,
    Event,
    Rank,
    Recommend,
)
from newsrank.store import articles as stored_articles
from newsrank.store import events as stored_events
from newsrank.store.database import Database
from newsrank.store.erasures import erase_reader

router = APIRouter()
EVENTS_PATH = "/v1/events"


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


@router.post(EVENTS_PATH)
async def add_events(
    request: Request, events: Annotated[list[Event], Body(max_length=MAX_BATCH)]
) -> dict[str, int]:
    """Stores all of the events or none."""
    state = state_of(request)
    received = now()
    new_events = [event.for_store(received) for event in events]
    try:
        stored = await state.commit(stored_events.add_events, new_events)
    except Exception:
        failed_events_of(request).add_unsaved(new_events, received)
        raise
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
    await state.models.encode_changes(seq_before, [article.id for article in batch])
    return {"stored": len(batch)}


@router.get("/v1/articles/{id:path}", dependencies=EXACT_ID)
async def get_article(request: Request, id: PathId) -> ArticleAnswer:
    """By its own id, or by one that a feed gave it."""
    state = state_of(request)
    await state.refresh()
    return ArticleAnswer.of(state.articles.record(id))


@router.delete("/v1/articles/{id:path}", dependencies=EXACT_ID)
async def delete_article(request: Request, id: PathId) -> dict[str, bool]:
    """Only another PUT brings it back."""
    state = state_of(request)
    if state.articles.record(id) is None:
        check_unknown_id(id)
    await state.commit(stored_articles.delete_article, id)
    return {"deleted": True}


@router.delete("/v1/articles", dependencies=EXACT_ID)
async def delete_article_by_query(request: Request, id: QueryId) -> dict[str, bool]:
    """For an id such as `..`, which clients and proxies take out of a path."""
    return await delete_article(request, id)


@router.delete("/v1/users/{id:path}", dependencies=EXACT_ID)
async def erase_user(request: Request, id: PathId) -> dict[str, bool]:
    """Erases a reader from every table, worker and snapshot."""
    state = state_of(request)
    if state.store.reader_key(id) not in state.readers.numbers:
        check_unknown_id(id)
    await failed_events_of(request).flush()  # some may be this reader's
    await state.commit(erase_reader, id)
    await asyncio.to_thread(wiper_of(request).wipe)
    return {"erased": True}


@router.delete("/v1/users", dependencies=EXACT_ID)
async def erase_user_by_query(request: Request, id: QueryId) -> dict[str, bool]:
    """For an id such as `..`, which clients and proxies take out of a path."""
    return await erase_user(request, id)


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
