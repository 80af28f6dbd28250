"""A dataset in figures."""

from typing import Any

import numpy as np
import polars as pl

from newsrank.core.ragged import Array
from newsrank.core.time import DAY, to_datetime
from newsrank.data.dataset import Dataset
from newsrank.data.events import ANONYMOUS, CLICK, SHOWN
from newsrank.data.impressions import Impressions

ROBOT_READS_A_DAY = 300


def seen_before(data: Dataset, time: int) -> tuple[Array, Array]:
    """Which readers, and which articles, the log has before `time`. ANONYMOUS picks a False."""
    readers, articles = np.zeros(len(data.users) + 1, bool), np.zeros(len(data.articles), bool)
    past = data.events.between(np.iinfo(np.int64).min, time)
    readers[past.user], articles[past.article] = True, True
    for split in data.splits.values():
        earlier = split.time < time
        readers[split.user[earlier]] = True
        if earlier.any():
            articles[split.candidates.values[np.repeat(earlier, split.candidates.lengths)]] = True
    readers[ANONYMOUS] = False
    return readers, articles


def _span(times: Array) -> dict[str, str]:
    return {
        "start": to_datetime(times.min()).isoformat(),
        "end": to_datetime(times.max()).isoformat(),
    }


def _split(data: Dataset, split: Impressions) -> dict[str, Any]:
    if not len(split):
        return {"impressions": 0}
    readers, articles = seen_before(data, split.time.min())
    return {
        "impressions": len(split),
        "candidates": len(split.candidates.values),
        "clicks": None if split.labels is None else int(np.count_nonzero(split.labels)),
        "clicks_only": split.sampled,
        **_span(split.time),
        "cold_readers": float(1 - readers[split.user].mean()),
        "cold_articles": float(1 - articles[split.candidates.values].mean()),
    }


def info(data: Dataset) -> dict[str, Any]:
    """Counts, time span, sparsity, each split's cold shares, and suspected robots."""
    events = data.events
    reads = pl.DataFrame(
        {"user": events.user, "article": events.article, "day": events.time // DAY}
    )
    reads = reads.filter(pl.Series((events.kind != SHOWN) & (events.user != ANONYMOUS)))
    robots = (
        reads.group_by("user", "day")
        .len()
        .filter(pl.col("len") > ROBOT_READS_A_DAY)["user"]
        .unique()
        .sort()
    )
    pairs = reads.select(
        pl.col("user").cast(pl.Int64) * len(data.articles) + pl.col("article")
    ).n_unique()
    missing = int(data.articles["missing"].sum())
    return {
        "articles": len(data.articles) - missing,
        "missing_articles": missing,
        "users": len(data.users),
        "clicks": int(np.count_nonzero(events.kind == CLICK)),
        **_span(np.concatenate([split.time for split in data.splits.values()])),
        "sparsity": 1 - pairs / max(len(data.users) * len(data.articles), 1),
        "suspected_robots": {
            "count": len(robots),
            "examples": data.users.gather(robots.head(5)).to_list(),
        },
        "markets": data.markets,
        "splits": {name: _split(data, split) for name, split in data.splits.items()},
        **data.report,
    }
