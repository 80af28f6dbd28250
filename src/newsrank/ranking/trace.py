"""What became of each article on its way to one list."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.ranking.eligibility import WAIVED_BY_PINS, Exclusion, Masks
from newsrank.ranking.page import Entry, Placement, Refusal
from newsrank.ranking.rules import RulesInForce


class Stage(Enum):
    """Where an article left the pipeline."""

    ELIGIBILITY = auto()
    SHORTLIST = auto()
    ARRANGEMENT = auto()
    LISTED = auto()  # it never left


@dataclass(frozen=True)
class Round:
    """Candidates that were scored together. A list takes more rounds if the rules refuse many."""

    request: Requests
    model_scores: Array
    scores: Array  # with the boosts
    order: Array  # indices of the candidates, best first

    @property
    def candidates(self) -> Array:
        return self.request.candidates.values


@dataclass(frozen=True)
class Standing:
    """Where a scored article stood among the candidates of its round. Ranks are from 1."""

    rank: int
    rank_without_boosts: int
    among: int


@dataclass(frozen=True)
class Fate:
    stage: Stage
    exclusion: Exclusion | None = None  # the mask that left it out
    refusal: Refusal | None = None  # else, at the arrangement, the list was simply full
    standing: Standing | None = None
    boost: float = 0
    pinned_to: int | None = None  # a place from 1, counted over pages
    place: int | None = None  # on this page, from 1
    placement: Placement | None = None


@dataclass(frozen=True)
class Trace:
    masks: Masks
    rules: RulesInForce
    rounds: list[Round]
    refusals: Mapping[int, Refusal]
    capped: Array  # marks what later rounds passed over, since its section was full
    entries: list[Entry]

    def fate_of(self, article: int) -> Fate:
        pin = self.rules.pins.get(article)
        fate = Fate(
            Stage.ARRANGEMENT,
            standing=self._standing(article),
            boost=float(self.rules.boosts[article]),
            pinned_to=None if pin is None else pin + 1,
        )
        for place, entry in enumerate(self.entries, 1):
            if entry.article == article:
                return replace(fate, stage=Stage.LISTED, place=place, placement=entry.placement)
        if article in self.refusals:
            return replace(fate, refusal=self.refusals[article])

        exclusion = self._exclusion(article, pinned=pin is not None)
        if exclusion is not None:
            return replace(fate, stage=Stage.ELIGIBILITY, exclusion=exclusion)
        if fate.standing is not None or pin is not None:
            return fate
        if self.capped[article]:
            return replace(fate, refusal=Refusal())
        return replace(fate, stage=Stage.SHORTLIST)

    def _exclusion(self, article: int, pinned: bool) -> Exclusion | None:
        for exclusion in Exclusion:
            waived = pinned and exclusion in WAIVED_BY_PINS
            if not waived and exclusion in self.masks and self.masks[exclusion][article]:
                return exclusion
        return None

    def _standing(self, article: int) -> Standing | None:
        for scored in self.rounds:
            places = np.flatnonzero(scored.candidates[scored.order] == article)
            if not len(places):
                continue
            place = int(places[0])
            # A stable sort, so that ties stay as the lots settled them.
            unboosted = np.argsort(-scored.model_scores[scored.order], kind="stable")
            unboosted_place = unboosted.tolist().index(place)
            return Standing(place + 1, unboosted_place + 1, among=len(scored.order))
        return None
