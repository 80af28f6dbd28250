"""The answer to "why not this?": the pipeline's trace in words, and the model's account."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from newsrank.core.time import HOUR, to_datetime
from newsrank.models.explanation import Contribution
from newsrank.ranking.eligibility import Exclusion
from newsrank.ranking.trace import Fate, Stage, Standing
from newsrank.recommender.explain import click_effects, contributions, request_among_rivals
from newsrank.serving.console.reasons import IN_WORDS, Citations
from newsrank.serving.service import Outcome
from newsrank.serving.state.versions import EXTERNAL

CLICKS_TRIED = 20
CLICKS_SHOWN = 5
SIGNALS_SHOWN = 8
_EXCLUSIONS = {
    Exclusion.UNKNOWN: "The server has no article with this id.",
    Exclusion.DELETED: "It was deleted.",
    Exclusion.BLOCKED: "An editor's rule blocks it.",
    Exclusion.ENCODING: "It has only just arrived, and is still being encoded.",
    Exclusion.READ: "The reader has read it.",
    Exclusion.FILTERED: "The request's filter leaves it out.",
    Exclusion.ON_EARLIER_PAGE: "It was on an earlier page.",
    Exclusion.UNDATED: "Its age is unknown: it was never published or seen.",
}


class ClickEffect(NamedTuple):
    title: str
    effect: float


@dataclass(frozen=True)
class WhyNot:
    title: str
    verdict: str
    signals: list[Contribution] = field(default_factory=list)
    clicks: list[ClickEffect] = field(default_factory=list)


def why_not(preview: Outcome, id: str, citations: Citations) -> WhyNot:
    made = preview.made
    articles = made.model.articles
    (article,) = articles.find([id]).tolist()
    title = articles.title(article) or id
    assert made.result.trace is not None
    fate = made.result.trace.fate_of(article)
    if fate.exclusion is not None:
        return WhyNot(title, _exclusion_in_words(fate.exclusion, article, preview))
    if preview.version == EXTERNAL:
        return WhyNot(title, "This reader is in an arm that gets the site's own box.")

    scorer = made.model.scorer
    request, candidate = request_among_rivals(scorer, preview.query, made.offer.eligible, article)
    signals = contributions(scorer, request, candidate).head(SIGNALS_SHOWN)
    effects = click_effects(scorer, request, candidate, CLICKS_TRIED)
    weightiest = np.argsort(-effects.falls)[:CLICKS_SHOWN]
    return WhyNot(
        title,
        _fate_in_words(fate, preview),
        signals=[Contribution(*row) for row in signals.rows()],
        clicks=[
            ClickEffect(citations.title(effects.clicks[click]), float(effects.falls[click]))
            for click in weightiest
        ],
    )


def _exclusion_in_words(exclusion: Exclusion, article: int, preview: Outcome) -> str:
    eligible = preview.made.offer.eligible
    match exclusion:
        case Exclusion.EMBARGOED:
            until = to_datetime(eligible.articles.embargo[article])
            return f"It is embargoed until {until:%Y-%m-%d %H:%M} UTC."
        case Exclusion.EXPIRED:
            since = to_datetime(eligible.articles.expires[article])
            return f"It expired on {since:%Y-%m-%d at %H:%M} UTC."
        case Exclusion.OTHER_MARKET:
            return f"It belongs to the market {preview.made.model.articles.market(article)!r}."
        case Exclusion.TOO_OLD:
            hours = (eligible.time - eligible.births[article]) / HOUR
            return f"It is too old: {hours:,.0f} hours."
    return _EXCLUSIONS[exclusion]


def _fate_in_words(fate: Fate, preview: Outcome) -> str:
    items = preview.answer.items
    if fate.place is not None:
        reason = items[fate.place - 1]["reason"]
        return f"It is on the list, at place {fate.place}. {IN_WORDS[reason]}"
    if fate.stage is Stage.SHORTLIST:
        return (
            "It missed the shortlist: "
            "it is not among the most read, the newest or the best matches."
        )
    if fate.refusal is not None:
        if fate.refusal.twin is None:
            return "Its section has reached its cap on this page."
        twin_title = preview.made.model.articles.title(fate.refusal.twin)
        return f"Another article of the same story is listed: {twin_title}"
    if fate.standing is not None:
        return f"{_standing_in_words(fate.standing)}, and the list has {len(items)} places."
    return f"It is pinned to place {fate.pinned_to}, on a later page."


def _standing_in_words(standing: Standing) -> str:
    words = f"The model puts it at place {standing.rank_without_boosts} of {standing.among}"
    if standing.rank != standing.rank_without_boosts:
        words += f", the editors' boosts move it to place {standing.rank}"
    return words
