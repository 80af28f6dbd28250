"""Which events are arriving. Each case has its ranker, so that none relies on a counter that has gone stale."""

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, for_kernel
from newsrank.data.requests import Requests
from newsrank.models.live.features import GROUPS, Group
from newsrank.signals.kernels import CLICKS, LISTS, READS
from newsrank.signals.state import HALF_LIVES

# The best first, with the inputs that each can trust.
REGIMES: dict[str, set[Group]] = {
    "all": set(GROUPS),
    "reads": {"history", "text", "reads", "age", "visits"},
    "exposures": {"history", "text", "exposures", "age", "seen", "visits"},
    "none": {"history", "text"},
}
MIN_EVENTS = 5  # at a half-life of six hours
QUIETEST = 0.02  # the last hour's rate against the last days', below which a feed has stalled; nights stay above it
MIN_CLICK_RATE = 0.3  # the last hour's against the last days'
_HOUR, _HOURS, _DAYS, _LIVES = 2, 3, 4, len(HALF_LIVES)


def possible(requests: Requests, prefer_exposures: bool = False) -> Array:
    """[requests, REGIMES]: whether each regime's signals are fresh, in the market of the request's candidates.

    With `prefer_exposures`, reads that have fallen far behind the exposures count as stale.
    """
    return _possible(
        for_kernel(requests.signals, np.float32),
        for_kernel(requests.candidates.offsets, np.int64),
        prefer_exposures,
    )


@njit(cache=True)
def _is_fresh(totals: Array) -> bool:
    return (
        totals[_HOURS] >= MIN_EVENTS
        and totals[_HOUR] / HALF_LIVES[_HOUR] >= QUIETEST * totals[_DAYS] / HALF_LIVES[_DAYS]
    )


@njit(cache=True)
def _keeps_up(totals: Array, lists: Array) -> bool:
    return totals[_HOUR] + 1 >= MIN_CLICK_RATE * lists[_HOUR] * totals[_DAYS] / max(
        lists[_DAYS], 1e-6
    )


@njit(cache=True)
def _possible(observed: Array, offsets: Array, prefer_exposures: bool) -> Array:
    out = np.ones((len(offsets) - 1, 4), np.bool_)
    for r in range(len(out)):
        totals = np.zeros(4 * _LIVES, np.float32)
        for c in range(
            offsets[r], offsets[r + 1]
        ):  # an unknown article has no market, and so no totals
            for at in range(len(totals)):
                totals[at] = max(totals[at], observed[c, len(totals) + at])
        counters = totals.reshape(4, _LIVES)
        lists, clicks, reads = counters[LISTS], counters[CLICKS], counters[READS]
        out[r, 0] = _is_fresh(lists) and clicks[_HOURS] >= MIN_EVENTS and _keeps_up(clicks, lists)
        out[r, 1] = _is_fresh(reads) and (_keeps_up(reads, lists) or not prefer_exposures)
        out[r, 2] = _is_fresh(lists)
    return out
