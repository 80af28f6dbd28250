"""Which events of one log are also in another, as when an export overlaps a server's store."""

import numpy as np
import polars as pl
from numba import njit

from newsrank.core.ragged import Array, for_kernel
from newsrank.data.events import SHOWN
from newsrank.data.meanings import READ_PAUSE

TOLERANCE = READ_PAUSE  # two systems date one event differently, but by less than this


def not_among(events: pl.DataFrame, known: pl.DataFrame) -> pl.DataFrame:
    """The events that `known` lacks. Both have `time`, `user`, `article` and `kind`.

    Each known event stands for at most one other: one of the same reader, on the same article, at
    nearly the same time, and a read if it is a read.
    """
    if events.is_empty() or known.is_empty():
        return events
    own = _sorted_by_key(events)
    other = _sorted_by_key(known)
    is_paired = _pair_off(
        for_kernel(own["key"].to_numpy()),
        for_kernel(own["time"].to_numpy()),
        for_kernel(other["key"].to_numpy()),
        for_kernel(other["time"].to_numpy()),
        TOLERANCE,
    )
    is_new = np.ones(len(events), bool)
    is_new[own["row"].to_numpy()[is_paired]] = False
    return events.filter(is_new)


def _sorted_by_key(events: pl.DataFrame) -> pl.DataFrame:
    ids = pl.col("user", "article").cast(pl.String)
    key = pl.struct(ids, is_shown=pl.col("kind") == SHOWN).hash()
    keyed = events.select("time", key=key).with_row_index("row")
    return keyed.drop_nulls("time").sort("key", "time")


@njit(cache=True, nogil=True)
def _pair_off(
    keys: Array, times: Array, other_keys: Array, other_times: Array, tolerance: int
) -> Array:
    """Walks through two logs that are sorted by key and time, and marks the first's paired rows."""
    is_paired = np.zeros(len(keys), np.bool_)
    own = 0
    other = 0
    while own < len(keys) and other < len(other_keys):
        if keys[own] != other_keys[other]:
            own_is_behind = keys[own] < other_keys[other]
        elif abs(times[own] - other_times[other]) >= tolerance:
            own_is_behind = times[own] < other_times[other]
        else:
            is_paired[own] = True
            own += 1
            other += 1
            continue
        if own_is_behind:
            own += 1
        else:
            other += 1
    return is_paired
