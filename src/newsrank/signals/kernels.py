"""The loops behind `Signals`.

Each reader has a short log in time order, which takes events at once. The shared counters take them once they are
older than `cutoff`. A counter holds each event's weight times 2 ** ((time - landmark) / half-life), so adding is all
that an update does. A late event takes back what its reader's later events added, and they are counted again with it:
that is why the order of arrival does not matter.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from newsrank.core.ragged import Array
from newsrank.core.time import DAY, HOUR, MINUTE, NEVER
from newsrank.data.events import CLICK, SHOWN

MEMORY = 3 * DAY  # of a reader's log
MAX_LOG = 2048  # entries kept per reader
REPEAT_WINDOW = DAY  # within it, one reader's events on one article count only so often:
MAX_REPEATS = (5, 1, 1)  # exposures, clicks, reads
VISIT = 30 * MINUTE

EXPOSURES, CLICKS, READS, LISTS = range(
    4
)  # LISTS: exposures, each weighted by one over the length of its list
CUTOFF, LANDMARK, LOG_END, QUEUE_START, QUEUE_END = range(5)
START, SIZE, ROOM = range(3)
KIND, COUNTED, COUNTED_AS_READ = 3, 4, 8  # bits of a log entry's flags
OWN: tuple[str, ...] = (
    "shown",
    "shown in this visit",
    "hours since shown",
    "read",
    "hours since last event",
    "hours since last visit",
)
OWN += ("reads since it was born", "age of the last read")


class State(NamedTuple):
    clock: Array
    half_lives: Array
    counts: Array  # [articles, 4, half-lives]
    totals: Array  # [markets, 4, half-lives]
    market: Array
    published: Array
    first_seen: Array
    tally: Array  # [articles, 4]: scratch space, zero between calls
    logs: Array  # [readers + 1, 3]; row 0 is for all anonymous events
    log_time: Array
    log_article: Array
    log_flags: Array
    queue: Array  # [n, 2]: the time and log of entries not counted yet, in time order


@njit(cache=True)
def _find(state: State, log: int, time: int) -> int:
    """Where a log's entries from `time` on begin."""
    start = state.logs[log, START]
    return start + np.searchsorted(state.log_time[start : start + state.logs[log, SIZE]], time)


@njit(cache=True)
def _apply(state: State, start: int, stop: int, sign: float) -> None:
    """Adds, or takes back, the entries of one instant as their flags say."""
    counts, totals, flags, time = state.counts, state.totals, state.log_flags, state.log_time[start]
    length = 0
    for at in range(start, stop):
        length += flags[at] & KIND == SHOWN
    for h in range(len(state.half_lives)):
        weight = sign * 2.0 ** ((time - state.clock[LANDMARK]) / state.half_lives[h])
        for at in range(start, stop):
            article = state.log_article[at]
            market = state.market[article]
            if flags[at] & COUNTED:
                counts[article, flags[at] & KIND, h] += weight
                totals[market, flags[at] & KIND, h] += weight
                if flags[at] & KIND == SHOWN:
                    counts[article, LISTS, h] += weight / length
                    totals[market, LISTS, h] += weight / length
            if flags[at] & COUNTED_AS_READ:
                counts[article, READS, h] += weight
                totals[market, READS, h] += weight


@njit(cache=True)
def _count(state: State, log: int, start: int, stop: int) -> None:
    """Decides which entries of one instant are repeats, and adds the others."""
    tally, flags, time = state.tally, state.log_flags, state.log_time[start]
    first = _find(state, log, time - REPEAT_WINDOW) if log else start
    for at in range(first, stop):
        article, kind = state.log_article[at], flags[at] & KIND
        if at >= start:
            counted = kind <= CLICK and tally[article, kind] < MAX_REPEATS[kind]
            read = kind != SHOWN and tally[article, READS] < MAX_REPEATS[READS]
            flags[at] = kind | COUNTED * counted | COUNTED_AS_READ * read
            state.first_seen[article] = min(state.first_seen[article], time)
        if log:
            tally[article, kind] += 1
            tally[article, READS] += kind == CLICK
    for at in range(first, stop):
        tally[state.log_article[at]] = 0
    _apply(state, start, stop, 1.0)


@njit(cache=True)
def recount(state: State, log: int, since: int, add: bool) -> None:
    """Counts, or takes back, a log's entries from `since` to the cutoff."""
    at, end = _find(state, log, since), _find(state, log, state.clock[CUTOFF])
    while at < end:
        stop = _find(state, log, state.log_time[at] + 1)
        if add:
            _count(state, log, at, stop)
        else:
            _apply(state, at, stop, -1.0)
        at = stop


@njit(cache=True)
def _trim(state: State, log: int, counted_until: int) -> None:
    start, end = state.logs[log, START], _find(state, log, counted_until)
    if end - start > MAX_LOG:
        dropped = _find(state, log, state.log_time[end - MAX_LOG]) - start
        state.logs[log, START] += dropped
        state.logs[log, SIZE] -= dropped
        state.logs[log, ROOM] -= dropped


@njit(cache=True)
def advance(state: State, cutoff: int) -> None:
    clock, queue = state.clock, state.queue
    if cutoff <= clock[CUTOFF]:
        return
    if cutoff - clock[LANDMARK] > 256 * state.half_lives.min():  # or the weights would overflow
        for h in range(len(state.half_lives)):
            factor = 2.0 ** ((clock[LANDMARK] - cutoff) / state.half_lives[h])
            state.counts[:, :, h] *= factor
            state.totals[:, :, h] *= factor
        clock[LANDMARK] = cutoff
    while clock[QUEUE_START] < clock[QUEUE_END] and queue[clock[QUEUE_START], 0] < cutoff:
        time, log = queue[clock[QUEUE_START]]
        clock[QUEUE_START] += 1
        _count(state, log, _find(state, log, time), _find(state, log, time + 1))
        _trim(state, log, time + 1)
    clock[CUTOFF] = cutoff


@njit(cache=True)
def _move(state: State, source: int, target: int, count: int) -> None:
    for n in range(count - 1, -1, -1):
        state.log_time[target + n] = state.log_time[source + n]
        state.log_article[target + n] = state.log_article[source + n]
        state.log_flags[target + n] = state.log_flags[source + n]


@njit(cache=True)
def feed(
    state: State, times: Array, readers: Array, articles: Array, kinds: Array, at: int
) -> tuple[int, int]:
    """Takes events from `at` on. Returns where it stopped and, if the logs are full, how much room it needs."""
    clock, logs, queue = state.clock, state.logs, state.queue
    while at < len(times):
        time, log, count = times[at], readers[at] + 1, 1
        while (
            at + count < len(times) and times[at + count] == time and readers[at + count] + 1 == log
        ):
            count += 1
        size = logs[log, SIZE]
        if size + count > logs[log, ROOM]:
            room = size + count + size // 2 + 2
            if clock[LOG_END] + room > len(state.log_time):
                return at, room
            _move(state, logs[log, START], clock[LOG_END], size)
            logs[log, START], logs[log, ROOM] = clock[LOG_END], room
            clock[LOG_END] += room
        late, place = time < clock[CUTOFF], _find(state, log, time + 1)
        if late:
            recount(state, log, time, False)
        elif place == _find(state, log, time):
            slot = clock[QUEUE_END]
            while slot > clock[QUEUE_START] and queue[slot - 1, 0] > time:
                queue[slot, 0], queue[slot, 1] = queue[slot - 1, 0], queue[slot - 1, 1]
                slot -= 1
            queue[slot, 0], queue[slot, 1] = time, log
            clock[QUEUE_END] += 1
        _move(state, place, place + count, logs[log, START] + size - place)
        for n in range(count):
            state.log_time[place + n], state.log_article[place + n] = time, articles[at + n]
            state.log_flags[place + n] = kinds[at + n]
        logs[log, SIZE] += count
        if late:
            recount(state, log, time, True)
            _trim(state, log, clock[CUTOFF])
        at += count
    return at, 0


@njit(cache=True)
def remembered(state: State) -> Array:
    """Per log, the start and size of the part that is still needed."""
    parts = np.empty((len(state.logs), 2), np.int64)
    for log in range(len(state.logs)):
        start = _find(state, log, state.clock[CUTOFF] - MEMORY)
        parts[log, 0], parts[log, 1] = start, state.logs[log, START] + state.logs[log, SIZE] - start
    return parts


@njit(cache=True)
def copy_parts(source: Array, parts: Array, target: Array) -> None:
    at = 0
    for start, size in parts:
        target[at : at + size] = source[start : start + size]
        at += size


@njit(inline="always")
def born(state: State, article: int, time: int) -> int:
    """When an article was published or first seen, as far as is known at `time`; else NEVER."""
    published = state.published[article]
    return min(published if published <= time else NEVER, state.first_seen[article])


@njit(cache=True)
def births(state: State, time: int) -> Array:
    return np.array([born(state, article, time) for article in range(len(state.market))], np.int64)


@njit(cache=True)
def _own(state: State, log: int, time: int, candidates: Array, out: Array) -> None:
    tally, times = state.tally, state.log_time
    first, end = (
        (_find(state, log, time - MEMORY), _find(state, log, time))
        if 0 < log < len(state.logs)
        else (0, 0)
    )
    first = max(first, end - MAX_LOG)
    read_times, reads, last_born, last_read = np.empty(end - first, np.int64), 0, time, time
    for at in range(first, end):
        article = state.log_article[at]
        if state.log_flags[at] & KIND == SHOWN:
            tally[article, 0] += 1
            tally[article, 1] += time - times[at] < VISIT
            tally[article, 2] = at - first
        else:
            if not tally[article, 3]:
                read_times[reads], reads = times[at], reads + 1
            birth = min(born(state, article, time), times[at])
            tally[article, 3] = 1
            last_born = max(birth, last_born) if times[at] == last_read else birth
            last_read = times[at]
    visit, later = end - 1, time
    while visit >= first and later - times[visit] < VISIT:
        visit, later = visit - 1, times[visit]
    for c, article in enumerate(candidates):
        out[c, 0], out[c, 1], out[c, 3] = tally[article, 0], tally[article, 1], tally[article, 3]
        out[c, 2] = (
            time - times[first + tally[article, 2]] if tally[article, 0] else MEMORY
        ) / HOUR
        out[c, 4] = (time - times[end - 1] if end > first else MEMORY) / HOUR
        out[c, 5] = (time - times[visit] if visit >= first else MEMORY) / HOUR
        out[c, 6] = reads - np.searchsorted(read_times[:reads], born(state, article, time))
        out[c, 7] = (time - last_born) / HOUR
    for at in range(first, end):
        tally[state.log_article[at]] = 0


@njit(cache=True, nogil=True)
def observe(
    state: State,
    delay: int,
    times: Array,
    readers: Array,
    offsets: Array,
    candidates: Array,
    out: Array,
) -> None:
    """Per candidate: its four counters and its market's at each half-life, its age in hours, then `OWN`."""
    lives, counts, totals = len(state.half_lives), state.counts, state.totals
    for r in range(len(times)):
        advance(state, times[r] - delay)
        for h in range(lives):
            decay = 2.0 ** ((state.clock[LANDMARK] - state.clock[CUTOFF]) / state.half_lives[h])
            for c in range(offsets[r], offsets[r + 1]):
                article = candidates[c]
                for counter in range(4):
                    count = counts[article, counter, h] * decay
                    total = totals[state.market[article], counter, h] * decay
                    out[c, counter * lives + h] = (
                        count if count > 1e-9 else 0
                    )  # less is what rounding left
                    out[c, (4 + counter) * lives + h] = total if total > 1e-9 else 0
        for c in range(offsets[r], offsets[r + 1]):
            birth = born(state, candidates[c], times[r])
            out[c, 8 * lives] = max(times[r] - birth, 0) / HOUR
        rows = slice(offsets[r], offsets[r + 1])
        _own(state, readers[r] + 1, times[r], candidates[rows], out[rows, 8 * lives + 1 :])
