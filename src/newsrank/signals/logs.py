"""The logs of readers and of anonymous requests. Each is one stretch of the `log_` arrays."""

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import DAY
from newsrank.data.events import ANONYMOUS, NO_REQUEST
from newsrank.signals.arrays import (
    ANONYMOUS_LOG,
    FIRST_READER_LOG,
    REQUEST_LOGS,
    SCRATCH_COLUMNS,
    Clock,
    Extent,
    State,
)
from newsrank.signals.compiling import helper, kernel

MEMORY = 3 * DAY  # of a log
MAX_LOG = 2048  # entries kept per log


@helper
def log_for(reader: int, request: int) -> int:
    if reader != ANONYMOUS:
        return FIRST_READER_LOG + reader
    if request > NO_REQUEST:
        return ANONYMOUS_LOG + 1 + request % REQUEST_LOGS
    return ANONYMOUS_LOG


@helper
def reader_of(log: int) -> int:
    return log - FIRST_READER_LOG if log >= FIRST_READER_LOG else ANONYMOUS


@helper
def keeps_requests(state: State) -> bool:
    return len(state.log_request) > 0


@helper
def request_of(state: State, entry: int) -> int:
    return state.log_request[entry] if keeps_requests(state) else NO_REQUEST


@helper
def end_of(state: State, log: int) -> int:
    return state.logs[log, Extent.START] + state.logs[log, Extent.SIZE]


@helper
def find(state: State, log: int, time: int) -> int:
    """Where a log's entries from `time` on begin."""
    start = state.logs[log, Extent.START]
    return start + np.searchsorted(state.log_time[start : end_of(state, log)], time)


@helper
def trim(state: State, log: int, counted_until: int) -> None:
    """Drops the oldest instants of a log that has more than `MAX_LOG` counted entries."""
    start = state.logs[log, Extent.START]
    counted_end = find(state, log, counted_until)
    if counted_end - start > MAX_LOG:
        oldest_kept = state.log_time[counted_end - MAX_LOG]
        dropped = find(state, log, oldest_kept) - start
        state.logs[log, Extent.START] += dropped
        state.logs[log, Extent.SIZE] -= dropped
        state.logs[log, Extent.ROOM] -= dropped


@helper
def relocate(state: State, log: int, room: int) -> None:
    """Moves a log to the free part of the arrays, where it has `room` entries to itself."""
    target = state.clock[Clock.LOG_END]
    _move(state, state.logs[log, Extent.START], target, state.logs[log, Extent.SIZE])
    state.logs[log, Extent.START] = target
    state.logs[log, Extent.ROOM] = room
    state.clock[Clock.LOG_END] += room


@helper
def open_gap(state: State, log: int, place: int, count: int) -> None:
    """Lengthens a log by `count` entries at `place`, which the caller fills."""
    _move(state, place, place + count, end_of(state, log) - place)
    state.logs[log, Extent.SIZE] += count


@helper
def _move(state: State, source: int, target: int, count: int) -> None:
    for i in range(count - 1, -1, -1):  # backwards, as the two stretches may overlap
        state.log_time[target + i] = state.log_time[source + i]
        state.log_article[target + i] = state.log_article[source + i]
        state.log_flags[target + i] = state.log_flags[source + i]
        if keeps_requests(state):
            state.log_request[target + i] = state.log_request[source + i]
            state.log_length[target + i] = state.log_length[source + i]


@helper
def clear_tally(state: State, start: int, stop: int) -> None:
    """Zeroes the scratch space of these entries' articles."""
    for entry in range(start, stop):
        article = state.log_article[entry]
        for column in range(SCRATCH_COLUMNS):
            state.tally[article, column] = 0


@kernel()
def remembered(state: State) -> tuple[Array, Array]:
    """Per log, the start and the size of the part that has not expired."""
    starts = np.empty(len(state.logs), np.int64)
    sizes = np.empty(len(state.logs), np.int64)
    for log in range(len(state.logs)):
        starts[log] = find(state, log, state.clock[Clock.CUTOFF] - MEMORY)
        sizes[log] = end_of(state, log) - starts[log]
    return starts, sizes


@kernel()
def pack(source: Array, starts: Array, sizes: Array, target: Array) -> None:
    """Copies stretches of `source` to the beginning of `target`, one after another."""
    filled = 0
    for log in range(len(starts)):
        stretch = source[starts[log] : starts[log] + sizes[log]]
        place = target[filled : filled + sizes[log]]
        for i in range(len(stretch)):
            place[i] = stretch[i]
        filled += sizes[log]
