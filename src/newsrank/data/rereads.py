"""Clicks on an article that their own history holds already.

A few are readers who come back to a story. If most are, the histories were made after the clicks,
and a model need only look the answer up.
"""

from typing import NamedTuple

import numpy as np

from newsrank.core.progress import log
from newsrank.core.ragged import Array
from newsrank.data.impressions import Impressions, Protocol

MAX_USUAL_SHARE = 0.5
_READS_AT_ONCE = 1 << 20
_POSITION_BITS = 32


class Rereads(NamedTuple):
    clicks: int
    in_history: int

    def warn_if_most(self, split_name: str) -> None:
        if self.in_history > MAX_USUAL_SHARE * self.clicks:
            log.warning(
                "%s of the %s clicks in %s are already in their history, so results on it will be "
                "too good. Make each history from only the reads before its impression, and check "
                "that no read is dated before the list that led to it.",
                f"{self.in_history:,}",
                f"{self.clicks:,}",
                split_name,
            )


def count_rereads(split: Impressions, protocol: Protocol) -> Rereads:
    """For a split with labels. The time that it takes follows the reads plus the clicks."""
    clicks = np.flatnonzero(split.clicked.values)
    rows = split.candidates.rows_at(clicks)
    by_history = np.argsort(split.history_start[rows])
    rows = rows[by_history]
    articles = split.candidates.values[clicks[by_history]]
    starts = split.history_start[rows]
    ends = (split.live_end if protocol == "live" else split.static_end)[rows]

    in_history = 0
    bounds = np.searchsorted(starts, np.arange(0, len(split.timeline), _READS_AT_ONCE))
    for first, stop in zip(bounds, [*bounds[1:], len(starts)], strict=False):
        if first < stop:
            batch = slice(first, stop)
            in_history += _count_found(split.timeline, articles[batch], starts[batch], ends[batch])
    return Rereads(len(clicks), in_history)


def _count_found(timeline: Array, articles: Array, starts: Array, ends: Array) -> int:
    """How many of the articles are in their own slice of the timeline."""
    offset = starts.min()
    reads = timeline[offset : ends.max()]
    positions = np.flatnonzero(np.isin(reads, articles, kind="table"))
    read_keys = np.sort(_key(reads[positions], positions))

    # The first read of each article from the start of its slice on, if there is one.
    found = np.searchsorted(read_keys, _key(articles, starts - offset))
    next_reads = np.append(read_keys, np.iinfo(np.int64).max)[found]
    return int(np.count_nonzero(next_reads < _key(articles, ends - offset)))


def _key(articles: Array, positions: Array) -> Array:
    """One number that sorts by article and then by position."""
    return (articles.astype(np.int64) << _POSITION_BITS) | positions
