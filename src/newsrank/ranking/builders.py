"""Putting one list together: from the whole pool, or from a caller's own candidates."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.models.scorer import Scorer
from newsrank.ranking.eligibility import (
    WAIVED_BY_PINS,
    EligibleArticles,
    Masks,
    any_of,
    masks_of_query,
)
from newsrank.ranking.exploration import draw_new_articles, with_winners
from newsrank.ranking.order import best_first, check_finite
from newsrank.ranking.page import Entry, Page, Placement
from newsrank.ranking.pool import Pool
from newsrank.ranking.query import Query
from newsrank.ranking.shortlist import candidates_for
from newsrank.ranking.trace import Round, Trace

GROWTH = 4  # each further round scores this many times more candidates
MIN_FURTHER_ROUND = 400


@dataclass(frozen=True)
class Result:
    entries: list[Entry]
    shortlist: Requests  # what the model was asked to score first
    trace: Trace | None  # if the query asked for one


class ListBuilder(ABC):
    """Making one finds the `shortlist`. Given its scores, `arrange` makes the list."""

    shortlist: Requests
    masks: Masks

    def __init__(self, scorer: Scorer, eligible: EligibleArticles, query: Query, size: int) -> None:
        self.scorer = scorer
        self.eligible = eligible
        self.query = query
        self.rules = eligible.rules
        self.page = Page(eligible.articles, eligible.rules, size, query.earlier)
        self.rounds: list[Round] = []
        self.full_sections: list[str] = []

    @abstractmethod
    def arrange(self, scores: Array) -> None: ...

    def result(self) -> Result:
        entries = self.page.in_order()
        trace = None
        if self.query.trace:
            capped = self.eligible.articles.section.among(self.full_sections)
            trace = Trace(self.masks, self.rules, self.rounds, self.page.refusals, capped, entries)
        return Result(entries, self.shortlist, trace)

    def _request(self, candidates: Array) -> Requests:
        return self.query.request(self.scorer.model, self.eligible.signals, candidates)

    def _add_round(self, request: Requests, model_scores: Array) -> Round:
        check_finite(model_scores)
        scores = model_scores
        boosts = self.rules.boosts[request.candidates.values]
        if boosts.any():
            spread = model_scores.std() or 1
            scores = model_scores + boosts * spread
        order = best_first(request, scores, self.scorer.hashes)
        self.rounds.append(Round(request, model_scores, scores, order))
        return self.rounds[-1]


class FromPool(ListBuilder):
    """Chooses `query.size` of all the eligible articles."""

    def __init__(self, scorer: Scorer, eligible: EligibleArticles, query: Query) -> None:
        super().__init__(scorer, eligible, query, query.size)
        own_masks = masks_of_query(query, eligible.articles)
        self.masks = eligible.masks | own_masks
        self._open = ~any_of(own_masks.values())  # marks what a round may still take up
        self._later_pins = self._place_pins()
        self._first_pool = self._pool_of_first_round()
        self.shortlist = self._shortlist(self._first_pool, query.size)

    def arrange(self, scores: Array) -> None:
        from_reserve = not len(self.eligible.pool)
        placement = Placement.RESERVE if from_reserve else Placement.SCORE
        self._fill(self._add_round(self.shortlist, scores), self._first_pool, placement)
        self._fill_in_rounds(self.eligible.pool, _grown(self.query.size), Placement.SCORE)
        if self.page.room and self.eligible.reserve is not None:
            self._fill_in_rounds(self.eligible.reserve, self.query.size, Placement.RESERVE)
        self._pin(self._later_pins)  # if all else has run out, no later page will come

    def _place_pins(self) -> dict[int, int]:
        """Puts this page's pins on it, and returns those of later pages."""
        here: dict[int, int] = {}
        later: dict[int, int] = {}
        for article, place_over_pages in self.rules.pins.items():
            if self._open[article] and self.eligible.pinnable[article]:
                self._open[article] = False
                place = place_over_pages - self.query.offset
                pins = here if place < self.query.size else later
                pins[article] = place
        self._pin(here)
        return later

    def _pin(self, places: dict[int, int]) -> None:
        for article, place in places.items():
            if self.page.room:
                self.page.pin(Entry(article, 0.0, Placement.PIN), place)

    def _pool_of_first_round(self) -> Pool:
        eligible = self.eligible
        if not len(eligible.pool) and eligible.reserve is not None:
            return self._open_part(eligible.reserve)
        # The narrowed pool is shared between queries. A filter or a boost has to look past it.
        looks_further = bool(self.query.sections) or len(self.rules.boosted) > 0
        if self.scorer.model.costly and not looks_further:
            pool = self._open_part(eligible.narrowed_pool)
            if len(pool) >= self.query.size:
                return pool
        return self._open_part(eligible.pool)

    def _open_part(self, pool: Pool) -> Pool:
        return pool.take(self._open[pool.rows])

    def _shortlist(self, pool: Pool, size: int) -> Requests:
        history = self.query.history
        return self._request(candidates_for(self.scorer, pool, history, size, self.rules.boosted))

    def _fill_in_rounds(self, source: Pool, size: int, placement: Placement) -> None:
        """Takes ever longer shortlists from `source`, until the page is full or none is left."""
        while self.page.room:
            self.full_sections = self.page.full_sections()
            self._open &= ~self.eligible.articles.section.among(self.full_sections)
            pool = self._open_part(source)
            if not len(pool):
                return
            request = self._shortlist(pool, size)
            self._fill(self._add_round(request, self.scorer(request)), pool, placement)
            size = _grown(size)

    def _fill(self, scored: Round, pool: Pool, placement: Placement) -> None:
        """Offers the page a round's candidates, best first, until it is full."""
        places = self.page.room
        candidates = scored.candidates
        winners = draw_new_articles(self.scorer, self.query, pool, candidates, places)
        in_by_lot = set(winners.tolist()) - set(scored.order[:places].tolist())
        for index in with_winners(scored.order, winners, places):
            if not self.page.room:
                break
            own_placement = Placement.EXPLORATION if index in in_by_lot else placement
            entry = Entry(int(candidates[index]), float(scored.scores[index]), own_placement)
            self.page.offer(entry)
        self._open[candidates] = False


def _grown(size: int) -> int:
    return max(GROWTH * size, MIN_FURTHER_ROUND)


class FromCandidates(ListBuilder):
    """Puts a caller's candidates in order. All are scored, since a live model compares them."""

    def __init__(self, scorer: Scorer, eligible: EligibleArticles, query: Query) -> None:
        assert query.candidates is not None
        super().__init__(scorer, eligible, query, len(query.candidates))
        self.masks = eligible.masks_of_given_lists
        self.shortlist = self._request(query.candidates)

    def arrange(self, scores: Array) -> None:
        scored = self._add_round(self.shortlist, scores)
        articles = scored.candidates.tolist()
        values = scored.scores.tolist()
        pinned = np.isin(scored.candidates, list(self.rules.pins)) if self.rules.pins else None
        left_out = self._left_out(scored.candidates, pinned)
        order = scored.order[~left_out[scored.order]]

        if pinned is not None:
            for index in order[pinned[order]].tolist():
                entry = Entry(articles[index], values[index], Placement.PIN, index)
                self.page.pin(entry, self.rules.pins[entry.article])
            order = order[~pinned[order]]
        for index in order.tolist():
            self.page.offer(Entry(articles[index], values[index], Placement.SCORE, index))

    def _left_out(self, candidates: Array, pinned: Array | None) -> Array:
        left_out = np.zeros(len(candidates), bool)
        left_out[list(self.query.repeats)] = True
        for exclusion, mask in self.masks.items():
            applies = mask[candidates]
            if pinned is not None and exclusion in WAIVED_BY_PINS:
                applies &= ~pinned
            left_out |= applies
        return left_out
