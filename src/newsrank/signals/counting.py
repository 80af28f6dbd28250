"""Takes events into the readers' logs, and from there into the counters.

A log takes events at once. The shared counters take them once they are older than the cutoff. A
counter holds each event's weight times 2 ** ((time - landmark) / half-life), so adding is all that
an update does. A late event takes back what its reader's later events added, and they are counted
again with it: that is why the order of arrival does not matter.

An instant is the entries of one log that share a time, such as the articles of one list.
"""

from newsrank.core.ragged import Array
from newsrank.core.time import DAY
from newsrank.data.events import CLICK, SHOWN
from newsrank.signals.arrays import (
    ANONYMOUS_LOG,
    COUNTED,
    COUNTED_AS_READ,
    KIND_BITS,
    Clock,
    Extent,
    Queued,
    State,
)
from newsrank.signals.columns import COUNTERS, Counter
from newsrank.signals.compiling import helper, kernel
from newsrank.signals.logs import clear_tally, find, open_gap, relocate, trim

# Within this window, one reader's events on one article count only so often.
REPEAT_WINDOW = DAY
MAX_EXPOSURES = 5
MAX_CLICKS = 1
MAX_READS = 1

MAX_DOUBLINGS = 256  # of a weight, before the landmark moves on to keep it from overflowing


@kernel()
def feed(
    state: State, times: Array, readers: Array, articles: Array, kinds: Array, start: int
) -> tuple[int, int]:
    """Takes the events from `start` on.

    Returns where it stopped and, if that was because the logs are full, how much room it needs.
    """
    while start < len(times):
        time = times[start]
        log = readers[start] + 1
        count = _instant_length(times, readers, start)

        size = state.logs[log, Extent.SIZE]
        if size + count > state.logs[log, Extent.ROOM]:
            room = size + count + size // 2 + 2
            if state.clock[Clock.LOG_END] + room > len(state.log_time):
                return start, room
            relocate(state, log, room)

        is_late = time < state.clock[Clock.CUTOFF]
        place = find(state, log, time + 1)
        if is_late:
            take_back(state, log, time)
        elif place == find(state, log, time):  # else the instant is in the queue already
            _enqueue(state, log, time)

        open_gap(state, log, place, count)
        for i in range(count):
            state.log_time[place + i] = time
            state.log_article[place + i] = articles[start + i]
            state.log_flags[place + i] = kinds[start + i]

        if is_late:
            _count_again(state, log, time)
            trim(state, log, state.clock[Clock.CUTOFF])
        start += count
    return start, 0


@kernel()
def advance(state: State, cutoff: int) -> None:
    """Counts the queued instants before `cutoff`."""
    clock = state.clock
    if cutoff <= clock[Clock.CUTOFF]:
        return
    if cutoff - clock[Clock.LANDMARK] > MAX_DOUBLINGS * state.half_lives.min():
        _move_landmark(state, cutoff)
    while clock[Clock.QUEUE_START] < clock[Clock.QUEUE_END]:
        time = state.queue[clock[Clock.QUEUE_START], Queued.TIME]
        log = state.queue[clock[Clock.QUEUE_START], Queued.LOG]
        if time >= cutoff:
            break
        clock[Clock.QUEUE_START] += 1
        _count_instant(state, log, find(state, log, time), find(state, log, time + 1))
        trim(state, log, time + 1)
    clock[Clock.CUTOFF] = cutoff


@kernel()
def take_back(state: State, log: int, since: int) -> None:
    """Subtracts from the counters what a log's entries from `since` on have added."""
    start = find(state, log, since)
    counted_end = find(state, log, state.clock[Clock.CUTOFF])
    while start < counted_end:
        stop = find(state, log, state.log_time[start] + 1)
        _add_instant(state, start, stop, -1.0)
        start = stop


@helper
def decay(state: State, life: int, time: int) -> float:
    """What a counter is multiplied by to give its value at `time`."""
    return 2.0 ** ((state.clock[Clock.LANDMARK] - time) / state.half_lives[life])


@helper
def _count_again(state: State, log: int, since: int) -> None:
    start = find(state, log, since)
    counted_end = find(state, log, state.clock[Clock.CUTOFF])
    while start < counted_end:
        stop = find(state, log, state.log_time[start] + 1)
        _count_instant(state, log, start, stop)
        start = stop


@helper
def _instant_length(times: Array, readers: Array, start: int) -> int:
    stop = start + 1
    while stop < len(times) and times[stop] == times[start] and readers[stop] == readers[start]:
        stop += 1
    return stop - start


@helper
def _enqueue(state: State, log: int, time: int) -> None:
    queue = state.queue
    slot = state.clock[Clock.QUEUE_END]
    while slot > state.clock[Clock.QUEUE_START] and queue[slot - 1, Queued.TIME] > time:
        queue[slot, Queued.TIME] = queue[slot - 1, Queued.TIME]
        queue[slot, Queued.LOG] = queue[slot - 1, Queued.LOG]
        slot -= 1
    queue[slot, Queued.TIME] = time
    queue[slot, Queued.LOG] = log
    state.clock[Clock.QUEUE_END] += 1


@helper
def _move_landmark(state: State, time: int) -> None:
    for life in range(len(state.half_lives)):
        factor = decay(state, life, time)
        for table in (state.counts, state.totals):
            for row in range(len(table)):
                for counter in range(COUNTERS):
                    table[row, counter, life] *= factor
    state.clock[Clock.LANDMARK] = time


@helper
def _count_instant(state: State, log: int, start: int, stop: int) -> None:
    """Flags the entries of one instant that are not repeats, and adds those to the counters."""
    tally = state.tally  # per article and counter, the reader's events so far
    time = state.log_time[start]
    has_reader = log != ANONYMOUS_LOG  # anonymous events are never repeats
    window_start = find(state, log, time - REPEAT_WINDOW) if has_reader else start
    for entry in range(window_start, stop):
        article = state.log_article[entry]
        kind = state.log_flags[entry] & KIND_BITS
        if entry >= start:
            state.log_flags[entry] = _flags_for(
                kind,
                exposures=tally[article, Counter.EXPOSURES],
                clicks=tally[article, Counter.CLICKS],
                reads=tally[article, Counter.READS],
            )
            state.first_seen[article] = min(state.first_seen[article], time)
        if has_reader:
            tally[article, Counter.EXPOSURES] += kind == SHOWN
            tally[article, Counter.CLICKS] += kind == CLICK
            tally[article, Counter.READS] += kind != SHOWN
    clear_tally(state, window_start, stop)
    _add_instant(state, start, stop, 1.0)


@helper
def _flags_for(kind: int, exposures: int, clicks: int, reads: int) -> int:
    """For an event that follows so many of the reader's own on the same article."""
    flags = kind
    if kind == SHOWN and exposures < MAX_EXPOSURES:
        flags |= COUNTED
    if kind == CLICK and clicks < MAX_CLICKS:
        flags |= COUNTED
    if kind != SHOWN and reads < MAX_READS:
        flags |= COUNTED_AS_READ
    return flags


@helper
def _add_instant(state: State, start: int, stop: int, sign: float) -> None:
    """Adds the entries of one instant to the counters that their flags name, or subtracts them."""
    counts = state.counts
    totals = state.totals
    list_length = 0
    for entry in range(start, stop):
        list_length += (state.log_flags[entry] & KIND_BITS) == SHOWN
    since_landmark = state.log_time[start] - state.clock[Clock.LANDMARK]

    for life in range(len(state.half_lives)):
        weight = sign * 2.0 ** (since_landmark / state.half_lives[life])
        list_weight = weight / max(list_length, 1)
        for entry in range(start, stop):
            article = state.log_article[entry]
            market = state.market[article]
            flags = state.log_flags[entry]
            if flags & COUNTED and (flags & KIND_BITS) == SHOWN:
                counts[article, Counter.EXPOSURES, life] += weight
                totals[market, Counter.EXPOSURES, life] += weight
                counts[article, Counter.LISTS, life] += list_weight
                totals[market, Counter.LISTS, life] += list_weight
            elif flags & COUNTED:
                counts[article, Counter.CLICKS, life] += weight
                totals[market, Counter.CLICKS, life] += weight
            if flags & COUNTED_AS_READ:
                counts[article, Counter.READS, life] += weight
                totals[market, Counter.READS, life] += weight
