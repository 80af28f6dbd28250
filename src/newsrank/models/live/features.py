"""Works out the inputs that `inputs` declares, with one function per group.

Counts enter as shares and rates, so that they mean the same at any level of traffic.
"""

from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array, for_kernel
from newsrank.data.requests import Requests
from newsrank.models.live.inputs import INPUT_COLUMNS, PLAIN_COLUMNS, Input, RequestInput
from newsrank.models.live.matching import fill_history, fill_text
from newsrank.ops.hardware import in_parallel
from newsrank.signals.columns import HALF_LIVES, Column, Counter, count_column, total_column
from newsrank.signals.compiling import helper, kernel

# Imagined events, so that the first few real ones don't make a hit
SHARE_PRIOR = 10.0
RATE_PRIOR = 2.0

# Added to what may be zero, before a logarithm or a division
LEAST_SHARE = 1e-4
LEAST_EXPOSURES = 1e-3
LEAST_LISTS = 1e-6
LEAST_AGE = 0.1  # hours
LEAST_SINCE_SHOWN = 0.01  # hours

REQUESTS_PER_THREAD = 50  # fewer are not worth a thread
_LIVES = len(HALF_LIVES)


class Sources(NamedTuple):
    """All that the inputs are made from, as the kernel takes it."""

    histories: Array
    history_offsets: Array  # [requests + 1]
    candidates: Array
    candidate_offsets: Array  # [requests + 1]
    content_scores: Array  # [candidates]
    observed: Array  # [candidates, signals]
    vectors: Array  # [articles, dimensions], of length 1
    hashes: Array  # [articles, Hash]
    appeal: Array  # [folds, dimensions]


def input_table(
    requests: Requests, content_scores: Array, vectors: Array, hashes: Array, appeal: Array
) -> Array:
    """[candidates, INPUT_COLUMNS]"""
    sources = Sources(
        histories=for_kernel(requests.histories.values, np.int64),
        history_offsets=for_kernel(requests.histories.offsets, np.int64),
        candidates=for_kernel(requests.candidates.values, np.int64),
        candidate_offsets=for_kernel(requests.candidates.offsets, np.int64),
        content_scores=content_scores,
        observed=for_kernel(requests.signals, np.float32),
        vectors=vectors,
        hashes=hashes,
        appeal=appeal,
    )
    table = np.empty((len(content_scores), len(INPUT_COLUMNS)), np.float32)

    def fill(first: int, end: int) -> None:
        _fill(sources, first, end, table)

    in_parallel(fill, len(requests), REQUESTS_PER_THREAD)
    return table


@kernel(nogil=True)
def _fill(sources: Sources, first: int, end: int, table: Array) -> None:
    """Fills the rows of the requests from `first` up to `end`."""
    for request in range(first, end):
        clicks = slice(sources.history_offsets[request], sources.history_offsets[request + 1])
        listed = slice(sources.candidate_offsets[request], sources.candidate_offsets[request + 1])
        history = sources.histories[clicks]
        candidates = sources.candidates[listed]
        content_scores = sources.content_scores[listed]
        signals = sources.observed[listed]
        rows = table[listed]

        fill_history(history, candidates, content_scores, sources.vectors, sources.hashes, rows)
        fill_text(candidates, sources.vectors, sources.hashes, sources.appeal, rows)
        for i in range(len(rows)):
            observed = signals[i]
            row = rows[i]
            _fill_reads(observed, row)
            _fill_exposures(observed, row)
            _fill_click_rate(observed, row)
            _fill_age(observed, row)
            _fill_seen(observed, row)
            _fill_visits(observed, row)
        _compare_with_list(rows)


@helper
def _fill_reads(observed: Array, row: Array) -> None:
    _fill_shares_and_rises(observed, Counter.READS, row, Input.READ_SHARE, Input.READ_RISE)


@helper
def _fill_exposures(observed: Array, row: Array) -> None:
    _fill_shares_and_rises(
        observed, Counter.EXPOSURES, row, Input.EXPOSURE_SHARE, Input.EXPOSURE_RISE
    )
    longest_life = _LIVES - 1
    lists = observed[count_column(Counter.LISTS, longest_life)]
    exposures = observed[count_column(Counter.EXPOSURES, longest_life)]
    row[Input.SHORT_LISTS] = lists / (exposures + LEAST_EXPOSURES)


@helper
def _fill_click_rate(observed: Array, row: Array) -> None:
    for life in range(_LIVES):
        market_clicks = observed[total_column(Counter.CLICKS, life)]
        market_lists = observed[total_column(Counter.LISTS, life)]
        clicks_per_list = market_clicks / (market_lists + LEAST_LISTS)
        expected = observed[count_column(Counter.LISTS, life)] * clicks_per_list
        clicks = observed[count_column(Counter.CLICKS, life)]
        lift = (clicks + RATE_PRIOR) / (expected + RATE_PRIOR)
        row[Input.CLICKS_OVER_EXPECTED + life] = np.log(lift)


@helper
def _fill_age(observed: Array, row: Array) -> None:
    row[Input.AGE] = -np.log1p(observed[Column.AGE])


@helper
def _fill_seen(observed: Array, row: Array) -> None:
    row[Input.TIMES_SHOWN] = observed[Column.TIMES_SHOWN]
    row[Input.TIMES_SHOWN_IN_VISIT] = observed[Column.TIMES_SHOWN_IN_VISIT]
    row[Input.HOURS_SINCE_SHOWN] = np.log(observed[Column.HOURS_SINCE_SHOWN] + LEAST_SINCE_SHOWN)


@helper
def _fill_visits(observed: Array, row: Array) -> None:
    age = observed[Column.AGE] + LEAST_AGE
    age_of_last_visit = observed[Column.HOURS_SINCE_VISIT] + LEAST_AGE
    age_of_last_read = observed[Column.AGE_OF_LAST_READ] + LEAST_AGE
    row[Input.NEW_SINCE_VISIT] = np.log(age_of_last_visit / age)
    row[Input.READS_SINCE_BIRTH] = np.log1p(observed[Column.READS_SINCE_BIRTH])
    row[Input.AGE_AGAINST_LAST_READ] = np.log(age_of_last_read / age)
    row[RequestInput.HOURS_SINCE_EVENT] = observed[Column.HOURS_SINCE_EVENT]
    row[RequestInput.HOURS_SINCE_VISIT] = observed[Column.HOURS_SINCE_VISIT]


@helper
def _fill_shares_and_rises(
    observed: Array, counter: Counter, row: Array, shares: Input, rises: Input
) -> None:
    """The log of the article's share among its audience, and its lead over the next slower."""
    for life in range(_LIVES):
        count = observed[count_column(counter, life)]
        total = observed[total_column(counter, life)]
        row[shares + life] = np.log(count / (total + SHARE_PRIOR) + LEAST_SHARE)
    for life in range(_LIVES - 1):
        row[rises + life] = row[shares + life] - row[shares + life + 1]


@helper
def _compare_with_list(rows: Array) -> None:
    """Fills in each plain input less the list's mean, and less the list's best."""
    mean = np.zeros(PLAIN_COLUMNS)
    best = np.full(PLAIN_COLUMNS, -np.inf)
    for i in range(len(rows)):
        for column in range(PLAIN_COLUMNS):
            mean[column] += rows[i, column]
            best[column] = max(best[column], rows[i, column])
    for column in range(PLAIN_COLUMNS):
        mean[column] /= len(rows)

    for i in range(len(rows)):
        for column in range(PLAIN_COLUMNS):
            rows[i, PLAIN_COLUMNS + column] = rows[i, column] - mean[column]
            rows[i, 2 * PLAIN_COLUMNS + column] = rows[i, column] - best[column]
