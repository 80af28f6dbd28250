"""The arrays that hold the signals' state. Snapshots keep them by these names and numbers."""

from enum import IntEnum
from typing import NamedTuple

from newsrank.core.ragged import Array

# The numbers of the logs
ANONYMOUS_LOG = 0  # for the events that have neither a reader nor a request
REQUEST_LOGS = 4096  # so many follow it. Anonymous requests share them, each under its own key.
FIRST_READER_LOG = ANONYMOUS_LOG + 1 + REQUEST_LOGS

# The bits of a log entry's flags
KIND_BITS = 3  # SHOWN, CLICK or PAGEVIEW
COUNTED = 4  # as an exposure or a click
COUNTED_AS_READ = 8
REPEAT = 16  # it continues a read

SCRATCH_COLUMNS = 4
SIGHTED_DAYS = 5  # the earliest that are kept of each article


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
    updated: Array  # [articles]
    sightings: Array  # [articles, SIGHTED_DAYS, Sighting]
    first_seen: Array  # [articles]: what the sightings come to
    is_confirmed: Array  # [articles]: whether two witnesses bear `first_seen` out
    tally: Array  # [articles, SCRATCH_COLUMNS]: scratch space, zero between calls
    logs: Array  # [FIRST_READER_LOG + readers, Extent]; each log is in time order
    log_time: Array  # [entries]
    log_article: Array  # [entries]
    log_flags: Array  # [entries]
    log_request: Array  # [entries], or empty until events bring requests
    log_length: Array  # likewise: the length of its list, as an impression is counted now
    queue: Array  # [instants, Queued], in time order
