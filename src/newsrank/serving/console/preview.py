"""Any reader's list as it would be now, and why an article is not on it."""

import asyncio
import importlib

from fastapi import Request, Response

from newsrank.serving.console.forms import SearchText, parse
from newsrank.serving.console.reasons import Citations, describe_items
from newsrank.serving.console.responses import console_router, page
from newsrank.serving.console.session import SignedIn
from newsrank.serving.console.why_not import why_not
from newsrank.serving.http.context import service_of
from newsrank.serving.messages import Recommend

READS_SHOWN = 5

router = console_router()


@router.get("/preview")
async def preview(
    request: Request,
    editor: SignedIn,
    user: SearchText = "",
    market: SearchText = "",
    article: SearchText = "",
) -> Response:
    service = service_of(request)
    articles = service.articles
    recommend = parse(Recommend, {"user": user.strip(), "market": market})
    if article:
        # Explaining a score imports it. On the event loop, that would hold answers up.
        await asyncio.to_thread(importlib.import_module, "lightgbm")
    await service.state.refresh()
    outcome = service.preview(recommend)
    citations = Citations(service, outcome.query.market)
    why = why_not(outcome, article.strip(), citations) if article else None
    last_reads = outcome.query.history[-READS_SHOWN:]
    return page(
        "preview",
        editor,
        user=user,
        market=market,
        article=article,
        markets=articles.market_codes.names(),
        answer=outcome.answer,
        items=describe_items(outcome.answer.items, citations),
        why=why,
        last_read_titles=[citations.title(row) for row in reversed(last_reads)],
    )
