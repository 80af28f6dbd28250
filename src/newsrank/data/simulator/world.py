"""Readers with interests, and stories that rise and fade."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.core.time import DAY, HOUR, SECOND, to_time
from newsrank.data.articles import as_articles
from newsrank.data.simulator.headlines import TOPICS, headline, subject

START = to_time(datetime(2024, 3, 4))
DAYS = {"train": (0, 6), "dev": (6, 7), "test": (7, 14)}  # as in MIND
HISTORY_DAYS = 14
ARTICLES_PER_STORY = 3
MEAN_CANDIDATES, MEAN_HISTORY, EXTRA_CLICKS = 37, 32, 0.5


@dataclass(frozen=True)
class Size:
    readers: int
    articles: int
    impressions: dict[str, int]

    def scaled(self, factor: float) -> "Size":
        impressions = {
            name: max(int(count * factor), 20) for name, count in self.impressions.items()
        }
        return Size(
            max(int(self.readers * factor), 10), max(int(self.articles * factor), 200), impressions
        )


SIZES = {
    "demo": Size(1_000, 2_000, {"train": 3_000, "dev": 1_000}),
    "mind-small": Size(94_000, 65_000, {"train": 157_000, "dev": 73_000}),
    "mind-large": Size(1_000_000, 161_000, {"train": 2_232_000, "dev": 376_000, "test": 2_371_000}),
}


def _lengths(count: int, mean: float, rng: np.random.Generator) -> Array:
    return np.round(rng.lognormal(np.log(mean) - 0.32, 0.8, count)).astype(np.int64)


class World:
    """Articles are in order of publication, from `HISTORY_DAYS` before `start` to `days` after it."""

    def __init__(
        self, readers: int, articles: int, days: float, seed: int = 0, start: int = START
    ) -> None:
        rng = self.rng = np.random.default_rng(seed)
        self.start = start
        self.interests = rng.dirichlet(np.full(len(TOPICS), 0.25), readers).astype(np.float32)
        self.activity = np.cumsum(rng.lognormal(0, 1, readers))

        stories = articles // ARTICLES_PER_STORY
        topics = rng.integers(len(TOPICS), size=stories)
        subjects = [subject(topic, rng) for topic in topics]
        story = rng.integers(stories, size=articles)
        breaks = start + rng.uniform(-HISTORY_DAYS, days, stories) * DAY
        published = (
            (breaks[story] + rng.exponential(6 * HOUR, articles)) // SECOND * SECOND
        ).astype(np.int64)
        story, self.published = story[np.argsort(published)], np.sort(published)
        self.topic = topics[story]
        self.appeal = rng.normal(0, 0.7, stories)[story] + rng.normal(0, 0.4, articles)
        names = np.array(list(TOPICS))[self.topic]
        table = {
            "id": [f"N{number}" for number in rng.permutation(articles) + 1],
            "title": [headline(topics[at], subjects[at], rng) for at in story],
            "abstract": [f"Earlier: {headline(topics[at], subjects[at], rng)}." for at in story],
            "category": names[:, 0],
            "subcategory": names[:, 1],
            "entities": [[subjects[at]] for at in story],
            "published": self.published,
        }
        self.articles = as_articles(pl.DataFrame(table))

    def visitors(self, count: int) -> Array:
        return np.searchsorted(self.activity, self.rng.uniform(0, self.activity[-1], count))

    def liking(self, readers: Array, articles: Array, times: Array) -> Array:
        """The log-odds of a click, but for a constant."""
        hours = np.maximum(times - self.published[articles], 0) / HOUR
        heat = np.log1p(hours) * 0.6 - np.sqrt(hours) * 0.45  # peaks after a few hours
        return (
            np.log(self.interests[readers, self.topic[articles]] + 0.03)
            + self.appeal[articles]
            + heat
        )

    def _recent(self, times: Array, lengths: Array, days: float) -> Ragged:
        """About `lengths` distinct articles for each time, the newer the likelier."""
        rows = np.repeat(np.arange(len(times)), lengths)
        newest = np.maximum(np.searchsorted(self.published, times), 2)
        reach = np.minimum(
            np.maximum(newest - np.searchsorted(self.published, times - days * DAY), 2 * lengths),
            newest,
        )
        articles = (
            newest[rows] - 1 - (reach[rows] * self.rng.random(len(rows)) ** 1.3).astype(np.int64)
        )
        keys = np.sort(rows << 32 | articles)
        keys = keys[np.diff(keys, prepend=-1) > 0]
        return Ragged(
            (keys & 0xFFFFFFFF).astype(np.int32),
            offsets_of(np.bincount(keys >> 32, minlength=len(times))),
        )

    def _choose(self, readers: Array, times: Array, offered: Ragged, counts: Array) -> Array:
        rows = offered.rows
        utility = self.liking(readers[rows], offered.values, times[rows]) + self.rng.gumbel(
            size=len(rows)
        )
        chosen = np.empty(len(rows), bool)
        chosen[np.argsort(rows * 100.0 - utility)] = offered.positions < counts[rows]
        return chosen

    def impressions(self, readers: Array, times: Array) -> tuple[Ragged, Array]:
        """What each visitor is shown, in random order, and what they click."""
        shown = self._recent(
            times, np.clip(_lengths(len(times), MEAN_CANDIDATES, self.rng), 4, 300), days=2
        )
        shown = shown.with_values(
            shown.values[np.argsort(shown.rows + self.rng.random(len(shown.values)))]
        )
        clicks = np.clip(
            1 + self.rng.poisson(EXTRA_CLICKS, len(times)), 1, np.maximum(shown.lengths - 1, 1)
        )
        return shown, self._choose(readers, times, shown, clicks)

    def histories(self, readers: Array) -> Ragged:
        """What each reader read before the log starts, oldest first."""
        lengths = np.minimum(_lengths(len(readers), MEAN_HISTORY, self.rng), 400) * (
            self.rng.random(len(readers)) > 0.02
        )
        offered = self._recent(np.full(len(readers), self.start), 4 * lengths, HISTORY_DAYS)
        ageless = np.zeros(len(readers), np.int64)
        return offered.where(
            self._choose(readers, ageless, offered, np.minimum(lengths, offered.lengths // 3))
        )
