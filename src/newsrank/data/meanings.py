"""What a read, a list, an age and a share of reads are.

The importer, replay, the server and its export all call these functions. The signals compile
several into their kernels, so those use only what Numba can.
"""

from enum import IntEnum

import numpy as np

from newsrank.core.ragged import Array
from newsrank.core.time import ALWAYS, DAY, MINUTE, NEVER
from newsrank.data.events import ANONYMOUS, NO_REQUEST, UNLISTED

# Reads

READ_PAUSE = 30 * MINUTE
REQUEST_LIFE = 3 * DAY  # an id that comes back after so long is another request's


def longest_pause(is_anonymous: bool) -> int:
    """What `continues_read` takes for a known reader, or for the anonymous reader of one request.

    An anonymous read with no request id repeats nothing, and always counts.
    """
    return REQUEST_LIFE if is_anonymous else READ_PAUSE


def continues_read(pause: Array | int, longest: Array | int) -> Array | bool:
    """Whether a click or a pageview belongs to the same read as the one `pause` before it.

    Both are one reader's, of one article. A read has the time of its first event, and is a click
    if any of its events is.
    """
    return pause < longest


# Lists


def request_keys(users: Array, has_id: Array, id_hashes: Array) -> Array:
    """`Events.request`, from 64-bit hashes of the events' request ids.

    A list is one reader's impressions with one request id. Without an id, it is those of one known
    reader at one instant. Anonymous impressions at one instant may be many readers'.
    """
    positive_hashes = np.maximum(id_hashes & np.iinfo(np.int64).max, 1)
    without_id = np.where(users == ANONYMOUS, UNLISTED, NO_REQUEST)
    return np.where(has_id, positive_hashes, without_id)


# Ages

SILENCE = DAY  # what one witness saw longer than this before anyone else may have a wrong clock
WRONG_YEAR = 360 * DAY  # one witness alone is not believed about a time so long ago
SEVERAL = ALWAYS  # in place of a witness


class Sighting(IntEnum):
    """The events on one article in one day. All three are NEVER where there is no such day."""

    FIRST = 0  # the time of the earliest
    LAST = 1
    WITNESS = 2  # whose they are, as `witness_of` gives it, or SEVERAL


def stated_birth(published: int, updated: int, time: int) -> int:
    """What an article's age runs from at `time`, whatever the events say. NEVER if none has come.

    An update from before publication, as a scheduled article has, doesn't make it older.
    """
    if published <= time:
        return updated if published < updated <= time else published
    return updated if updated <= time else NEVER


def witness_of(user: int, time: int) -> int:
    """Whose clock dated an event. Anonymous events of one half hour may all be one visitor's."""
    return user if user != ANONYMOUS else -1 - abs(time // READ_PAUSE)


def confirmed_first_sight(days: Array) -> int:
    """When an article with no stated time began to be seen, from its earliest `Sighting`s.

    That is the start of the first stretch without a silence in which two witnesses saw it, or
    NEVER. So neither a wrong clock nor an editor's preview makes it older.
    """
    start = NEVER
    witness = NEVER
    for i in range(len(days)):
        if days[i, Sighting.FIRST] == NEVER:
            break
        if i == 0 or days[i, Sighting.FIRST] - days[i - 1, Sighting.LAST] > SILENCE:
            start = days[i, Sighting.FIRST]
            witness = days[i, Sighting.WITNESS]
        if witness == SEVERAL or days[i, Sighting.WITNESS] != witness:
            return start
    return NEVER


def unconfirmed_first_sight(days: Array, time: int) -> int:
    """What stands in for `confirmed_first_sight` at `time`, while that is NEVER."""
    for i in range(len(days)):
        if days[i, Sighting.FIRST] > time - WRONG_YEAR:
            return days[i, Sighting.FIRST]
    return NEVER


# Shares

NO_MARKET = 0  # the number of the blank market, whose articles are shown in all markets


def audience_total(totals: Array, market: int) -> float:
    """What the count of an article in `market` is a share of. `totals` has each market's sum.

    It is all that the readers who could be shown the article could be shown. Events don't say
    where a reader is, so all that is done with the articles of no market counts in every market.
    """
    if market == NO_MARKET:
        return totals.sum()
    return totals[market] + totals[NO_MARKET]
