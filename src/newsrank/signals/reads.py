"""Joins a log's clicks and pageviews into reads.

A read's first entry stands for it. The others are flagged as repeats, and no signal sees them. So a
log gives the same signals as its export, which holds one event for each read.
"""

from newsrank.data.events import ANONYMOUS, CLICK, NO_REQUEST, PAGEVIEW, SHOWN
from newsrank.data.meanings import continues_read, longest_pause
from newsrank.signals.arrays import KIND_BITS, REPEAT, Extent, State
from newsrank.signals.compiling import helper
from newsrank.signals.logs import MAX_LOG, end_of, reader_of, request_of

helper(continues_read)
helper(longest_pause)

NO_ENTRY = -1
_EARLIER = -1
_LATER = 1


@helper
def flag_repeats(state: State, log: int, start: int, stop: int) -> None:
    """Flags the new entries that continue a read, and the later ones that continue theirs."""
    for entry in range(start, stop):
        if (state.log_flags[entry] & KIND_BITS) == SHOWN:
            continue
        if _neighbour(state, log, entry, _EARLIER) != NO_ENTRY:
            state.log_flags[entry] |= REPEAT
        later = _neighbour(state, log, entry, _LATER)
        if later != NO_ENTRY:
            state.log_flags[later] |= REPEAT


@helper
def make_read_a_click(state: State, log: int, click: int) -> int:
    """For a click that is a repeat. Returns its read's first entry, if that was a pageview."""
    entry = _neighbour(state, log, click, _EARLIER)
    while entry != NO_ENTRY and (state.log_flags[entry] & KIND_BITS) == PAGEVIEW:
        if not state.log_flags[entry] & REPEAT:
            state.log_flags[entry] += CLICK - PAGEVIEW
            return entry
        entry = _neighbour(state, log, entry, _EARLIER)
    return NO_ENTRY


@helper
def _neighbour(state: State, log: int, entry: int, step: int) -> int:
    """The nearest entry of the same read in one direction, or NO_ENTRY."""
    is_anonymous = reader_of(log) == ANONYMOUS
    request = request_of(state, entry)
    if is_anonymous and request <= NO_REQUEST:
        return NO_ENTRY
    lowest = max(state.logs[log, Extent.START], entry - MAX_LOG)
    end = min(end_of(state, log), entry + MAX_LOG + 1)

    other = entry + step
    while lowest <= other < end:
        pause = abs(state.log_time[other] - state.log_time[entry])
        if not continues_read(pause, longest_pause(is_anonymous)):
            break
        if state.log_article[other] == state.log_article[entry]:
            is_same_reader = not is_anonymous or request_of(state, other) == request
            if is_same_reader and (state.log_flags[other] & KIND_BITS) != SHOWN:
                return other
        other += step
    return NO_ENTRY
