"""A list while it is being filled, under the caps, the story rule and the pins."""

from collections import Counter
from enum import Enum, auto
from typing import NamedTuple

from newsrank.core.ragged import Array
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.rules import RulesInForce
from newsrank.ranking.stories import same_story


class Placement(Enum):
    """What gave an article its place."""

    SCORE = auto()
    PIN = auto()
    EXPLORATION = auto()
    RESERVE = auto()  # the eligible articles ran out


class Entry(NamedTuple):
    """One place of a list."""

    article: int
    score: float  # with any boost
    placement: Placement
    candidate: int = -1  # its index in a given list

    @property
    def is_pinned(self) -> bool:
        return self.placement is Placement.PIN


class Refusal(NamedTuple):
    """Why a page turned an article down: for its twin if it has one, else for its section's cap."""

    twin: int | None = None  # a listed article of the same story


class _Pin(NamedTuple):
    place: int
    entry: Entry


class Page:
    """Pins go in first. They count against the caps and the story rule, but are never refused."""

    def __init__(
        self, articles: ArticleColumns, rules: RulesInForce, size: int, earlier: Array
    ) -> None:
        self.room = size
        self.refusals: dict[int, Refusal] = {}
        self._articles = articles
        self._rules = rules
        self._can_refuse = rules.has_caps or rules.one_per_story
        self._entries: list[Entry] = []
        self._pins: list[_Pin] = []
        self._per_section: Counter[int] = Counter()
        self._stories: dict[int, str] = {}  # the title of each article listed, on any page
        if rules.one_per_story:
            self._stories = {article: articles.title(article) for article in earlier.tolist()}

    def pin(self, entry: Entry, place: int) -> None:
        self._pins.append(_Pin(place, entry))
        self._count(entry.article)

    def offer(self, entry: Entry) -> None:
        """Adds the entry at the end, unless a rule refuses it."""
        refusal = self._refusal(entry.article) if self._can_refuse else None
        if refusal is None:
            self._entries.append(entry)
            self._count(entry.article)
        else:
            self.refusals[entry.article] = refusal

    def full_sections(self) -> list[str]:
        if not self._rules.has_caps:
            return []
        sections = self._articles.section.code_by_name
        return [name for name, code in sections.items() if self._is_full(code)]

    def in_order(self) -> list[Entry]:
        """Of two pins on one place, the one that came first has it, and the other the next."""
        entries = self._entries.copy()
        first_free = 0
        for pin in sorted(self._pins, key=lambda pin: pin.place):
            place = max(pin.place, first_free)
            entries.insert(place, pin.entry)
            first_free = place + 1
        return entries

    def _refusal(self, article: int) -> Refusal | None:
        if self._is_full(self._section_of(article)):
            return Refusal()
        if self._rules.one_per_story:
            title = self._articles.title(article)
            for listed, listed_title in self._stories.items():
                if same_story(title, listed_title):
                    return Refusal(twin=listed)
        return None

    def _is_full(self, section: int) -> bool:
        cap = self._rules.cap(section)
        return cap is not None and self._per_section[section] >= cap

    def _section_of(self, article: int) -> int:
        return int(self._articles.section.codes[article])

    def _count(self, article: int) -> None:
        self.room -= 1
        if self._rules.has_caps:
            self._per_section[self._section_of(article)] += 1
        if self._rules.one_per_story:
            self._stories[article] = self._articles.title(article)
