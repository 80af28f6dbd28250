"""The arrays that hold the signals' state. Snapshots keep them by these names and numbers."""

from enum import IntEnum
from typing import NamedTuple

from newsrank.core.ragged import Array

ANONYMOUS_LOG = 0  # for all events without a reader; reader n has the log n + 1

# The bits of a log entry's flags
KIND_BITS = 3  # SHOWN, CLICK or PAGEVIEW
COUNTED = 4  # as an exposure or a click
COUNTED_AS_READ = 8

SCRATCH_COLUMNS = 4


class Clock(IntEnum):
    CUTOFF = 0  # the counters hold the events before this time
    LANDMARK = 1  # an event at this time has the weight 1
    LOG_END = 2  # where the free part of the `log_` arrays begins
    QUEUE_START = 3  # the part of `queue` that is in use
    QUEUE_END = 4


class Extent(IntEnum):
    """Where one log lies in the `log_` arrays."""

    START = 0
    SIZE = 1
    ROOM = 2  # the size that it can reach without moving


class Queued(IntEnum):
    """An instant of one log, whose entries are not counted yet."""

    TIME = 0
    LOG = 1


class State(NamedTuple):
    clock: Array  # [Clock]
    half_lives: Array  # microseconds
    counts: Array  # [articles, Counter, half-lives]
    totals: Array  # [markets, Counter, half-lives]
    market: Array  # [articles]
    published: Array  # [articles]
    first_seen: Array  # [articles]
    tally: Array  # [articles, SCRATCH_COLUMNS]: scratch space, zero between calls
    logs: Array  # [readers + 1, Extent]
    log_time: Array  # [entries]
    log_article: Array  # [entries]
    log_flags: Array  # [entries]
    queue: Array  # [instants, Queued], in time order
