"""Dividing a log's lists by time into train and test."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY
from newsrank.data.assemble import ParsedSplit

# By default the test split is the shorter of these.
TEST_DURATION = 7 * DAY
TEST_SHARE = 0.2


def split_by_time(
    candidates: pl.DataFrame, article_markets: Array, clicks_only: bool, test_days: float | None
) -> dict[str, ParsedSplit]:
    """The splits that aren't empty, from the rows of `visits.logged_candidates`."""
    times = candidates["time"].to_numpy()
    test_start = _test_start(times, test_days)
    if not (times % DAY).any():
        log.warning(
            "The events have dates but no times of day, so what is trending can't be known. "
            "Export the times too."
        )
    splits = {
        "train": candidates.filter(pl.col("time") < test_start),
        "test": candidates.filter(pl.col("time") >= test_start),
    }
    return {
        name: _as_log(rows, article_markets, clicks_only, test_start)
        for name, rows in splits.items()
        if len(rows)
    }


def _test_start(times: Array, test_days: float | None) -> int:
    span = int(times[-1] - times[0])
    if test_days is None:
        duration = min(TEST_DURATION, TEST_SHARE * span)
    else:
        duration = test_days * DAY
        if test_days and duration >= span:
            raise UserError(
                f"The log spans {span / DAY:.1f} days, so --test-days {test_days:g} leaves "
                "nothing to train on. Lower it."
            )
    return int(times[-1] - duration) + 1


def _as_log(
    rows: pl.DataFrame, article_markets: Array, clicks_only: bool, test_start: int
) -> ParsedSplit:
    list_starts = np.flatnonzero(np.diff(rows["list"].cast(pl.Int64).to_numpy(), prepend=-1))
    users = rows["user"].to_numpy()[list_starts]
    times = rows["time"].to_numpy()[list_starts]
    articles = rows["article"].to_numpy()

    # Tables give no histories. Each reader's starts empty, and grows from the events.
    readers, reader_of_list = np.unique(users, return_inverse=True)
    empty_histories = Ragged(np.empty(0, np.int32), np.zeros(len(readers) + 1, np.int64))
    return ParsedSplit(
        id=np.arange(1, len(list_starts) + 1),
        user=users,
        time=times,
        candidates=Ragged(articles, np.append(list_starts, len(rows))),
        labels=rows["label"].to_numpy(),
        history=reader_of_list,
        histories=empty_histories,
        static_until=np.minimum(times, test_start),
        exposed=False,  # the events hold each exposure at its own time
        market=article_markets[articles[list_starts]],
        sampled=clicks_only,
    )
