"""From the pool to one reader's ranked list. Evaluation, the library and the server all choose this way."""

from dataclasses import dataclass, replace

import numpy as np

from newsrank.core.hashing import hash_ids, mix
from newsrank.core.ragged import Array, Ragged
from newsrank.core.time import HOUR
from newsrank.data.requests import Requests, tie_breakers
from newsrank.models.scorer import Scorer
from newsrank.ranking.pool import Pool
from newsrank.signals.state import Signals

NEW = 3 * HOUR


@dataclass(frozen=True)
class Visit:
    user: str
    reader: int  # the user's number in the signals
    time: int
    history: Array

    def request(
        self, candidates: Array, scorer: Scorer, signals: Signals | None, whole_pool: bool = False
    ) -> Requests:
        history = self.history[-scorer.model.settings.history :]
        read, shown = (
            Ragged(values, np.array([0, len(values)])) for values in (history, candidates)
        )
        request = Requests(
            np.array([self.user], object), np.array([self.time]), read, shown, None, whole_pool
        )
        if signals is None or scorer.model.protocol != "live":
            return request
        return replace(
            request,
            signals=signals.observe(request.times, np.array([self.reader]), request.candidates),
        )


def offer(
    scorer: Scorer,
    signals: Signals,
    pool: Pool,
    visit: Visit,
    at_least: int = 0,
    also: Array | None = None,
) -> Requests:
    """The request that the model ranks: the whole pool or, for a costly model, a shortlist from it and `also`."""
    rows = pool.rows
    if scorer.model.costly:
        history = visit.history[-scorer.model.settings.history :]
        narrowed = pool.narrowed(scorer.hashes)
        vectors = scorer.vectors(np.concatenate([narrowed.rows, history]))
        rows = narrowed.shortlist(vectors, history, scorer.hashes, at_least)
        rows = np.union1d(rows, also) if also is not None and len(also) else rows
    return visit.request(rows, scorer, signals, whole_pool=True)


def best_first(requests: Requests, scores: Array, hashes: Array) -> Array:
    """Indices of the candidates, request by request and best first. Lots settle ties."""
    key = np.where(scores == 0, 0, -scores).astype(np.float32).view(np.int32).astype(np.int64)
    key = requests.candidates.rows << 32 | (key ^ (key >> 31 & 0x7FFFFFFF)) + (
        1 << 31
    )  # a float's bits, in its order
    order = np.argsort(key)
    same = np.flatnonzero(np.diff(key[order]) == 0)
    if len(same):
        places = np.union1d(same, same + 1)
        tied = order[places]
        order[places] = tied[np.lexsort((tie_breakers(requests, hashes)[tied], key[tied]))]
    return order


def newcomers(request: Requests, scorer: Scorer, pool: Pool, k: int) -> Array:
    """The new articles on offer that take the last places of this list of `k`, so that they can earn clicks."""
    settings, time, offered = (
        scorer.model.settings,
        int(request.times[0]),
        request.candidates.values,
    )
    draw = int(mix(mix(hash_ids(request.users), time), settings.seed)[0])
    count = min(int(scorer.model.exploration * k + draw % 1024 / 1024), k - 1)
    if count <= 0:
        return offered[:0]
    new = offered[pool.births[np.searchsorted(pool.rows, offered)] > time - NEW]
    return new[np.argsort(mix(scorer.hashes[new], draw))[:count]]


def top(ranked: Array, new: Array, k: int) -> Array:
    """The first `k`, with `new` among them."""
    if not len(new):
        return ranked[:k]
    head = ranked[: k - len(new)]
    late = new[~np.isin(new, head)]
    return np.concatenate([ranked[~np.isin(ranked, late)][: k - len(late)], late])
