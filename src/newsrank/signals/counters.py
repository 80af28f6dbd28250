"""The decaying counters over all readers.

A counter holds each event's weight times 2 ** ((time - landmark) / half-life), so adding is all
that an update does.
"""

from newsrank.data.events import NO_REQUEST, SHOWN
from newsrank.signals.arrays import COUNTED, COUNTED_AS_READ, KIND_BITS, Clock, State
from newsrank.signals.columns import COUNTERS, Counter
from newsrank.signals.compiling import helper
from newsrank.signals.logs import request_of


@helper
def decay(state: State, life: int, time: int) -> float:
    """What a counter is multiplied by to give its value at `time`."""
    return 2.0 ** ((state.clock[Clock.LANDMARK] - time) / state.half_lives[life])


@helper
def move_landmark(state: State, time: int) -> None:
    for life in range(len(state.half_lives)):
        factor = decay(state, life, time)
        for table in (state.counts, state.totals):
            for row in range(len(table)):
                for counter in range(COUNTERS):
                    table[row, counter, life] *= factor
    state.clock[Clock.LANDMARK] = time


@helper
def add_entry(state: State, entry: int, counter: int, amount: float) -> None:
    """Adds to one counter of an entry's article, at the entry's time."""
    article = state.log_article[entry]
    for life in range(len(state.half_lives)):
        weight = amount * _weight(state, life, state.log_time[entry])
        state.counts[article, counter, life] += weight
        state.totals[state.market[article], counter, life] += weight


@helper
def add_instant(state: State, start: int, stop: int, sign: float) -> None:
    """Adds the entries of one instant to the counters that their flags name, or subtracts them."""
    counts = state.counts
    totals = state.totals
    shown_without_request = 0  # these are one list
    for entry in range(start, stop):
        is_shown = (state.log_flags[entry] & KIND_BITS) == SHOWN
        shown_without_request += is_shown and request_of(state, entry) == NO_REQUEST

    for life in range(len(state.half_lives)):
        weight = sign * _weight(state, life, state.log_time[start])
        weight_without_request = weight / max(shown_without_request, 1)
        for entry in range(start, stop):
            article = state.log_article[entry]
            market = state.market[article]
            flags = state.log_flags[entry]
            if flags & COUNTED and (flags & KIND_BITS) == SHOWN:
                list_weight = weight_without_request
                if request_of(state, entry) != NO_REQUEST:
                    list_weight = weight / state.log_length[entry]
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


@helper
def _weight(state: State, life: int, time: int) -> float:
    return 2.0 ** ((time - state.clock[Clock.LANDMARK]) / state.half_lives[life])
