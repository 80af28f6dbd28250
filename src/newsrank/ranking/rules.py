"""The editors' rules, worked out for each article."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, now, to_time
from newsrank.data.rules import Rule
from newsrank.ranking.articles import BLANK, ArticleColumns

USUAL_BOOST = 1.0
_FOLLOW_THEIR_ARTICLES = ("block", "max_age")


class _AgeLimit(NamedTuple):
    hours: float
    articles: Array | None  # marks those that it binds; None is all
    for_section: bool


class RulesInForce:
    """For one market's lists, as of now. Rules come oldest first, and in a clash the newer wins.

    A market's blocks and age limits follow its articles into any list, also one of no market.
    """

    def __init__(self, rules: Iterable[Rule], articles: ArticleColumns, market: str) -> None:
        self._articles = articles
        self.blocked = np.zeros(len(articles), bool)
        self.boosts = np.zeros(len(articles))  # in standard deviations of a list's scores
        self.one_per_story = False
        self._pins: dict[int, int] = {}
        self._caps: dict[int | None, int] = {}  # by section; None is every section
        self._age_limits: dict[tuple[str | None, str | None], _AgeLimit] = {}

        moment = now()
        for rule in rules:
            if rule.expires is not None and to_time(rule.expires) <= moment:
                continue
            if not rule.market or rule.market == market:
                self._add(rule)
            elif rule.kind in _FOLLOW_THEIR_ARTICLES:
                self._add(rule, only_in=rule.market)

        self.pins = dict(reversed(self._pins.items()))  # article: place from 0, the newest first
        self.boosted = np.flatnonzero(self.boosts > 0)

    @property
    def has_caps(self) -> bool:
        return bool(self._caps)

    def cap(self, section: int) -> int | None:
        """The most articles of a section on one page. A general cap spares those with none."""
        general = None if section == BLANK else self._caps.get(None)
        return self._caps.get(section, general)

    def age_limits(self, default_hours: float) -> Array | float:
        """Each article's greatest age, or one for all. A section's limit beats a general one."""
        hours: Array | float = default_hours
        for limit in sorted(self._age_limits.values(), key=lambda limit: limit.for_section):
            if limit.articles is None:
                hours = limit.hours
            else:
                hours = np.where(limit.articles, limit.hours, hours)
        return hours * HOUR

    def _add(self, rule: Rule, only_in: str | None = None) -> None:
        """With `only_in`, the rule binds only the articles of that market."""
        match rule:
            case Rule(kind="block"):
                self.blocked[self._targets(rule, only_in)] = True
            case Rule(kind="boost"):
                weight = USUAL_BOOST if rule.weight is None else rule.weight
                self.boosts[self._targets(rule)] = weight
            case Rule(kind="pin", position=int(position)):
                for article in self._targets(rule).tolist():
                    self._pins.pop(article, None)  # so that it counts as the newest
                    self._pins[article] = position - 1
            case Rule(kind="cap", section=None, limit=int(limit)):
                self._caps[None] = limit
            case Rule(kind="cap", section=str(section), limit=int(limit)):
                self._caps[self._articles.section.code(section)] = limit
            case Rule(kind="max_age", hours=float(hours)):
                self._add_age_limit(rule, hours, only_in)
            case Rule(kind="one_per_story"):
                self.one_per_story = True

    def _add_age_limit(self, rule: Rule, hours: float, only_in: str | None) -> None:
        for_section = rule.section is not None
        bound = None
        if for_section or only_in is not None:
            bound = self._articles.mask(self._targets(rule, only_in))
        scope = (rule.section, only_in)
        self._age_limits.pop(scope, None)  # so that it counts as the newest
        self._age_limits[scope] = _AgeLimit(hours, bound, for_section)

    def _targets(self, rule: Rule, only_in: str | None = None) -> Array:
        """The rows of the article or the section that a rule names, or else of all articles."""
        articles = self._articles
        if rule.article is not None:
            row = articles.row_by_id.get(rule.article)
            rows = np.array([] if row is None else [row], np.int64)
        elif rule.section is not None:
            rows = np.flatnonzero(articles.section.codes == articles.section.code(rule.section))
        else:
            rows = np.arange(len(articles))
        if only_in is None:
            return rows
        # Nothing says that an article which was never described is not that market's.
        in_market = articles.market.codes[rows] == articles.market.code(only_in)
        was_named = rule.article is not None
        return rows[in_market | (articles.unknown[rows] & was_named)]
