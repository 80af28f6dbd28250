"""Who may be shown. Each reason to leave an article out is a named mask over all articles.

The masks come in three kinds, by how long they hold, so that each is worked out no more often than
it must be: those of a market (`Restrictions`), of a moment (`EligibleArticles`) and of one query.
"""

from collections.abc import Iterable
from enum import IntEnum, auto
from functools import cached_property, reduce

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import NEVER
from newsrank.data.rules import Rule
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.pool import Pool
from newsrank.ranking.query import Query
from newsrank.ranking.rules import RulesInForce
from newsrank.ranking.shortlist import narrowed
from newsrank.signals.state import Signals

MAX_AGE = 72.0  # hours


class Exclusion(IntEnum):
    """Where several apply, the trace gives the first."""

    UNKNOWN = auto()
    DELETED = auto()
    BLOCKED = auto()
    EMBARGOED = auto()
    EXPIRED = auto()
    ENCODING = auto()
    OTHER_MARKET = auto()
    READ = auto()
    FILTERED = auto()
    ON_EARLIER_PAGE = auto()
    UNDATED = auto()  # not yet published or seen
    TOO_OLD = auto()


Masks = dict[Exclusion, Array]
WAIVED_BY_PINS = frozenset({Exclusion.UNDATED, Exclusion.TOO_OLD})


def any_of(masks: Iterable[Array]) -> Array:
    return reduce(np.logical_or, masks)


class Restrictions:
    """What keeps articles out of one market's lists, until the articles or the rules change."""

    def __init__(
        self,
        articles: ArticleColumns,
        market: str,
        rules: Iterable[Rule] = (),
        max_age: float = MAX_AGE,
    ) -> None:
        self.articles = articles
        self.rules = RulesInForce(rules, articles, market)
        self._has_expiry = articles.expires != NEVER
        self.age_limits = self.age_limits_with(default_hours=max_age)
        self.masks: Masks = {
            Exclusion.UNKNOWN: articles.unknown,
            Exclusion.DELETED: articles.deleted,
            Exclusion.BLOCKED: self.rules.blocked,
            Exclusion.ENCODING: articles.encoding,
        }
        if market:
            self.masks[Exclusion.OTHER_MARKET] = ~articles.market.among([market, ""])
        self.barred = any_of(self.masks.values())

    def age_limits_with(self, default_hours: float) -> Array | float:
        """An article's own `expires` takes the place of any age limit, an editor's too."""
        limits = self.rules.age_limits(default_hours)
        if not self._has_expiry.any():
            return limits
        return np.where(self._has_expiry, np.inf, limits)


class EligibleArticles:
    """What any reader of a market may be shown at one moment.

    Args:
        restrictions: The market's.
        signals: The counters that shortlists and models read.
        time: The moment.
        births: When each article appeared, as `Signals.births` gives it.
        reserve: Articles outside the age limit that may fill a list once the others run out.
    """

    def __init__(
        self,
        restrictions: Restrictions,
        signals: Signals,
        time: int,
        births: Array,
        reserve: Pool | None = None,
    ) -> None:
        self.restrictions = restrictions
        self.articles = restrictions.articles
        self.rules = restrictions.rules
        self.signals = signals
        self.time = time
        self.births = _resized(births, len(self.articles))
        self._reserve = reserve
        self.masks: Masks = restrictions.masks | {
            Exclusion.EMBARGOED: self.articles.embargo > time,
            Exclusion.EXPIRED: self.articles.expires <= time,
            Exclusion.UNDATED: self.births > time,
            Exclusion.TOO_OLD: self._older_than(restrictions.age_limits),
        }
        out_of_term = self.masks[Exclusion.EMBARGOED] | self.masks[Exclusion.EXPIRED]
        self.pinnable = ~(restrictions.barred | out_of_term)

    @staticmethod
    def at(
        restrictions: Restrictions, signals: Signals, time: int, reserve: Pool | None = None
    ) -> "EligibleArticles":
        """Moves the signals on to `time`, and takes the articles' ages from them."""
        signals.advance(time)
        return EligibleArticles(restrictions, signals, time, signals.births(time), reserve)

    @cached_property
    def pool(self) -> Pool:
        """The articles that no mask leaves out."""
        out_of_date = any_of(self.masks[exclusion] for exclusion in WAIVED_BY_PINS)
        return Pool.of(self.signals, np.flatnonzero(self.pinnable & ~out_of_date), self.births)

    @cached_property
    def narrowed_pool(self) -> Pool:
        """The part of the pool that a shortlist is sought in."""
        return narrowed(self.pool, self.articles.hashes)

    @cached_property
    def reserve(self) -> Pool | None:
        if self._reserve is None:
            return None
        allowed = self.pinnable & ~self._past_editors_limit
        return self._reserve.take(allowed[self._reserve.rows]).without(self.pool.rows)

    @cached_property
    def masks_of_given_lists(self) -> Masks:
        """A caller's own candidates may be read, old or unknown; only editors keep them out."""
        kept = (Exclusion.DELETED, Exclusion.BLOCKED, Exclusion.EMBARGOED, Exclusion.EXPIRED)
        masks = {exclusion: self.masks[exclusion] for exclusion in kept}
        return masks | {Exclusion.TOO_OLD: self._past_editors_limit}

    @cached_property
    def _past_editors_limit(self) -> Array:
        return self._older_than(self.restrictions.age_limits_with(default_hours=np.inf))

    def _older_than(self, limits: Array | float) -> Array:
        return self.births < self.time - limits


def masks_of_query(query: Query, articles: ArticleColumns) -> Masks:
    filtered = articles.mask(query.excluded)
    if query.sections:
        filtered |= ~articles.section.among(query.sections)
    return {
        Exclusion.READ: articles.mask(query.read),
        Exclusion.FILTERED: filtered,
        Exclusion.ON_EARLIER_PAGE: articles.mask(query.earlier),
    }


def _resized(births: Array, count: int) -> Array:
    """The signals keep spare rows, and have none for articles that nothing has happened to."""
    if len(births) >= count:
        return births[:count]
    return np.pad(births, (0, count - len(births)), constant_values=NEVER)
