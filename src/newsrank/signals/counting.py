"""Takes events into the logs, and from there into the counters.

A log takes events at once. The shared counters take them once they are older than the cutoff. A
late event takes back what its log's later events added, and they are counted again with it: that
is why the order of arrival does not matter.

An instant is the entries of one log that share a time.
"""

from typing import NamedTuple

from newsrank.core.ragged import Array
from newsrank.core.time import DAY
from newsrank.data.events import ANONYMOUS, CLICK, NO_REQUEST, SHOWN
from newsrank.signals.ages import note_sighting
from newsrank.signals.arrays import (
    COUNTED,
    COUNTED_AS_READ,
    KIND_BITS,
    REPEAT,
    Clock,
    Extent,
    Queued,
    State,
)
from newsrank.signals.columns import Counter
from newsrank.signals.compiling import helper, kernel
from newsrank.signals.counters import add_entry, add_instant, move_landmark
from newsrank.signals.lists import measure_lists
from newsrank.signals.logs import (
    clear_tally,
    find,
    keeps_requests,
    log_for,
    open_gap,
    reader_of,
    relocate,
    trim,
)
from newsrank.signals.reads import NO_ENTRY, flag_repeats, make_read_a_click

# Within this window, one reader's events on one article count only so often.
REPEAT_WINDOW = DAY
MAX_EXPOSURES = 5
MAX_CLICKS = 1
MAX_READS = 1

MAX_DOUBLINGS = 256  # of a weight, before the landmark moves on to keep it from overflowing


class Incoming(NamedTuple):
    """`Events`, as a kernel takes them."""

    time: Array
    user: Array
    article: Array
    kind: Array
    request: Array  # empty unless the logs keep requests


@kernel(allocates=False)
def feed(state: State, events: Incoming, start: int) -> tuple[int, int]:
    """Takes the events from `start` on.

    Returns where it stopped and, if that was because the logs are full, how much room it needs.
    """
    while start < len(events.time):
        time = events.time[start]
        log = _log_of_event(events, start)
        count = _instant_length(events, start)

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
            state.log_article[place + i] = events.article[start + i]
            state.log_flags[place + i] = events.kind[start + i]
            if keeps_requests(state):
                state.log_request[place + i] = events.request[start + i]
        flag_repeats(state, log, place, place + count)

        if is_late:
            _count_again(state, log, time)
            trim(state, log, state.clock[Clock.CUTOFF])
        start += count
    return start, 0


@kernel(allocates=False)
def advance(state: State, cutoff: int) -> None:
    """Counts the queued instants before `cutoff`."""
    clock = state.clock
    if cutoff <= clock[Clock.CUTOFF]:
        return
    if cutoff - clock[Clock.LANDMARK] > MAX_DOUBLINGS * min(state.half_lives):
        move_landmark(state, cutoff)
    while clock[Clock.QUEUE_START] < clock[Clock.QUEUE_END]:
        time = state.queue[clock[Clock.QUEUE_START], Queued.TIME]
        log = state.queue[clock[Clock.QUEUE_START], Queued.LOG]
        if time >= cutoff:
            break
        clock[Clock.QUEUE_START] += 1
        _count_instant(state, log, find(state, log, time), find(state, log, time + 1))
        trim(state, log, time + 1)
    clock[Clock.CUTOFF] = cutoff


@kernel(allocates=False)
def take_back(state: State, log: int, since: int) -> None:
    """Subtracts from the counters what a log's entries from `since` on have added."""
    start = find(state, log, since)
    counted_end = find(state, log, state.clock[Clock.CUTOFF])
    while start < counted_end:
        stop = find(state, log, state.log_time[start] + 1)
        add_instant(state, start, stop, -1.0)
        start = stop


@helper
def _count_again(state: State, log: int, since: int) -> None:
    start = find(state, log, since)
    counted_end = find(state, log, state.clock[Clock.CUTOFF])
    while start < counted_end:
        stop = find(state, log, state.log_time[start] + 1)
        _count_instant(state, log, start, stop)
        start = stop


@helper
def _log_of_event(events: Incoming, index: int) -> int:
    request = events.request[index] if len(events.request) else NO_REQUEST
    return log_for(events.user[index], request)


@helper
def _instant_length(events: Incoming, start: int) -> int:
    time = events.time[start]
    log = _log_of_event(events, start)
    stop = start + 1
    while stop < len(events.time) and events.time[stop] == time:
        if _log_of_event(events, stop) != log:
            break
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


@kernel(allocates=False)
def _count_instant(state: State, log: int, start: int, stop: int) -> None:
    """Adds the entries of one instant to the counters, but for repeats and those past a limit."""
    time = state.log_time[start]
    reader = reader_of(log)
    for entry in range(start, stop):
        note_sighting(state, state.log_article[entry], reader, time)
    _flag_counted(state, log, start, stop)
    if keeps_requests(state):
        measure_lists(state, log, start, stop)
    add_instant(state, start, stop, 1.0)
    for entry in range(start, stop):
        if state.log_flags[entry] == CLICK | REPEAT:
            _count_click_of_read(state, log, entry)


@helper
def _flag_counted(state: State, log: int, start: int, stop: int) -> None:
    tally = state.tally  # per article and counter, the reader's events so far
    has_reader = reader_of(log) != ANONYMOUS  # anonymous events have no limits
    window_start = find(state, log, state.log_time[start] - REPEAT_WINDOW) if has_reader else start
    for entry in range(window_start, stop):
        article = state.log_article[entry]
        kind = state.log_flags[entry] & KIND_BITS
        if state.log_flags[entry] & REPEAT:
            state.log_flags[entry] = kind | REPEAT
            continue
        if entry >= start:
            state.log_flags[entry] = _flags_for(
                kind,
                exposures=tally[article, Counter.EXPOSURES],
                clicks=tally[article, Counter.CLICKS],
                reads=tally[article, Counter.READS],
            )
        if has_reader:
            tally[article, Counter.EXPOSURES] += kind == SHOWN
            tally[article, Counter.CLICKS] += kind == CLICK
            tally[article, Counter.READS] += kind != SHOWN
    clear_tally(state, window_start, stop)


@helper
def _count_click_of_read(state: State, log: int, click: int) -> None:
    """A read that began with a pageview counts as a click from now on, at its own time."""
    read = make_read_a_click(state, log, click)
    if read == NO_ENTRY:
        return
    earlier_clicks = 0
    if reader_of(log) != ANONYMOUS:
        for entry in range(find(state, log, state.log_time[read] - REPEAT_WINDOW), read):
            is_click = (state.log_flags[entry] & (KIND_BITS | REPEAT)) == CLICK
            earlier_clicks += is_click and state.log_article[entry] == state.log_article[read]
    if earlier_clicks < MAX_CLICKS:
        state.log_flags[read] |= COUNTED
        add_entry(state, read, Counter.CLICKS, 1.0)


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
