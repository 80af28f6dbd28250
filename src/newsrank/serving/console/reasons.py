"""The answers to "why this?" and "why not this?"."""

from typing import Any

import numpy as np

from newsrank.core.time import HOUR, to_datetime
from newsrank.ranking.choose import best_first
from newsrank.recommender.explain import contributions, effects
from newsrank.serving.desk import Desk
from newsrank.serving.http.schemas import Recommend
from newsrank.serving.lists import Lister
from newsrank.serving.rules import Page
from newsrank.serving.state.engines import FALLBACK

CLICKS_TRIED = 20
IN_WORDS = {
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


def described(desk: Desk, items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    catalog = desk.catalog
    rows, causes = (catalog.find(item.get(key, "") for item in items) for key in ("id", "because"))
    return [
        item
        | {
            "title": catalog.title(row),
            "section": catalog.category(row),
            "why": IN_WORDS[item["reason"]],
            "like": catalog.title(cause),
        }
        for item, row, cause in zip(items, rows, causes, strict=True)
    ]


def why_not(desk: Desk, ask: Recommend, id: str, listed: list[dict[str, Any]]) -> dict[str, Any]:
    """The first thing that keeps an article off this list and, if it was scored, the model's account of its score."""
    catalog, (visit, read) = desk.catalog, desk.visit(ask)
    market, (row,) = desk.market(ask, visit), catalog.find([id])
    engine = desk.site.engines.get(desk.choose(ask, market)[0]) or desk.site.engines[FALLBACK]
    shelf = desk.shelf(engine, market, visit.time)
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
        (not engine.encoded[row], "It has only just arrived, and is still being encoded."),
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
    for other in catalog.find(place).tolist():
        page.add(other, {})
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
