"""What each model may show in each market, kept from one request to the next."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import NEVER, SECOND, now
from newsrank.ranking.eligibility import EligibleArticles, Exclusion, Restrictions, any_of
from newsrank.ranking.pool import MIN_TREND
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.serving.state.server import ServerState
from newsrank.store.control import Control

MAX_KEPT = 64  # pairs of a model and a market; a request may name any market
ARCHIVE_BELOW = 50  # eligible articles; with fewer, an old dataset's articles fill the lists up
TRENDING_RANK = 20
_WITHDRAWN = (Exclusion.DELETED, Exclusion.BLOCKED, Exclusion.EMBARGOED)


@dataclass
class Offer:
    """What is eligible, for the second that it holds."""

    eligible: EligibleArticles

    def holds_at(self, time: int) -> bool:
        return 0 <= time - self.eligible.time < SECOND

    def is_withdrawn(self, articles: Array) -> Array:
        """Marks those that must not even be named."""
        return any_of(self.eligible.masks[exclusion][articles] for exclusion in _WITHDRAWN)

    @cached_property
    def trending(self) -> frozenset[int]:
        pool = self.eligible.pool
        being_read = np.flatnonzero(pool.trend > MIN_TREND)
        if len(being_read) > TRENDING_RANK:
            most_first = np.argpartition(-pool.trend[being_read], TRENDING_RANK)
            being_read = being_read[most_first[:TRENDING_RANK]]
        return frozenset(pool.rows[being_read].tolist())


class _Inputs(NamedTuple):
    """All that restrictions follow from. An id that only events name changes none of it."""

    model: LoadedModel
    encodings: int
    articles: int
    capacity: int


@dataclass
class _Kept:
    inputs: _Inputs
    restrictions: Restrictions
    until: int  # when the next rule expires
    offer: Offer | None = None


class Offers:
    def __init__(self, state: ServerState) -> None:
        self._state = state
        self._control: Control | None = None
        self._kept: dict[tuple[str, str], _Kept] = {}

    def get(self, model: LoadedModel, market: str, time: int) -> Offer:
        kept = self._kept_for(model, market)
        if kept.offer is None or not kept.offer.holds_at(time):
            kept.offer = Offer(self._eligible(model, kept.restrictions, time))
        return kept.offer

    def _kept_for(self, model: LoadedModel, market: str) -> _Kept:
        state = self._state
        if state.control is not self._control or len(self._kept) > MAX_KEPT:
            self._control = state.control
            self._kept.clear()
        model.add_new_rows()
        inputs = _Inputs(model, model.revision, state.articles.revision, state.articles.capacity)
        kept = self._kept.get((model.version, market))
        if kept is None or kept.inputs != inputs or kept.until <= now():
            until = self._next_expiry()  # first, or a rule could expire unnoticed in between
            rules = [stored.rule for stored in state.control.rules]
            articles = state.articles.for_ranking(model.encoded_seq)
            restrictions = Restrictions(articles, market, rules, state.options.max_age)
            kept = _Kept(inputs, restrictions, until)
            self._kept[model.version, market] = kept
        return kept

    def _next_expiry(self) -> int:
        moment = now()
        ends = [stored.expires for stored in self._state.control.rules if stored.expires]
        return min((end for end in ends if end > moment), default=NEVER)

    def _eligible(
        self, model: LoadedModel, restrictions: Restrictions, time: int
    ) -> EligibleArticles:
        signals = self._state.readers.signals[model.signals_kind]
        eligible = EligibleArticles.at(restrictions, signals, time)
        archive = self._state.archive
        if archive is not None and len(eligible.pool) < ARCHIVE_BELOW:
            return EligibleArticles(restrictions, signals, time, eligible.births, archive)
        return eligible
