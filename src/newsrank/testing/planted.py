"""A small simulated log with one pattern planted in it."""

from functools import cache

import numpy as np
import polars as pl

from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY, MINUTE
from newsrank.data.articles import as_articles
from newsrank.data.assemble import DatasetBuilder, ParsedSplit
from newsrank.data.dataset import Dataset
from newsrank.data.events import Events

TOPICS = (
    "football goal striker league",
    "election senate voters ballot",
    "recipe dinner baking sauce",
    "storm rain forecast flood",
    "stocks bank market shares",
    "movie actor cinema director",
)
START = 19_800 * DAY  # the time of the first impression

_FILLER_WORDS = ("today", "new", "big", "after", "says", "local", "report", "week")
_TOPIC_WORDS_PER_TITLE = 3
_MAX_FILLER_WORDS = 2
_CANDIDATES = 5  # in an impression, each on another topic
_MAX_HISTORY = 5


@cache
def planted_log(impressions: int = 400, articles: int = 240) -> Dataset:
    """A simulated log in which readers click the titles that share words with their history.

    Nothing else tells what is clicked. `dev` has other readers and other candidates than `train`.

    Args:
        impressions: How many `train` has. `dev` has a quarter as many.
        articles: How many each of the two splits draws its candidates from.

    Returns:
        The same dataset for the same arguments. Its articles' ids are "A0", "A1" and so on.

    Example:
        >>> model = newsrank.train(planted_log(), "my-model")
        >>> model.evaluate(planted_log())["auc"] > 0.8
        True
    """
    rng = np.random.default_rng(0)
    builder = DatasetBuilder(_articles(rng, 2 * articles))
    logs = {}
    sizes = {"train": impressions, "dev": impressions // 4}
    for day, (name, size) in enumerate(sizes.items()):
        readers = builder.users.add(pl.Series([f"{name}{number}" for number in range(size)]))
        logs[name] = _day_of_impressions(rng, day, readers, articles)
    clicks = Events.merge(*(log.clicks() for log in logs.values()))
    return builder.dataset(logs, clicks, markets={"": "en"}, source="planted")


def _articles(rng: np.random.Generator, count: int) -> pl.DataFrame:
    """They take the topics in turn."""
    words_by_article = []
    for row in range(count):
        topic = TOPICS[row % len(TOPICS)]
        topic_words = rng.choice(topic.split(), _TOPIC_WORDS_PER_TITLE, replace=False)
        filler_words = rng.choice(_FILLER_WORDS, rng.integers(_MAX_FILLER_WORDS + 1))
        words_by_article.append([*topic_words, *filler_words])
    columns = {
        "id": [f"A{row}" for row in range(count)],
        "title": [" ".join(rng.permutation(words)) for words in words_by_article],
        "category": ["news"] * count,
    }
    return as_articles(pl.DataFrame(columns))


def _day_of_impressions(
    rng: np.random.Generator, day: int, readers: Array, articles: int
) -> ParsedSplit:
    """One impression per reader. Candidates are of that day; histories are of the first."""
    size = len(readers)
    # [impressions, candidates]; until they are shuffled, the first is the reader's own topic
    topics = np.array([rng.permutation(len(TOPICS))[:_CANDIDATES] for _ in range(size)])
    candidates = day * articles + _draw_articles(rng, topics, articles)

    histories = []
    for own_topic in topics[:, 0]:
        length = rng.integers(1, _MAX_HISTORY + 1)
        histories.append(_draw_articles(rng, np.full(length, own_topic), articles))

    in_order = np.tile(np.arange(_CANDIDATES), (size, 1))
    shuffled = rng.permuted(in_order, axis=1)
    return ParsedSplit(
        id=np.arange(size),
        user=readers,
        time=START + day * DAY + np.arange(size) * MINUTE,
        candidates=Ragged.of(list(np.take_along_axis(candidates, shuffled, axis=1))),
        labels=(shuffled == 0).astype(np.int8).ravel(),
        history=np.arange(size),
        histories=Ragged.of(histories),
    )


def _draw_articles(rng: np.random.Generator, topics: Array, articles: int) -> Array:
    """For each of `topics`, the row of an article on it, from the first `articles`."""
    turns = rng.integers(articles // len(TOPICS), size=topics.shape)
    return turns * len(TOPICS) + topics
