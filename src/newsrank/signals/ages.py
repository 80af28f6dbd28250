"""When each article appeared: at its stated time, or else when it began to be seen.

The earliest few days on which an article was seen are kept. They are the same days in any order
of arrival.
"""

from newsrank.core.ragged import Array
from newsrank.core.time import DAY, NEVER
from newsrank.data.meanings import (
    SEVERAL,
    WRONG_YEAR,
    Sighting,
    confirmed_first_sight,
    stated_birth,
    unconfirmed_first_sight,
    witness_of,
)
from newsrank.signals.arrays import State
from newsrank.signals.compiling import helper

helper(confirmed_first_sight)
helper(stated_birth)
helper(unconfirmed_first_sight)
helper(witness_of)


@helper
def birth(state: State, article: int, time: int) -> int:
    """As far as is known at `time`; else NEVER."""
    stated = stated_birth(state.published[article], state.updated[article], time)
    if stated != NEVER:
        return stated
    first_seen = state.first_seen[article]
    if first_seen > time - WRONG_YEAR or state.is_confirmed[article]:
        return first_seen
    return unconfirmed_first_sight(state.sightings[article], time)


@helper
def note_sighting(state: State, article: int, reader: int, time: int) -> None:
    """Noting an event again changes nothing."""
    if state.is_confirmed[article] and time >= state.first_seen[article]:
        return
    days = state.sightings[article]
    _add_to_days(days, witness_of(reader, time), time)
    confirmed = confirmed_first_sight(days)
    if confirmed != NEVER:
        state.first_seen[article] = confirmed
        state.is_confirmed[article] = True
    elif not state.is_confirmed[article]:  # else stray days have crowded the true ones out
        state.first_seen[article] = days[0, Sighting.FIRST]


@helper
def _add_to_days(days: Array, witness: int, time: int) -> None:
    place = 0
    while place < len(days) and days[place, Sighting.FIRST] // DAY < time // DAY:
        place += 1
    if place == len(days):
        return

    if days[place, Sighting.FIRST] // DAY == time // DAY:
        days[place, Sighting.FIRST] = min(days[place, Sighting.FIRST], time)
        days[place, Sighting.LAST] = max(days[place, Sighting.LAST], time)
        if days[place, Sighting.WITNESS] != witness:
            days[place, Sighting.WITNESS] = SEVERAL
        return

    for later in range(len(days) - 1, place, -1):
        for column in range(days.shape[1]):
            days[later, column] = days[later - 1, column]
    days[place, Sighting.FIRST] = time
    days[place, Sighting.LAST] = time
    days[place, Sighting.WITNESS] = witness
