"""The inputs of `live`'s rankers: each one's name, group and label. `features` works them out.

A row of the input table holds the `Input`s three times: as they are, less the list's mean, and
less the list's best. Then come the `RequestInput`s.

Saved rankers refer to inputs by name, so an input may be added or moved anywhere. It must keep
its name and its meaning: one that is worked out in a new way needs a new name.
"""

from collections.abc import Collection
from enum import Enum, IntEnum, auto
from typing import Literal, NamedTuple, Self, get_args

import numpy as np

from newsrank.core.ragged import Array
from newsrank.signals.columns import HALF_LIVES

Group = Literal["history", "text", "reads", "exposures", "click_rate", "age", "seen", "visits"]
GROUPS: tuple[Group, ...] = get_args(Group)


class Needs(Enum):
    """The events that have to be arriving for a group's inputs to be trusted."""

    NOTHING = auto()
    ANY_EVENTS = auto()
    READS = auto()
    EXPOSURES = auto()
    EXPOSURES_AND_CLICKS = auto()


GROUP_NEEDS: dict[Group, Needs] = {
    "history": Needs.NOTHING,
    "text": Needs.NOTHING,
    "reads": Needs.READS,
    "exposures": Needs.EXPOSURES,
    "click_rate": Needs.EXPOSURES_AND_CLICKS,
    "age": Needs.ANY_EVENTS,
    "seen": Needs.EXPOSURES,
    "visits": Needs.ANY_EVENTS,
}

_HALF_LIFE_LABELS = {0.05: "3 min", 0.2: "12 min", 1.0: "1 h", 6.0: "6 h", 48.0: "2 days"}


class InputColumn(NamedTuple):
    name: str  # unique; what a saved ranker holds
    label: str  # what an explanation shows; the same for an input's three columns
    group: Group


class Input(IntEnum):
    """What is known of one candidate. A member's value is its column.

    One that is declared with half-lives has a column for each, from its value on.
    """

    group: Group
    label: str
    half_lives: tuple[float, ...]

    def __new__(cls, group: Group, label: str, half_lives: tuple[float, ...] = ()) -> Self:
        column = sum(len(earlier.columns()) for earlier in cls.__members__.values())
        member = int.__new__(cls, column)
        member._value_ = column
        member.group = group
        member.label = label
        member.half_lives = half_lives
        return member

    def columns(self) -> list[InputColumn]:
        name = self.name.lower()
        if not self.half_lives:
            return [InputColumn(name, self.label, self.group)]
        return [
            InputColumn(
                f"{name}_{hours:g}h", f"{self.label} ({_HALF_LIFE_LABELS[hours]})", self.group
            )
            for hours in self.half_lives
        ]

    CONTENT_SCORE = "history", "content score"
    HISTORY_MATCH = "history", "match with the history"
    RECENT_MATCH = "history", "match with recent clicks"
    LAST_MATCH = "history", "match with the last click"
    BEST_MATCH = "history", "best match with one click"
    THIRD_BEST_MATCH = "history", "third best match"
    CATEGORY_SHARE = "history", "category's share of the history"
    SUBCATEGORY_SHARE = "history", "subcategory's share of the history"
    RECENT_CATEGORY_SHARE = "history", "category's share of recent clicks"
    IN_HISTORY = "history", "in the history"

    APPEAL = "text", "appeal of the text"

    READ_SHARE = "reads", "share of reads", HALF_LIVES
    READ_RISE = "reads", "rise in reads", HALF_LIVES[:-1]

    EXPOSURE_SHARE = "exposures", "share of exposures", HALF_LIVES
    EXPOSURE_RISE = "exposures", "rise in exposures", HALF_LIVES[:-1]
    SHORT_LISTS = "exposures", "shown in short lists"

    CLICKS_OVER_EXPECTED = "click_rate", "clicks over expected", HALF_LIVES

    AGE = "age", "age"

    TIMES_SHOWN = "seen", "times shown to the reader"
    TIMES_SHOWN_IN_VISIT = "seen", "times shown in this visit"
    HOURS_SINCE_SHOWN = "seen", "hours since shown to the reader"

    NEW_SINCE_VISIT = "visits", "published since the last visit"
    READS_SINCE_BIRTH = "visits", "the reader's reads since it appeared"
    AGE_AGAINST_LAST_READ = "visits", "age against the last article read"


_PLAIN = [column for member in Input for column in member.columns()]
_LESS_MEAN = [column._replace(name=f"{column.name}:less_mean") for column in _PLAIN]
_LESS_BEST = [column._replace(name=f"{column.name}:less_best") for column in _PLAIN]
_OF_CANDIDATE = _PLAIN + _LESS_MEAN + _LESS_BEST
PLAIN_COLUMNS = len(_PLAIN)


class RequestInput(IntEnum):
    """What is the same for all candidates of a request. A member's value is its column."""

    group: Group
    label: str

    def __new__(cls, group: Group, label: str) -> Self:
        column = len(_OF_CANDIDATE) + len(cls.__members__)
        member = int.__new__(cls, column)
        member._value_ = column
        member.group = group
        member.label = label
        return member

    HISTORY_LENGTH = "history", "length of the history"
    LIST_LENGTH = "text", "length of the list"
    HOURS_SINCE_EVENT = "visits", "hours since the reader's last event"
    HOURS_SINCE_VISIT = "visits", "hours since the reader's last visit"


_OF_REQUEST = [InputColumn(each.name.lower(), each.label, each.group) for each in RequestInput]
INPUT_COLUMNS = (*_OF_CANDIDATE, *_OF_REQUEST)


def columns_of(groups: Collection[Group]) -> Array:
    """The numbers of these groups' columns."""
    return np.flatnonzero([column.group in groups for column in INPUT_COLUMNS])
