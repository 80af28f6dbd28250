"""A dataset in figures."""

from typing import NamedTuple, NotRequired, TypedDict, cast

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, DAY, to_datetime
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, CLICK
from newsrank.data.formats.tables.report import Finding
from newsrank.data.periods import main_period, period_of
from newsrank.data.rereads import count_rereads

ROBOT_READS_A_DAY = 300
ROBOT_EXAMPLES = 5


class SplitFigures(TypedDict):
    """An empty split has only `impressions`."""

    impressions: int
    candidates: NotRequired[int]
    clicks: NotRequired[int | None]
    """None if the labels are hidden."""
    clicks_in_history: NotRequired[int | None]
    """How many of them are on an article that the reader's history held already."""
    clicks_only: NotRequired[bool]
    """Whether the log lacks the articles that were shown and not clicked."""
    start: NotRequired[str]
    end: NotRequired[str]
    cold_readers: NotRequired[float]
    """The share of impressions whose reader the log doesn't have before the split starts."""
    cold_articles: NotRequired[float]
    """The same share of the candidates."""


class DatasetFigures(TypedDict):
    articles: int
    missing_articles: int
    """Those that the log names, and that have no row. They don't count among `articles`."""
    users: int
    clicks: int
    clicks_in_history: int
    """The sum over the splits."""
    start: str
    """The time of the first impression that is no stray, in ISO 8601."""
    end: str
    """The time of the last one."""
    sparsity: float
    """The share of all pairs of a reader and an article that have no read."""
    suspected_robots: Finding
    """Readers with more than `ROBOT_READS_A_DAY` reads on some day."""
    markets: dict[str, str]
    splits: dict[str, SplitFigures]

    # The import's report, where it made one.
    log: NotRequired[str]
    timezone: NotRequired[str]
    columns: NotRequired[dict[str, dict[str, str]]]
    rows_read: NotRequired[dict[str, int]]
    dropped: NotRequired[dict[str, Finding]]
    noted: NotRequired[dict[str, Finding]]
    store: NotRequired[str]


class Seen(NamedTuple):
    """A boolean for each reader and each article. ANONYMOUS picks a False from `readers`."""

    readers: Array
    articles: Array


def info(data: Dataset) -> DatasetFigures:
    """Describes a dataset in figures, as `newsrank info --json` does.

    Args:
        data: The dataset, as `load`, `load_tables` or `load_store` returns it.

    Returns:
        A dict that can be written as JSON. It has the counts `articles`, `missing_articles`,
        `users`, `clicks` and `clicks_in_history`; `start` and `end`; `sparsity`;
        `suspected_robots`; `markets`; and in `splits`, each one's size and its shares of cold
        readers and articles. For a publisher's tables it also says which rows were `dropped` or
        `noted`, and why. `DatasetFigures` has every key. If most of a split's clicks are already
        in their history, a warning is logged.

    Example:
        >>> newsrank.simulate("simulated")
        >>> figures = newsrank.info(newsrank.load("simulated"))
        >>> figures["splits"]["train"]["impressions"]
        3000
    """
    reads = _known_reads(data)
    missing_articles = int(data.articles["missing"].sum())
    times = np.concatenate([split.time for split in data.splits.values()])
    users = np.concatenate([split.user for split in data.splits.values()])
    period = main_period(times, users)
    splits = {name: _split_figures(data, name) for name in data.splits}
    figures = DatasetFigures(
        articles=len(data.articles) - missing_articles,
        missing_articles=missing_articles,
        users=len(data.users),
        clicks=int(np.count_nonzero(data.events.kind == CLICK)),
        clicks_in_history=sum(split.get("clicks_in_history") or 0 for split in splits.values()),
        start=_iso(period.first),
        end=_iso(period.last),
        sparsity=_sparsity(data, reads),
        suspected_robots=_suspected_robots(data, reads),
        markets=data.markets,
        splits=splits,
    )
    return cast(DatasetFigures, {**figures, **data.report})


def seen_before(data: Dataset, time: int) -> Seen:
    """Which readers, and which articles, the log has before `time`."""
    readers = np.zeros(len(data.users) + 1, bool)
    articles = np.zeros(len(data.articles), bool)
    past = data.events.between(ALWAYS, time)
    readers[past.user] = True
    articles[past.article] = True
    for split in data.splits.values():
        is_earlier = split.time < time
        if is_earlier.any():
            readers[split.user[is_earlier]] = True
            was_shown_earlier = np.repeat(is_earlier, split.candidates.lengths)
            articles[split.candidates.values[was_shown_earlier]] = True
    readers[ANONYMOUS] = False
    return Seen(readers, articles)


def _known_reads(data: Dataset) -> pl.DataFrame:
    events = data.events
    table = pl.DataFrame(
        {"user": events.user, "article": events.article, "day": events.time // DAY}
    )
    return table.filter(pl.Series(events.is_known_read))


def _sparsity(data: Dataset, reads: pl.DataFrame) -> float:
    pair = pl.col("user").cast(pl.Int64) * len(data.articles) + pl.col("article")
    pairs_read = reads.select(pair).n_unique()
    all_pairs = len(data.users) * len(data.articles)
    return 1 - pairs_read / max(all_pairs, 1)


def _suspected_robots(data: Dataset, reads: pl.DataFrame) -> Finding:
    days = reads.group_by("user", "day").len("reads")
    busy_days = days.filter(pl.col("reads") > ROBOT_READS_A_DAY)
    robots = busy_days["user"].unique().sort()
    examples = data.users.gather(robots.head(ROBOT_EXAMPLES))
    return Finding(count=len(robots), examples=examples.to_list())


def _split_figures(data: Dataset, name: str) -> SplitFigures:
    split = data.splits[name]
    if not len(split):
        return SplitFigures(impressions=0)
    period = period_of(split)
    seen = seen_before(data, period.first)
    rereads = None
    if split.labels is not None:
        rereads = count_rereads(split, "live")
        rereads.warn_if_most(name)
    return SplitFigures(
        impressions=len(split),
        candidates=len(split.candidates.values),
        clicks=None if rereads is None else rereads.clicks,
        clicks_in_history=None if rereads is None else rereads.in_history,
        clicks_only=split.sampled,
        start=_iso(period.first),
        end=_iso(period.last),
        cold_readers=float(1 - seen.readers[split.user].mean()),
        cold_articles=float(1 - seen.articles[split.candidates.values].mean()),
    )


def _iso(time: int) -> str:
    return to_datetime(time).isoformat()
