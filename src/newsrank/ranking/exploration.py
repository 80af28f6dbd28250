"""New articles get a few places by lot, so that they can earn their first clicks."""

import numpy as np

from newsrank.core.hashing import hash_ids, mix
from newsrank.core.ragged import Array
from newsrank.core.time import HOUR
from newsrank.models.scorer import Scorer
from newsrank.ranking.pool import Pool
from newsrank.ranking.query import Query

NEW_FOR = 3 * HOUR
_STEPS = 1024  # of the random fraction that rounds the number of places


def draw_new_articles(
    scorer: Scorer, query: Query, pool: Pool, candidates: Array, places: int
) -> Array:
    """Indices of the candidates that win a place. A reader and a time always draw the same."""
    model = scorer.model
    no_winners = np.empty(0, np.int64)
    if not model.exploration:
        return no_winners

    reader_and_time = mix(hash_ids([query.user]), query.time)
    lot = int(mix(reader_and_time, model.settings.seed)[0])
    fraction = lot % _STEPS / _STEPS
    count = min(int(model.exploration * places + fraction), places - 1)
    if count <= 0:
        return no_winners

    new = np.flatnonzero(pool.births_of(candidates) > query.time - NEW_FOR)
    tickets = mix(scorer.hashes[candidates[new]], lot)
    return new[np.argsort(tickets)[:count]]


def with_winners(order: Array, winners: Array, places: int) -> Array:
    """`order`, with the winners that need it moved into the last of the first `places`."""
    if not len(winners):
        return order
    safely_in = order[: places - len(winners)]
    moved = winners[~np.isin(winners, safely_in)]
    others = order[~np.isin(order, moved)]
    ahead = places - len(moved)
    return np.concatenate([others[:ahead], moved, others[ahead:]])
