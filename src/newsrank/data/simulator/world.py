"""Readers with interests, and stories that rise and fade.

All chance comes from one generator, so the order of the draws is part of what a seed means.
"""

from datetime import datetime
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.core.time import DAY, HOUR, SECOND, to_time
from newsrank.data.articles import as_articles
from newsrank.data.simulator.headlines import TOPICS, Topic, invent_headline, invent_subject

START = to_time(datetime(2024, 3, 4))

# Readers
INTEREST_CONCENTRATION = 0.25  # of a Dirichlet distribution; below 1, a reader has few interests
BASE_INTEREST = 0.03  # which every reader has in every topic

# Articles
ARTICLES_PER_STORY = 3
MEAN_DELAY = 6 * HOUR  # from when a story breaks to an article on it
STORY_APPEAL_SPREAD = 0.7  # standard deviations, in log-odds
ARTICLE_APPEAL_SPREAD = 0.4
HEAT_RISE = 0.6
HEAT_DECAY = 0.45
RECENCY_BIAS = 1.3  # above 1, newer articles are offered more often

# Impressions. The means are MIND's.
MEAN_CANDIDATES = 37
MIN_CANDIDATES = 4
MAX_CANDIDATES = 300
CANDIDATE_DAYS = 2
MEAN_EXTRA_CLICKS = 0.5  # after the first

# Histories
MEAN_HISTORY = 32
MAX_HISTORY = 400
HISTORY_DAYS = 14
SHARE_WITHOUT_HISTORY = 0.02
OFFERS_PER_READ = 4
MIN_OFFERS_PER_READ = 3  # after repeated offers are dropped

# Lengths are log-normal.
_LENGTH_SIGMA = 0.8
_LENGTH_MEAN_CORRECTION = 0.32  # half of sigma squared

_LIST_SPACING = 100.0  # wider than any list's utilities, so that one sort orders all the lists
_LOW_32_BITS = 0xFFFFFFFF


class _Story(NamedTuple):
    topic: Topic
    subject: str


class World:
    """A site with these many readers and articles.

    Articles are in order of publication, from `HISTORY_DAYS` before `start` to `days` after it.
    """

    def __init__(
        self, readers: int, articles: int, days: float, seed: int = 0, start: int = START
    ) -> None:
        rng = np.random.default_rng(seed)
        self.rng = rng
        self.start = start

        concentration = np.full(len(TOPICS), INTEREST_CONCENTRATION)
        self.interests = rng.dirichlet(concentration, readers).astype(np.float32)
        self._cumulative_activity = np.cumsum(rng.lognormal(0, 1, readers))

        story_count = articles // ARTICLES_PER_STORY
        story_topics = rng.integers(len(TOPICS), size=story_count)
        stories = [_Story(TOPICS[at], invent_subject(TOPICS[at], rng)) for at in story_topics]

        story_of_article = rng.integers(story_count, size=articles)
        breaks_at = start + rng.uniform(-HISTORY_DAYS, days, story_count) * DAY
        published = breaks_at[story_of_article] + rng.exponential(MEAN_DELAY, articles)
        published = (published // SECOND * SECOND).astype(np.int64)
        by_time = np.argsort(published)
        story_of_article = story_of_article[by_time]
        self.published = published[by_time]
        self.topic = story_topics[story_of_article]

        story_appeal = rng.normal(0, STORY_APPEAL_SPREAD, story_count)
        own_appeal = rng.normal(0, ARTICLE_APPEAL_SPREAD, articles)
        self.appeal = story_appeal[story_of_article] + own_appeal
        self.articles = self._write_articles([stories[at] for at in story_of_article])

    def _write_articles(self, stories: list[_Story]) -> pl.DataFrame:
        """An article on each of `stories`. Their ids tell nothing of their age."""
        numbers = self.rng.permutation(len(stories)) + 1
        titles = [invent_headline(topic, subject, self.rng) for topic, subject in stories]
        earlier_titles = [invent_headline(topic, subject, self.rng) for topic, subject in stories]
        table = {
            "id": [f"N{number}" for number in numbers],
            "title": titles,
            "abstract": [f"Earlier: {title}." for title in earlier_titles],
            "category": [story.topic.category for story in stories],
            "subcategory": [story.topic.subcategory for story in stories],
            "entities": [[story.subject] for story in stories],
            "published": self.published,
        }
        return as_articles(pl.DataFrame(table))

    def visitors(self, count: int) -> Array:
        """The readers who make `count` visits. Some come far more often than others."""
        draws = self.rng.uniform(0, self._cumulative_activity[-1], count)
        return np.searchsorted(self._cumulative_activity, draws)

    def liking(self, readers: Array, articles: Array, times: Array) -> Array:
        """The log-odds of a click, but for a constant."""
        hours = np.maximum(times - self.published[articles], 0) / HOUR
        heat = np.log1p(hours) * HEAT_RISE - np.sqrt(hours) * HEAT_DECAY  # peaks in a few hours
        log_interest = np.log(self.interests[readers, self.topic[articles]] + BASE_INTEREST)
        return log_interest + self.appeal[articles] + heat

    def impressions(self, readers: Array, times: Array) -> tuple[Ragged, Array]:
        """What each visitor is shown, in random order, and which of it they click."""
        lengths = self._draw_lengths(len(times), MEAN_CANDIDATES)
        lengths = np.clip(lengths, MIN_CANDIDATES, MAX_CANDIDATES)
        shown = self._shuffled(self._offer_recent(times, lengths, CANDIDATE_DAYS))

        click_counts = 1 + self.rng.poisson(MEAN_EXTRA_CLICKS, len(times))
        all_but_one = np.maximum(shown.lengths - 1, 1)
        click_counts = np.minimum(click_counts, all_but_one)
        return shown, self._choose(readers, times, shown, click_counts)

    def histories(self, readers: Array) -> Ragged:
        """What each reader read before the log starts, oldest first."""
        lengths = np.minimum(self._draw_lengths(len(readers), MEAN_HISTORY), MAX_HISTORY)
        has_history = self.rng.random(len(readers)) > SHARE_WITHOUT_HISTORY
        lengths[~has_history] = 0

        at_start = np.full(len(readers), self.start)
        offered = self._offer_recent(at_start, OFFERS_PER_READ * lengths, HISTORY_DAYS)
        read_counts = np.minimum(lengths, offered.lengths // MIN_OFFERS_PER_READ)
        before_any_article = np.zeros(len(readers), np.int64)  # so that age plays no part
        return offered.where(self._choose(readers, before_any_article, offered, read_counts))

    def _draw_lengths(self, count: int, mean: float) -> Array:
        lengths = self.rng.lognormal(np.log(mean) - _LENGTH_MEAN_CORRECTION, _LENGTH_SIGMA, count)
        return np.round(lengths).astype(np.int64)

    def _offer_recent(self, times: Array, lengths: Array, days: float) -> Ragged:
        """About `lengths` distinct articles for each time, the newer the likelier."""
        published_by_then = np.maximum(np.searchsorted(self.published, times), 2)
        recent = published_by_then - np.searchsorted(self.published, times - days * DAY)
        # On a quiet site, reach further back than `days`, to have enough to choose from.
        reach = np.minimum(np.maximum(recent, 2 * lengths), published_by_then)
        newest = published_by_then - 1

        rows = np.repeat(np.arange(len(times)), lengths)
        articles = newest[rows] - self._draw_steps_back(reach[rows])
        return _distinct_by_row(rows, articles, len(times))

    def _draw_steps_back(self, reach: Array) -> Array:
        share_of_reach = self.rng.random(len(reach)) ** RECENCY_BIAS
        return (reach * share_of_reach).astype(np.int64)

    def _shuffled(self, lists: Ragged) -> Ragged:
        order = np.argsort(lists.rows + self.rng.random(len(lists.values)))
        return lists.with_values(lists.values[order])

    def _choose(self, readers: Array, times: Array, offered: Ragged, counts: Array) -> Array:
        """Marks `counts` articles in each list, as drawn by the softmax of the reader's liking."""
        rows = offered.rows
        utility = self.liking(readers[rows], offered.values, times[rows])
        utility += self.rng.gumbel(size=len(rows))
        best_first = np.argsort(rows * _LIST_SPACING - utility)
        chosen = np.empty(len(rows), bool)
        chosen[best_first] = offered.positions < counts[rows]
        return chosen


def _distinct_by_row(rows: Array, articles: Array, row_count: int) -> Ragged:
    """The articles of each row, in order and without repeats."""
    pairs = np.sort((rows << 32) | articles)
    pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    lengths = np.bincount(pairs >> 32, minlength=row_count)
    return Ragged((pairs & _LOW_32_BITS).astype(np.int32), offsets_of(lengths))
