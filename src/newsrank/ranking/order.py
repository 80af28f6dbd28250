"""From scores to an order."""

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.data.requests import Requests, tie_breakers

_SIGN_BIT = 31


def check_finite(scores: Array) -> None:
    if not np.isfinite(scores).all():
        raise UserError(
            "The model gives scores that are not numbers. "
            "Train it again with a lower learning_rate."
        )


def best_first(requests: Requests, scores: Array, hashes: Array) -> Array:
    """Indices of the candidates, request by request and best first. Lots settle ties."""
    # Sorting one integer key is several times faster than sorting by two columns.
    keys = (requests.candidates.rows << 32) | _as_sortable_bits(-scores)
    order = np.argsort(keys)

    equal_to_next = np.flatnonzero(np.diff(keys[order]) == 0)
    if len(equal_to_next):
        tied_places = np.union1d(equal_to_next, equal_to_next + 1)
        tied = order[tied_places]
        lots = tie_breakers(requests, hashes)[tied]
        order[tied_places] = tied[np.lexsort((lots, keys[tied]))]
    return order


def _as_sortable_bits(values: Array) -> Array:
    """Integers from 0 to 2**32 that are in the same order as these floats."""
    floats = values.astype(np.float32) + np.float32(0)  # adding zero turns -0 into 0
    bits = floats.view(np.int32).astype(np.int64)
    # A negative float's other bits grow as it falls, so they are flipped.
    flipped_if_negative = (bits >> _SIGN_BIT) & 0x7FFFFFFF
    return (bits ^ flipped_if_negative) + (1 << _SIGN_BIT)
