"""The answer to "why this?"."""

from dataclasses import dataclass

import numpy as np

from newsrank.serving.service import RecommendService
from newsrank.store.answers import Item, Reason

WITHDRAWN = "(an article that has been taken down)"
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


class Citations:
    """The titles that a page may quote as a reader's reads: none that has been taken down."""

    def __init__(self, service: RecommendService, market: str) -> None:
        self.articles = service.articles
        self._offer = service.offer_now(market)

    def title(self, row: int) -> str:
        if self._offer.is_withdrawn(np.array([row]))[0]:
            return WITHDRAWN
        return self.articles.title(row)


def describe_items(items: list[Item], citations: Citations) -> list[DescribedItem]:
    articles = citations.articles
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
            like=citations.title(similar_row),
        )
        described.append(description)
    return described
