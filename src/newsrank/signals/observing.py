"""Works out the columns that `columns` declares, from the counters and from the reader's log."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, MINUTE
from newsrank.data.events import ANONYMOUS, SHOWN
from newsrank.data.meanings import NO_MARKET, audience_total
from newsrank.signals.ages import birth
from newsrank.signals.arrays import FIRST_READER_LOG, KIND_BITS, REPEAT, Clock, State
from newsrank.signals.columns import COUNTERS, Column, count_column, total_column
from newsrank.signals.compiling import helper, kernel
from newsrank.signals.counters import decay
from newsrank.signals.counting import advance
from newsrank.signals.logs import MAX_LOG, MEMORY, clear_tally, find

helper(audience_total)

VISIT_GAP = 30 * MINUTE  # a pause this long ends a visit
ROUNDING = 1e-9  # a count below this is what taking events back has left


class Tally(IntEnum):
    """What the scratch space holds per article, while one reader is observed."""

    TIMES_SHOWN = 0
    TIMES_SHOWN_IN_VISIT = 1
    LAST_SHOWN = 2  # the entry, counted from the first that is looked at
    READ = 3


class Scratch(NamedTuple):
    audiences: Array  # in the shape of the markets' totals
    read_times: Array  # [MAX_LOG]

    @staticmethod
    def for_state(state: State) -> "Scratch":
        return Scratch(np.empty_like(state.totals), np.empty(MAX_LOG, np.int64))


@kernel(nogil=True, allocates=False)
def observe(
    state: State,
    delay: int,
    times: Array,
    readers: Array,
    offsets: Array,
    candidates: Array,
    scratch: Scratch,
    table: Array,
) -> None:
    """Fills `table` with a row per candidate. The requests come in time order."""
    for request in range(len(times)):
        time = times[request]
        articles = candidates[offsets[request] : offsets[request + 1]]
        rows = table[offsets[request] : offsets[request + 1]]

        advance(state, time - delay)
        _observe_counters(state, articles, scratch.audiences, rows)
        _observe_articles(state, time, articles, rows)

        start, stop = _recent_entries(state, readers[request], time)
        _observe_exposures(state, start, stop, time, articles, rows)
        _observe_reads(state, start, stop, time, articles, scratch, rows)
        _observe_visits(state, start, stop, time, rows)
        clear_tally(state, start, stop)


@kernel(allocates=False)
def births(state: State, time: int, born: Array) -> None:
    for article in range(len(born)):
        born[article] = birth(state, article, time)


@helper
def _observe_counters(state: State, articles: Array, audiences: Array, rows: Array) -> None:
    for life in range(len(state.half_lives)):
        for counter in range(COUNTERS):
            totals = state.totals[:, counter, life]
            for market in range(len(totals)):
                audiences[market, counter, life] = audience_total(totals, market)

        factor = decay(state, life, state.clock[Clock.CUTOFF])
        for i, article in enumerate(articles):
            market = state.market[article]
            for counter in range(COUNTERS):
                count = state.counts[article, counter, life] * factor
                total = audiences[market, counter, life] * factor
                rows[i, count_column(counter, life)] = count if count > ROUNDING else 0
                rows[i, total_column(counter, life)] = total if total > ROUNDING else 0


@helper
def _observe_articles(state: State, time: int, articles: Array, rows: Array) -> None:
    for i, article in enumerate(articles):
        age = max(time - birth(state, article, time), 0)
        rows[i, Column.AGE] = age / HOUR
        rows[i, Column.HAS_MARKET] = state.market[article] != NO_MARKET


@helper
def _recent_entries(state: State, reader: int, time: int) -> tuple[int, int]:
    """The entries that a reader's log remembers from before `time`."""
    log = FIRST_READER_LOG + reader
    if reader == ANONYMOUS or log >= len(state.logs):
        return 0, 0
    start = find(state, log, time - MEMORY)
    stop = find(state, log, time)
    return max(start, stop - MAX_LOG), stop


@helper
def _observe_exposures(
    state: State, start: int, stop: int, time: int, articles: Array, rows: Array
) -> None:
    tally = state.tally
    for entry in range(start, stop):
        if (state.log_flags[entry] & KIND_BITS) == SHOWN:
            article = state.log_article[entry]
            tally[article, Tally.TIMES_SHOWN] += 1
            tally[article, Tally.TIMES_SHOWN_IN_VISIT] += time - state.log_time[entry] < VISIT_GAP
            tally[article, Tally.LAST_SHOWN] = entry - start

    for i, article in enumerate(articles):
        since_shown = MEMORY
        if tally[article, Tally.TIMES_SHOWN]:
            since_shown = time - state.log_time[start + tally[article, Tally.LAST_SHOWN]]
        rows[i, Column.TIMES_SHOWN] = tally[article, Tally.TIMES_SHOWN]
        rows[i, Column.TIMES_SHOWN_IN_VISIT] = tally[article, Tally.TIMES_SHOWN_IN_VISIT]
        rows[i, Column.HOURS_SINCE_SHOWN] = since_shown / HOUR


@helper
def _observe_reads(
    state: State, start: int, stop: int, time: int, articles: Array, scratch: Scratch, rows: Array
) -> None:
    tally = state.tally
    first_read_times = scratch.read_times  # one per article that was read
    articles_read = 0
    last_read_time = time
    last_read_birth = time
    for entry in range(start, stop):
        flags = state.log_flags[entry]
        if (flags & KIND_BITS) == SHOWN or flags & REPEAT:
            continue
        article = state.log_article[entry]
        read_time = state.log_time[entry]
        if not tally[article, Tally.READ]:
            tally[article, Tally.READ] = 1
            first_read_times[articles_read] = read_time
            articles_read += 1
        born = min(birth(state, article, time), read_time)
        if read_time == last_read_time:  # the youngest counts, in whatever order they arrived
            born = max(born, last_read_birth)
        last_read_time = read_time
        last_read_birth = born

    first_read_times = first_read_times[:articles_read]
    for i, article in enumerate(articles):
        read_before_birth = np.searchsorted(first_read_times, birth(state, article, time))
        rows[i, Column.READ] = tally[article, Tally.READ]
        rows[i, Column.READS_SINCE_BIRTH] = articles_read - read_before_birth
        rows[i, Column.AGE_OF_LAST_READ] = (time - last_read_birth) / HOUR


@helper
def _observe_visits(state: State, start: int, stop: int, time: int, rows: Array) -> None:
    since_event = MEMORY
    since_visit = MEMORY
    visit_start = time
    for entry in range(stop - 1, start - 1, -1):
        if state.log_flags[entry] & REPEAT:
            continue
        event_time = state.log_time[entry]
        since_event = min(since_event, time - event_time)
        if visit_start - event_time >= VISIT_GAP:
            since_visit = time - event_time
            break
        visit_start = event_time

    for i in range(len(rows)):
        rows[i, Column.HOURS_SINCE_EVENT] = since_event / HOUR
        rows[i, Column.HOURS_SINCE_VISIT] = since_visit / HOUR
