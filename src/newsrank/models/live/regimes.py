"""Which events are arriving. Each case has its ranker, so that none relies on a stale counter."""

from enum import IntEnum

import numpy as np

from newsrank.core.ragged import Array, for_kernel
from newsrank.data.requests import Requests
from newsrank.models.live.inputs import GROUP_NEEDS, GROUPS, Group, Needs
from newsrank.signals.columns import COUNTERS, HALF_LIVES, Column, Counter, total_column
from newsrank.signals.compiling import helper, kernel

MIN_EVENTS = 5  # at a half-life of six hours
MIN_CLICK_RATE = 0.3  # the last hour's against the last days'
# The last hour's rate against the last days', below which a feed has stalled. Nights stay above.
QUIETEST = 0.02
LEAST_LISTS = 1e-6  # to divide by

_LIVES = len(HALF_LIVES)
_LAST_HOUR = HALF_LIVES.index(1)
_LAST_HOURS = HALF_LIVES.index(6)
_LAST_DAYS = HALF_LIVES.index(48)


class Regime(IntEnum):
    """The events that are arriving. The best case comes first."""

    ALL = 0
    READS = 1
    EXPOSURES = 2
    NONE = 3


_REGIMES = len(Regime)
_NEEDS_MET = {
    Regime.ALL: set(Needs),
    Regime.READS: {Needs.NOTHING, Needs.ANY_EVENTS, Needs.READS},
    Regime.EXPOSURES: {Needs.NOTHING, Needs.ANY_EVENTS, Needs.EXPOSURES},
    Regime.NONE: {Needs.NOTHING},
}


def trusted_groups(regime: Regime) -> set[Group]:
    return {group for group in GROUPS if GROUP_NEEDS[group] in _NEEDS_MET[regime]}


def possible_regimes(requests: Requests, prefer_exposures: bool = False) -> Array:
    """[requests, Regime]: whether the regime's signals are fresh in the candidates' market.

    With `prefer_exposures`, reads that have fallen far behind the exposures count as stale.
    """
    observed = for_kernel(requests.signals, np.float32)
    offsets = for_kernel(requests.candidates.offsets, np.int64)
    return _possible_regimes(observed, offsets, prefer_exposures)


@kernel()
def _possible_regimes(observed: Array, offsets: Array, prefer_exposures: bool) -> Array:
    possible = np.empty((len(offsets) - 1, _REGIMES), np.bool_)
    for request in range(len(possible)):
        totals = _market_totals(observed[offsets[request] : offsets[request + 1]])
        lists = totals[Counter.LISTS]
        clicks = totals[Counter.CLICKS]
        reads = totals[Counter.READS]

        has_exposures = _is_fresh(lists)
        has_clicks = clicks[_LAST_HOURS] >= MIN_EVENTS and _keeps_up(clicks, lists)
        has_reads = _is_fresh(reads) and (_keeps_up(reads, lists) or not prefer_exposures)

        possible[request, Regime.ALL] = has_exposures and has_clicks
        possible[request, Regime.READS] = has_reads
        possible[request, Regime.EXPOSURES] = has_exposures
        possible[request, Regime.NONE] = True
    return possible


@helper
def _market_totals(rows: Array) -> Array:
    """[Counter, half-lives]: those of the busiest market among the candidates'.

    An article of no market has the totals of all, which would hide that one's feed has stalled.
    """
    has_market = False
    for i in range(len(rows)):
        has_market |= rows[i, Column.HAS_MARKET] > 0

    totals = np.zeros((COUNTERS, _LIVES), np.float32)
    for i in range(len(rows)):
        if has_market and not rows[i, Column.HAS_MARKET]:
            continue
        for life in range(_LIVES):
            for counter in range(COUNTERS):
                total = rows[i, total_column(counter, life)]
                totals[counter, life] = max(totals[counter, life], total)
    return totals


@helper
def _is_fresh(totals: Array) -> bool:
    rate_now = totals[_LAST_HOUR] / HALF_LIVES[_LAST_HOUR]
    stalled_below = QUIETEST * totals[_LAST_DAYS] / HALF_LIVES[_LAST_DAYS]
    return totals[_LAST_HOURS] >= MIN_EVENTS and rate_now >= stalled_below


@helper
def _keeps_up(totals: Array, lists: Array) -> bool:
    """Whether the last hour's events are near what its lists usually bring."""
    usual_lists = max(lists[_LAST_DAYS], LEAST_LISTS)
    least = MIN_CLICK_RATE * lists[_LAST_HOUR] * totals[_LAST_DAYS] / usual_lists
    return totals[_LAST_HOUR] + 1 >= least
