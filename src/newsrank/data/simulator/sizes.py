"""How large a simulated log is, and which days its splits cover."""

from dataclasses import dataclass
from typing import NamedTuple

MIN_READERS = 10
MIN_ARTICLES = 200
MIN_IMPRESSIONS = 20


class Days(NamedTuple):
    """Counted from the start of the log."""

    start: int
    stop: int


DAYS_BY_SPLIT = {"train": Days(0, 6), "dev": Days(6, 7), "test": Days(7, 14)}  # as in MIND


@dataclass(frozen=True)
class Size:
    readers: int
    articles: int
    impressions: dict[str, int]  # by split

    @property
    def days(self) -> int:
        return max(DAYS_BY_SPLIT[split].stop for split in self.impressions)

    def scaled(self, factor: float) -> "Size":
        impressions = {}
        for split, count in self.impressions.items():
            impressions[split] = max(int(count * factor), MIN_IMPRESSIONS)
        return Size(
            readers=max(int(self.readers * factor), MIN_READERS),
            articles=max(int(self.articles * factor), MIN_ARTICLES),
            impressions=impressions,
        )


SIZES = {
    "demo": Size(readers=1_000, articles=2_000, impressions={"train": 3_000, "dev": 1_000}),
    "mind-small": Size(
        readers=94_000, articles=65_000, impressions={"train": 157_000, "dev": 73_000}
    ),
    "mind-large": Size(
        readers=1_000_000,
        articles=161_000,
        impressions={"train": 2_232_000, "dev": 376_000, "test": 2_371_000},
    ),
}
