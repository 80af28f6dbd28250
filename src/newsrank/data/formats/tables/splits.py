"""Dividing a log's lists by time into train and test."""

import numpy as np
import polars as pl

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import DAY, to_datetime
from newsrank.data.assemble import ParsedSplit
from newsrank.data.formats.tables.report import MAX_EXAMPLES, Finding, Report
from newsrank.data.periods import main_period

# By default the test split is the shorter of these.
TEST_DURATION = 7 * DAY
TEST_SHARE = 0.2

STRAYS = "lists dated far from the rest, which are in no split"


def split_by_time(
    candidates: pl.DataFrame,
    article_markets: Array,
    clicks_only: bool,
    test_days: float | None,
    report: Report,
) -> dict[str, ParsedSplit]:
    """The splits that aren't empty, from the rows of `visits.logged_candidates`."""
    if test_days is not None and not test_days >= 0:
        raise UserError(f"--test-days is {test_days}. Give a number of days, or 0 for no test.")
    if test_days != 0:
        candidates = _without_strays(candidates, report)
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


def _without_strays(candidates: pl.DataFrame, report: Report) -> pl.DataFrame:
    """When a stray was really shown is unknown, so it may be neither learnt from nor tested on."""
    list_starts = _list_starts(candidates)
    times = candidates["time"].to_numpy()[list_starts]
    period = main_period(times, candidates["user"].to_numpy()[list_starts])
    strays = times[~period.holds(times)]
    if not len(strays):
        return candidates

    examples = [to_datetime(time).isoformat() for time in strays[:MAX_EXAMPLES]]
    report.dropped[STRAYS] = Finding(count=len(strays), examples=examples)
    log.warning(
        "The log runs from %s to %s. Lists dated far outside that are in no split: %s, such as %s.",
        to_datetime(period.first).date(),
        to_datetime(period.last).date(),
        f"{len(strays):,}",
        examples[0],
    )
    return candidates.filter(pl.col("time").is_between(period.first, period.last))


def _list_starts(rows: pl.DataFrame) -> Array:
    return np.flatnonzero(rows["list"].ne_missing(rows["list"].shift()).to_numpy())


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
    list_starts = _list_starts(rows)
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
