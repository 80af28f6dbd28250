"""Works out the columns that `columns` declares, from the counters and from the reader's log."""

from enum import IntEnum

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import HOUR, MINUTE, NEVER
from newsrank.data.events import SHOWN
from newsrank.signals.arrays import ANONYMOUS_LOG, KIND_BITS, Clock, State
from newsrank.signals.columns import COUNTERS, Column, count_column, total_column
from newsrank.signals.compiling import helper, kernel
from newsrank.signals.counting import advance, decay
from newsrank.signals.logs import MAX_LOG, MEMORY, clear_tally, find

VISIT_GAP = 30 * MINUTE  # a pause this long ends a visit
ROUNDING = 1e-9  # a count below this is what taking events back has left


class Tally(IntEnum):
    """What the scratch space holds per article, while one reader is observed."""

    TIMES_SHOWN = 0
    TIMES_SHOWN_IN_VISIT = 1
    LAST_SHOWN = 2  # the entry, counted from the first that is looked at
    READ = 3


@kernel(nogil=True)
def observe(
    state: State,
    delay: int,
    times: Array,
    readers: Array,
    offsets: Array,
    candidates: Array,
    table: Array,
) -> None:
    """Fills `table` with a row per candidate. The requests come in time order."""
    for request in range(len(times)):
        time = times[request]
        articles = candidates[offsets[request] : offsets[request + 1]]
        rows = table[offsets[request] : offsets[request + 1]]

        advance(state, time - delay)
        _observe_counters(state, articles, rows)
        _observe_ages(state, time, articles, rows)

        start, stop = _recent_entries(state, readers[request] + 1, time)
        _observe_exposures(state, start, stop, time, articles, rows)
        _observe_reads(state, start, stop, time, articles, rows)
        _observe_visits(state.log_time[start:stop], time, rows)
        clear_tally(state, start, stop)


@kernel()
def births(state: State, time: int) -> Array:
    born = np.empty(len(state.market), np.int64)
    for article in range(len(born)):
        born[article] = _birth(state, article, time)
    return born


@helper
def _birth(state: State, article: int, time: int) -> int:
    """When an article was published or first seen, as far as is known at `time`; else NEVER."""
    published = state.published[article]
    known = published if published <= time else NEVER
    return min(known, state.first_seen[article])


@helper
def _observe_counters(state: State, articles: Array, rows: Array) -> None:
    for life in range(len(state.half_lives)):
        factor = decay(state, life, state.clock[Clock.CUTOFF])
        for i, article in enumerate(articles):
            market = state.market[article]
            for counter in range(COUNTERS):
                count = state.counts[article, counter, life] * factor
                total = state.totals[market, counter, life] * factor
                rows[i, count_column(counter, life)] = count if count > ROUNDING else 0
                rows[i, total_column(counter, life)] = total if total > ROUNDING else 0


@helper
def _observe_ages(state: State, time: int, articles: Array, rows: Array) -> None:
    for i, article in enumerate(articles):
        age = max(time - _birth(state, article, time), 0)
        rows[i, Column.AGE] = age / HOUR


@helper
def _recent_entries(state: State, log: int, time: int) -> tuple[int, int]:
    """The entries that a reader's log remembers from before `time`."""
    if log <= ANONYMOUS_LOG or log >= len(state.logs):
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
    state: State, start: int, stop: int, time: int, articles: Array, rows: Array
) -> None:
    tally = state.tally
    first_read_times = np.empty(stop - start, np.int64)  # one per article that was read
    articles_read = 0
    last_read_time = time
    last_read_birth = time
    for entry in range(start, stop):
        if (state.log_flags[entry] & KIND_BITS) == SHOWN:
            continue
        article = state.log_article[entry]
        read_time = state.log_time[entry]
        if not tally[article, Tally.READ]:
            tally[article, Tally.READ] = 1
            first_read_times[articles_read] = read_time
            articles_read += 1
        birth = min(_birth(state, article, time), read_time)
        if read_time == last_read_time:  # the youngest counts, in whatever order they arrived
            birth = max(birth, last_read_birth)
        last_read_time = read_time
        last_read_birth = birth

    first_read_times = first_read_times[:articles_read]
    for i, article in enumerate(articles):
        read_before_birth = np.searchsorted(first_read_times, _birth(state, article, time))
        rows[i, Column.READ] = tally[article, Tally.READ]
        rows[i, Column.READS_SINCE_BIRTH] = articles_read - read_before_birth
        rows[i, Column.AGE_OF_LAST_READ] = (time - last_read_birth) / HOUR


@helper
def _observe_visits(event_times: Array, time: int, rows: Array) -> None:
    since_event = time - event_times[-1] if len(event_times) else MEMORY

    since_visit = MEMORY
    visit_start = time
    for entry in range(len(event_times) - 1, -1, -1):
        if visit_start - event_times[entry] >= VISIT_GAP:
            since_visit = time - event_times[entry]
            break
        visit_start = event_times[entry]

    for i in range(len(rows)):
        rows[i, Column.HOURS_SINCE_EVENT] = since_event / HOUR
        rows[i, Column.HOURS_SINCE_VISIT] = since_visit / HOUR
