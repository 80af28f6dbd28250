"""The answers to "why this?" and "why not this?"."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from newsrank.core.time import HOUR, to_datetime
from newsrank.ranking.choose import best_first
from newsrank.recommender.explain import contributions, effects
from newsrank.serving.lists import Lister
from newsrank.serving.messages import Recommend
from newsrank.serving.rules import Page
from newsrank.serving.service import RecommendService
from newsrank.serving.state.articles import ArticleIndex
from newsrank.serving.state.versions import FALLBACK
from newsrank.store.answers import Item, Reason

CLICKS_TRIED = 20
IN_WORDS: dict[Reason, str] = {
    "pinned": "An editor pinned it.",
    "boosted": "An editor boosted it.",
    "new": "It is new, and won a place by lot so that it can earn clicks.",
    "similar": "It is like something the reader read.",
    "trending": "It is among the most read right now.",
    "recent": "It was published in the last hours.",
    "ranked": "The model scored it highly.",
    "archive": "There were too few live articles, so it came from the seed dataset.",
    "fallback": "The model failed, so the list is what was trending.",
    "external": "The site's own box chose it.",
}


@dataclass(frozen=True)
class DescribedItem:
    id: str
    title: str
    section: str
    score: float
    reason: Reason
    why: str  # the reason in words
    like: str  # the title of the read that it is similar to, if that is the reason


def describe_items(items: list[Item], articles: ArticleIndex) -> list[DescribedItem]:
    described = []
    for item in items:
        row, similar_row = articles.find([item["id"], item.get("because", "")])
        description = DescribedItem(
            id=item["id"],
            title=articles.title(row),
            section=articles.category(row),
            score=item["score"],
            reason=item["reason"],
            why=IN_WORDS[item["reason"]],
            like=articles.title(similar_row),
        )
        described.append(description)
    return described


def why_not(
    service: RecommendService, ask: Recommend, id: str, listed: list[Item]
) -> dict[str, Any]:
    """The first thing that keeps an article off this list and, if it was scored, the model's account of its score."""
    catalog, resolved, ready = service.articles, service.resolve(ask), service.state.models.ready
    visit, read, market, (row,) = resolved.visit, resolved.read, resolved.market, catalog.find([id])
    engine = ready.get(resolved.version) or ready[FALLBACK]
    shelf = service.shelf(engine, market, visit.time)
    lister, record, place = (
        Lister(shelf, visit),
        catalog.records[row],
        [item["id"] for item in listed],
    )
    result: dict[str, Any] = {"title": catalog.title(row) or id, "signals": [], "clicks": []}
    if record is None:
        return result | {"verdict": "The server has no article with this id."}
    obstacles = (
        (record.deleted, "It was deleted."),
        (shelf.rules.blocked[row], "An editor's rule blocks it."),
        (
            shelf.withheld[row],
            f"It is embargoed until {to_datetime(record.published or 0):%Y-%m-%d %H:%M} UTC.",
        ),
        (not engine.encoded_seq[row], "It has only just arrived, and is still being encoded."),
        (not shelf.available[row], f"It belongs to the market {record.market!r}."),
        (row in read, "The reader has read it."),
    )
    if cause := next((text for applies, text in obstacles if applies), None):
        return result | {"verdict": cause}
    if id not in place and row not in shelf.pool.rows:
        hours = (visit.time - shelf.births[row]) / HOUR
        return result | {
            "verdict": f"It is too old: {hours:,.0f} hours."
            if hours > 0
            else "Its age is unknown: it was never published or seen."
        }

    offered = lister.offer(shelf.narrowed.without(read), ask.k).candidates.values
    request = visit.request(
        np.union1d(offered, [row]), engine.scorer, shelf.signals, whole_pool=True
    )
    at, scores = int(np.searchsorted(request.candidates.values, row)), lister.scores(request)
    rank = best_first(request, scores, engine.scorer.hashes).tolist().index(at) + 1
    page = Page(shelf.rules, ask.k, ())
    for other, item in zip(catalog.find(place).tolist(), listed, strict=True):
        page.add(other, item)
    if id in place:
        verdict = f"It is on the list, at place {place.index(id) + 1}. {IN_WORDS[listed[place.index(id)]['reason']]}"
    elif row in shelf.rules.pins:
        verdict = f"It is pinned to place {shelf.rules.pins[row] + 1}, on a later page."
    elif row not in offered:
        verdict = "It missed the shortlist: it is not among the most read, the newest or the best matches."
    else:
        verdict = (
            page.refusal(row)
            or f"The model puts it at place {rank} of {len(scores)}, and the list has {len(place)} places."
        )
    alone = engine.model.protocol == "static"  # its score doesn't depend on the other candidates
    falls = effects(
        engine.scorer,
        visit.request(np.array([row]), engine.scorer, None) if alone else request,
        CLICKS_TRIED,
    )[1][:, 0 if alone else at]
    latest = request.histories.values[len(request.histories.values) - len(falls) :]
    clicks = [
        {"title": catalog.title(latest[n]), "effect": float(falls[n])}
        for n in np.argsort(-falls)[:5]
    ]
    return result | {
        "verdict": verdict,
        "clicks": clicks,
        "signals": contributions(engine.scorer, request, at).head(8).to_dicts(),
    }
