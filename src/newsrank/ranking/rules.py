"""The editors' rules, worked out for each article."""

from collections.abc import Iterable

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, now, to_time
from newsrank.data.rules import Rule
from newsrank.ranking.articles import BLANK, ArticleColumns

USUAL_BOOST = 1.0


class RulesInForce:
    """In one market, as of now. Rules come oldest first, and of two that clash the newer counts."""

    def __init__(self, rules: Iterable[Rule], articles: ArticleColumns, market: str) -> None:
        self._articles = articles
        self.blocked = np.zeros(len(articles), bool)
        self.boosts = np.zeros(len(articles))  # in standard deviations of a list's scores
        self.one_per_story = False
        self._pins: dict[int, int] = {}
        self._caps: dict[int | None, int] = {}  # by section; None is every section
        self._hours: dict[int | None, float] = {}  # likewise

        moment = now()
        for rule in rules:
            in_market = not rule.market or rule.market == market
            expired = rule.expires is not None and to_time(rule.expires) <= moment
            if in_market and not expired:
                self._add(rule)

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
        """Each article's greatest age, or one for all."""
        general = self._hours.get(None, default_hours) * HOUR
        if self._hours.keys() <= {None}:
            return general
        limits = np.full(len(self._articles), general, np.float64)
        for section, hours in self._hours.items():
            if section is not None:
                limits[self._articles.section.codes == section] = hours * HOUR
        return limits

    def _add(self, rule: Rule) -> None:
        section = None if rule.section is None else self._articles.section.code(rule.section)
        match rule:
            case Rule(kind="block"):
                self.blocked[self._targets(rule)] = True
            case Rule(kind="boost"):
                weight = USUAL_BOOST if rule.weight is None else rule.weight
                self.boosts[self._targets(rule)] = weight
            case Rule(kind="pin", position=int(position)):
                for article in self._targets(rule).tolist():
                    self._pins.pop(article, None)  # so that it counts as the newest
                    self._pins[article] = position - 1
            case Rule(kind="cap", limit=int(limit)):
                self._caps[section] = limit
            case Rule(kind="max_age", hours=float(hours)):
                self._hours[section] = hours
            case Rule(kind="one_per_story"):
                self.one_per_story = True

    def _targets(self, rule: Rule) -> Array:
        """The rows of the article or the section that a rule names."""
        articles = self._articles
        if rule.section is not None:
            return np.flatnonzero(articles.section.among([rule.section]))
        row = articles.row_by_id.get(rule.article or "")
        return np.array([] if row is None else [row], np.int64)
