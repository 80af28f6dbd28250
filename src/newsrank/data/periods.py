"""When a log begins and ends, which a few wrong clocks can't move.

A *stray* is one of a few moments at either end of a log that a long silence parts from the rest.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import DAY, HOUR
from newsrank.data.events import ANONYMOUS, Events
from newsrank.data.impressions import Impressions

# How many strays each end may have: the greater of these two.
MAX_STRAY_SHARE = 0.02
FEW = 10  # but at most a fifth of the log

# A silence is long if it is several times any in the middle of the log, and at least this long.
LONG_SILENCE_FACTOR = 4
MIN_SILENCE = 6 * HOUR
# A small log shows too little of its rhythm to tell by less than a week. And an outage in the
# middle of a log doesn't excuse a week, unless the log is thin throughout.
WEEK = 7 * DAY
SMALL_LOG = 200
THIN_LOG_FACTOR = 20  # mean gaps

# Many readers at a usual rate are the traffic on the other side of an outage.
MANY_READERS = 20
USUAL_RATE_SHARE = 0.05

_LAST_EVENTS = 1_000_000  # enough to see where a log ends


class Period(NamedTuple):
    first: int
    last: int

    def holds(self, times: Array) -> Array:
        return (times >= self.first) & (times <= self.last)


def main_period(times: Array, users: Array) -> Period:
    """From the first to the last of `times` that is no stray. They may be in any order."""
    ordered = np.sort(times)
    count = len(ordered)
    most_strays = max(int(MAX_STRAY_SHARE * count), min(FEW, count // 5))
    if not most_strays:
        return Period(int(ordered[0]), int(ordered[-1]))

    middle = ordered[most_strays:-most_strays]
    long_silence = _long_silence(middle)
    if np.diff(ordered).max() <= long_silence:
        return Period(int(ordered[0]), int(ordered[-1]))

    readers = users[np.argsort(times, kind="stable")]
    edge = most_strays + 1
    early = _count_strays(ordered[:edge], readers[:edge], middle, long_silence)
    late = _count_strays(ordered[::-1][:edge], readers[::-1][:edge], middle, long_silence)
    return Period(int(ordered[early]), int(ordered[-1 - late]))


def period_of(split: Impressions) -> Period:
    """When a split that isn't empty begins and ends."""
    return main_period(split.time, split.user)


def end_of_log(events: Events, splits: Iterable[Impressions]) -> int:
    """The instant after the last event or impression that is no stray."""
    sources: list[Events | Impressions] = [events.take(slice(-_LAST_EVENTS, None)), *splits]
    times = np.concatenate([source.time for source in sources])
    users = np.concatenate([source.user for source in sources])
    if not len(times):
        return 1
    is_new_moment = np.ones(len(times), bool)  # the impressions of a list count once
    is_new_moment[1:] = (np.diff(times) != 0) | (np.diff(users) != 0)
    return main_period(times[is_new_moment], users[is_new_moment]).last + 1


def _long_silence(middle: Array) -> float:
    gaps = np.diff(middle)
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return WEEK
    shortest = WEEK if len(middle) < SMALL_LOG else MIN_SILENCE
    longest = max(WEEK, THIN_LOG_FACTOR * float(gaps.mean()))
    return float(np.clip(LONG_SILENCE_FACTOR * float(gaps.max()), shortest, longest))


def _count_strays(edge: Array, readers: Array, middle: Array, long_silence: float) -> int:
    """`edge` has the times at one end of the log, the outermost first."""
    silences = np.abs(np.diff(edge))
    span = int(middle[-1] - middle[0])
    strays = 0
    for last in np.flatnonzero(silences > long_silence).tolist():
        group = slice(strays, last + 1)
        may_be_outage = silences[last] < span
        if may_be_outage and _is_traffic(edge[group], readers[group], len(middle) / span):
            break
        strays = last + 1
    return strays


def _is_traffic(times: Array, readers: Array, usual_rate: float) -> bool:
    is_anonymous = readers == ANONYMOUS
    reader_count = len(np.unique(readers[~is_anonymous])) + int(is_anonymous.sum())
    usual_count = usual_rate * float(np.ptp(times))
    return reader_count >= MANY_READERS and len(times) >= USUAL_RATE_SHARE * usual_count
