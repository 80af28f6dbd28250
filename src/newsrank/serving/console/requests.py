"""Past answers, found by their request id or their reader."""

import asyncio

from fastapi import Request, Response

from newsrank.core.time import to_datetime
from newsrank.serving.console.forms import SearchText
from newsrank.serving.console.reasons import Citations, describe_items
from newsrank.serving.console.responses import console_router, page
from newsrank.serving.console.session import SignedIn
from newsrank.serving.http.context import service_of, state_of
from newsrank.store.answers import find_answers

MAX_FOUND = 10

router = console_router()


@router.get("/requests")
async def find_requests(
    request: Request, editor: SignedIn, id: SearchText = "", user: SearchText = ""
) -> Response:
    state = state_of(request)
    await state.record_answers()
    answers = await asyncio.to_thread(
        find_answers, state.store, id.strip(), user.strip(), MAX_FOUND
    )
    items = None
    if id and answers:
        await state.refresh()
        citations = Citations(service_of(request), answers[0].market)
        items = describe_items(answers[0].items, citations)
    return page(
        "requests",
        editor,
        id=id,
        user=user,
        answers=answers,
        items=items,
        to_datetime=to_datetime,
    )
