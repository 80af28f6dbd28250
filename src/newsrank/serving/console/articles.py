"""Finding an article, to set a rule on it."""

import asyncio
from dataclasses import dataclass

from fastapi import Request, Response

from newsrank.core.time import HOUR, now
from newsrank.data.rules import RuleKind
from newsrank.serving.console.forms import SearchText
from newsrank.serving.console.responses import console_router, page
from newsrank.serving.console.session import SignedIn
from newsrank.serving.http.context import state_of
from newsrank.store.articles import search_articles

MAX_FOUND = 30

router = console_router()


@dataclass(frozen=True)
class FoundArticle:
    id: str
    title: str
    section: str
    hours: float | None  # its age; negative while it is embargoed
    rules: list[RuleKind]


@router.get("/articles")
async def search(request: Request, editor: SignedIn, q: SearchText = "") -> Response:
    state = state_of(request)
    ids = await asyncio.to_thread(search_articles, state.store, q.strip(), MAX_FOUND)
    await state.refresh()
    time = now()
    rules = [stored.rule for stored in state.control.rules if stored.state_at(time) == "active"]
    ruled_ids = state.articles.own_ids([rule.article or "" for rule in rules])
    found = []
    for id in ids:
        article = state.articles.record(id)
        if article is None:  # this worker has not followed the store so far yet
            continue
        hours = None if article.born is None else (time - article.born) / HOUR
        rule_kinds = [
            rule.kind for rule, ruled in zip(rules, ruled_ids, strict=True) if ruled == id
        ]
        found.append(FoundArticle(id, article.title, article.category, hours, rule_kinds))
    return page("articles", editor, q=q, articles=found)
