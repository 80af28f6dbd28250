"""The editors' rules that are in force for one market at one moment."""

import zlib
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR
from newsrank.data.rules import Rule
from newsrank.serving.state.articles import UNKNOWN, ArticleIndex
from newsrank.store.answers import Item
from newsrank.store.rules import StoredRule
from newsrank.text.tokens import letter_grams

SAME_STORY = 0.6  # the share of two titles' letter trigrams that they have in common


@lru_cache(20_000)
def _trigrams(title: str) -> int:
    """As the bits of a number."""
    return sum({1 << zlib.crc32(gram.encode()) % 4096 for gram in letter_grams(title[:400])})


def same_story(a: str, b: str) -> bool:
    first, second = _trigrams(a), _trigrams(b)
    return (first & second).bit_count() > SAME_STORY * (first | second).bit_count()


class Rules:
    """Of rules that set the same thing, the newest counts. Arrays have a value per row of the catalog."""

    def __init__(
        self, rows: Sequence[StoredRule], catalog: ArticleIndex, market: str, now: int
    ) -> None:
        self.catalog = catalog
        self.blocked, self.boosts = catalog.columns.deleted > 0, np.zeros(len(catalog))
        self.blocked_ids: set[str] = set()
        self.pins: dict[int, int] = {}  # article: position from 0
        self.caps: dict[str | None, int] = {}
        self.one_per_story = False
        ages: dict[str | None, float] = {}
        for row in rows:
            rule = row.rule
            if rule.market in (None, market) and row.state_at(now) == "active":
                self._add(rule, ages)
        self.age_limit = np.full(
            len(catalog), ages.pop(None, np.nan) * HOUR
        )  # NaN where no rule sets one
        for section, hours in ages.items():
            self.age_limit[self._named(section, None)] = hours * HOUR
        self.boosted = np.flatnonzero(self.boosts > 0)

    def _named(self, section: str | None, article: str | None) -> Array:
        if section is not None:
            code = self.catalog.section_codes.get(section, -1)
            return np.flatnonzero(self.catalog.columns.section == code)
        rows = self.catalog.find([article or ""])
        return rows[rows != UNKNOWN]

    def _add(self, rule: Rule, ages: dict[str | None, float]) -> None:
        match rule.kind:
            case "block":
                self.blocked[self._named(rule.section, rule.article)] = True
                self.blocked_ids.add(rule.article or "")
            case "boost":
                weight = 1 if rule.weight is None else rule.weight
                self.boosts[self._named(rule.section, rule.article)] = weight
            case "pin" if rule.position is not None:
                for row in self._named(None, rule.article).tolist():
                    self.pins = {row: rule.position - 1} | {
                        other: at for other, at in self.pins.items() if other != row
                    }
            case "cap" if rule.limit is not None:
                self.caps[rule.section] = rule.limit
            case "max_age" if rule.hours is not None:
                ages[rule.section] = rule.hours
            case "one_per_story":
                self.one_per_story = True


class Page:
    """Takes articles as far as the caps and the story rule allow. Pinned ones go in first, and are not refused."""

    def __init__(self, rules: Rules, k: int, earlier: Iterable[int]) -> None:
        self.rules, self.catalog, self.k = rules, rules.catalog, k
        self.sections: Counter[str] = Counter()
        self.titles = [self.catalog.title(row) for row in earlier] if rules.one_per_story else []
        self.items: list[Item] = []
        self.pinned: list[tuple[int, Item]] = []

    @property
    def room(self) -> int:
        return self.k - len(self.items) - len(self.pinned)

    def is_full(self, section: str) -> bool:
        """A cap on every section leaves out articles that have none."""
        cap = self.rules.caps.get(section, self.rules.caps.get(None) if section else None)
        return cap is not None and self.sections[section] >= cap

    def refusal(self, row: int) -> str | None:
        if self.rules.caps and self.is_full(self.catalog.category(row)):
            return "Its section has reached its cap on this page."
        for title in self.titles:
            if same_story(title, self.catalog.title(row)):
                return f"Another article of the same story is listed: {title}"
        return None

    def add(self, row: int, item: Item, position: int | None = None) -> None:
        self.sections[self.catalog.category(row)] += 1
        if self.rules.one_per_story:
            self.titles.append(self.catalog.title(row))
        if position is None:
            self.items.append(item)
        else:
            self.pinned.append((position, item))

    def in_order(self) -> list[Item]:
        items, taken = self.items.copy(), -1
        for position, item in sorted(self.pinned, key=lambda pin: pin[0]):
            taken = max(position, taken + 1)
            items.insert(taken, item)
        return items
