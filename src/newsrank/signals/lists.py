"""Measures the lists that request ids make. Each list weighs 1, which its impressions share.

A request's impressions may come at several instants, as a reader scrolls. Each makes the list
longer, so the earlier ones then give up some of their weight.
"""

from newsrank.data.events import NO_REQUEST, SHOWN, UNLISTED
from newsrank.data.meanings import REQUEST_LIFE
from newsrank.signals.arrays import COUNTED, KIND_BITS, State
from newsrank.signals.columns import Counter
from newsrank.signals.compiling import helper
from newsrank.signals.counters import add_entry
from newsrank.signals.logs import find

MAX_LENGTH = 1000  # a longer list counts as several, so that one id on everything costs little
_UNMEASURED = 0


@helper
def measure_lists(state: State, log: int, start: int, stop: int) -> None:
    """Gives the impressions of an instant that is not counted yet the lengths of their lists."""
    for entry in range(start, stop):
        state.log_length[entry] = 1 if state.log_request[entry] == UNLISTED else _UNMEASURED
    for entry in range(start, stop):
        request = state.log_request[entry]
        is_unmeasured = request > NO_REQUEST and state.log_length[entry] == _UNMEASURED
        if is_unmeasured and _is_in_list(state, entry, request):
            earliest = find(state, log, state.log_time[start] - REQUEST_LIFE + 1)
            _measure(state, request, earliest, start, stop)


@helper
def _measure(state: State, request: int, earliest: int, start: int, stop: int) -> None:
    """The entries from `earliest` to `start` are counted already, and those up to `stop` not."""
    length = 0
    list_start = stop
    for entry in range(earliest, stop):
        if _is_in_list(state, entry, request):
            length += 1
            list_start = min(list_start, entry)
    length = min(length, MAX_LENGTH)

    for entry in range(list_start, stop):
        former_length = state.log_length[entry]
        if former_length != length and _is_in_list(state, entry, request):
            if entry < start and state.log_flags[entry] & COUNTED:
                add_entry(state, entry, Counter.LISTS, 1 / length - 1 / former_length)
            state.log_length[entry] = length


@helper
def _is_in_list(state: State, entry: int, request: int) -> bool:
    return state.log_request[entry] == request and (state.log_flags[entry] & KIND_BITS) == SHOWN
