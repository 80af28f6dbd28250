"""What each column of `Signals.observe` is. The table has a row per candidate.

A row begins with the `Column`s. Then, for each half-life, it has the article's `Counter`s, and
the same counters summed over all that the article's readers could be shown.
"""

from dataclasses import dataclass
from enum import IntEnum, auto

from newsrank.core.ragged import Array
from newsrank.signals.compiling import helper

HALF_LIVES = (0.05, 0.2, 1.0, 6.0, 48.0)  # hours; the counters' usual ones


class Column(IntEnum):
    """The signals that don't decay. All but two come from the reader's own log.

    The hours since something that the log doesn't hold are the hours that a log remembers.
    """

    AGE = 0  # hours since the article was updated or published, or else began to be seen
    TIMES_SHOWN = auto()
    TIMES_SHOWN_IN_VISIT = auto()
    HOURS_SINCE_SHOWN = auto()
    READ = auto()  # 1 if the reader has read the article
    READS_SINCE_BIRTH = auto()  # how many articles the reader has read since this one appeared
    AGE_OF_LAST_READ = auto()  # the age now of the article that the reader read last
    HOURS_SINCE_EVENT = auto()  # since the reader's last event of any kind
    HOURS_SINCE_VISIT = auto()  # since the end of the visit before this one
    HAS_MARKET = auto()  # 1 if the article is for one market only


class Counter(IntEnum):
    """The decaying counts over all readers. Snapshots hold them by these numbers."""

    EXPOSURES = 0
    CLICKS = 1
    READS = 2  # clicks and pageviews
    LISTS = 3  # exposures, each weighted by one over the length of its list


COUNTERS = len(Counter)
_FIRST_COUNT = len(Column)
_COLUMNS_PER_HALF_LIFE = 2 * COUNTERS


@helper
def count_column(counter: int, life: int) -> int:
    """Where the article's count is, at the half-life with the index `life`."""
    return _FIRST_COUNT + life * _COLUMNS_PER_HALF_LIFE + counter


@helper
def total_column(counter: int, life: int) -> int:
    """Where the total is that the article's count is a share of."""
    return count_column(counter, life) + COUNTERS


def row_length(half_lives: int) -> int:
    return _FIRST_COUNT + half_lives * _COLUMNS_PER_HALF_LIFE


@dataclass(frozen=True)
class Observed:
    """Reads a table from `Signals.observe` by name.

    Example:
        >>> observed = Observed(requests.signals)
        >>> ages = observed[Column.AGE]
        >>> reads_in_six_hours = observed.count(Counter.READS)[:, HALF_LIVES.index(6)]
    """

    table: Array

    def __getitem__(self, column: Column) -> Array:
        """[candidates]"""
        return self.table[:, column]

    def count(self, counter: Counter) -> Array:
        """[candidates, half-lives]"""
        return self.table[:, count_column(counter, 0) :: _COLUMNS_PER_HALF_LIFE]

    def total(self, counter: Counter) -> Array:
        """The same over the candidate's market and of none; over all if it has none."""
        return self.table[:, total_column(counter, 0) :: _COLUMNS_PER_HALF_LIFE]
