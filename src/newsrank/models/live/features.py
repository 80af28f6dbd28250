"""The ranker's inputs. Counts enter as shares and rates, so that they mean the same at any level of traffic."""

from typing import Literal, get_args

import numpy as np
from numba import njit

from newsrank.core.ragged import Array, for_kernel
from newsrank.data.requests import Requests
from newsrank.ops.hardware import in_parallel
from newsrank.signals.kernels import CLICKS, EXPOSURES, LISTS, OWN, READS
from newsrank.signals.state import HALF_LIVES

Group = Literal["history", "text", "reads", "exposures", "click_rate", "age", "seen", "visits"]
GROUPS: tuple[Group, ...] = get_args(Group)
LATEST = 20  # clicks that are matched one by one
RECENCY = 0.8  # the weight of a click against the next one
SHARE_PRIOR, RATE_PRIOR = 10.0, 2.0  # events: so that the first few don't make a hit

_SPANS = ("3 min", "12 min", "1 h", "6 h", "2 days")
_CONTENT = (
    *(
        "content score",
        "match with the history",
        "match with recent clicks",
        "match with the last click",
    ),
    *("best match with one click", "third best match", "category's share of the history"),
    *("subcategory's share of the history", "category's share of recent clicks", "in the history"),
)
# Each input's name and group. `_fill` writes them in this order.
PER_CANDIDATE: tuple[tuple[str, Group], ...] = (
    *((name, "history") for name in _CONTENT),
    ("appeal of the text", "text"),
    *((f"share of reads ({span})", "reads") for span in _SPANS),
    *((f"rise in reads ({span})", "reads") for span in _SPANS[:-1]),
    *((f"share of exposures ({span})", "exposures") for span in _SPANS),
    *((f"rise in exposures ({span})", "exposures") for span in _SPANS[:-1]),
    ("shown in short lists", "exposures"),
    *((f"clicks over expected ({span})", "click_rate") for span in _SPANS),
    ("age", "age"),
    ("times shown to the reader", "seen"),
    ("times shown in this visit", "seen"),
    ("hours since shown to the reader", "seen"),
    ("published since the last visit", "visits"),
    ("the reader's reads since it appeared", "visits"),
    ("age against the last article read", "visits"),
)
PER_REQUEST: tuple[tuple[str, Group], ...] = (
    ("length of the history", "history"),
    ("length of the list", "text"),
    ("hours since the reader's last event", "visits"),
    ("hours since the reader's last visit", "visits"),
)
# A candidate's inputs come three times: as they are, less the list's mean, and less the list's best.
INPUTS = (*PER_CANDIDATE * 3, *PER_REQUEST)
_OWN_INPUTS, _MATCHES, _LIVES, _AGE = (
    len(PER_CANDIDATE),
    len(_CONTENT) + 1,
    len(HALF_LIVES),
    8 * len(HALF_LIVES),
)
_SHOWN, _IN_VISIT, _SINCE_SHOWN, _, _SINCE_EVENT, _SINCE_VISIT, _READS_SINCE, _LAST_AGE = range(
    _AGE + 1, _AGE + 1 + len(OWN)
)


def columns(groups: set[Group]) -> Array:
    return np.array([at for at, (_, group) in enumerate(INPUTS) if group in groups], np.int64)


def inputs(requests: Requests, scores: Array, vectors: Array, kinds: Array, appeal: Array) -> Array:
    """[candidates, INPUTS]. Per article, `kinds` holds hashes of its category, subcategory and id."""
    out = np.empty((len(scores), len(INPUTS)), np.float32)
    lists = (
        x
        for ragged in (requests.histories, requests.candidates)
        for x in (ragged.values, ragged.offsets)
    )
    read, read_offsets, shown, shown_offsets = (for_kernel(x, np.int64) for x in lists)
    rest = scores, vectors, kinds, appeal, for_kernel(requests.signals, np.float32), out
    in_parallel(
        lambda a, b: _fill(read, read_offsets[a : b + 1], shown, shown_offsets[a : b + 1], *rest),
        len(requests),
        50,
    )
    return out


@njit(cache=True, fastmath=True)
def _dot(a: Array, b: Array) -> np.float32:
    total = np.float32(0)
    for d in range(len(a)):
        total += a[d] * b[d]
    return total


@njit(cache=True, fastmath=True)
def _add(total: Array, vector: Array, weight: float) -> None:
    for d in range(len(total)):
        total[d] += np.float32(weight) * vector[d]


@njit(cache=True)
def _match(
    history: Array, shown: Array, vectors: Array, kinds: Array, appeal: Array, out: Array
) -> None:
    latest, count = history[-LATEST:], max(len(history), 1)
    weights = RECENCY ** np.arange(len(latest))[::-1]
    weights /= max(weights.sum(), 1.0)
    mean, read = np.zeros(vectors.shape[1], np.float32), np.ascontiguousarray(kinds[history].T)
    for article in history:
        _add(mean, vectors[article], 1 / count)
    for c, article in enumerate(shown):
        vector, (category, subcategory, id) = vectors[article], kinds[article]
        recent = last = in_category = 0.0
        first = second = third = -1.0
        for at, other in enumerate(latest):
            last = _dot(vector, vectors[other])
            recent += weights[at] * last
            in_category += weights[at] * (kinds[other, 0] == category)
            first, second, third = (
                max(first, last),
                max(second, min(first, last)),
                max(third, min(second, last)),
            )
        categories = subcategories = same = 0
        for at in range(len(history)):
            categories += read[0, at] == category
            subcategories += read[1, at] == subcategory
            same += history[at] == article
        row = out[c]
        row[1], row[2], row[3], row[4], row[5] = _dot(vector, mean), recent, last, first, third
        row[6], row[7], row[8], row[9] = (
            categories / count,
            subcategories / count,
            in_category,
            same > 0 and id != 0,
        )
        row[10] = _dot(vector, appeal[id % len(appeal)]) if len(appeal) else 0


@njit(cache=True)
def _count(seen: Array, row: Array) -> None:
    """From one row of `Signals.observe`."""
    at = _MATCHES
    for counter in READS, EXPOSURES:
        for h in range(_LIVES):
            row[at + h] = np.log(
                seen[counter * _LIVES + h] / (seen[(4 + counter) * _LIVES + h] + SHARE_PRIOR) + 1e-4
            )
        for h in range(_LIVES - 1):
            row[at + _LIVES + h] = row[at + h] - row[at + h + 1]
        at += 2 * _LIVES - 1
    row[at] = seen[(LISTS + 1) * _LIVES - 1] / (seen[(EXPOSURES + 1) * _LIVES - 1] + 1e-3)
    for h in range(_LIVES):
        rate = seen[(4 + CLICKS) * _LIVES + h] / (seen[(4 + LISTS) * _LIVES + h] + 1e-6)
        row[at + 1 + h] = np.log(
            (seen[CLICKS * _LIVES + h] + RATE_PRIOR)
            / (seen[LISTS * _LIVES + h] * rate + RATE_PRIOR)
        )
    at += 1 + _LIVES
    row[at], row[at + 1], row[at + 2] = -np.log1p(seen[_AGE]), seen[_SHOWN], seen[_IN_VISIT]
    row[at + 3] = np.log(seen[_SINCE_SHOWN] + 0.01)
    row[at + 4] = np.log((seen[_SINCE_VISIT] + 0.1) / (seen[_AGE] + 0.1))
    row[at + 5], row[at + 6] = (
        np.log1p(seen[_READS_SINCE]),
        np.log((seen[_LAST_AGE] + 0.1) / (seen[_AGE] + 0.1)),
    )


@njit(cache=True, nogil=True)
def _fill(
    read: Array, read_offsets: Array, shown: Array, shown_offsets: Array,
    scores: Array, vectors: Array, kinds: Array, appeal: Array, observed: Array, out: Array,
) -> None:  # fmt: skip
    n = _OWN_INPUTS
    for r in range(len(shown_offsets) - 1):
        start, stop, history = (
            shown_offsets[r],
            shown_offsets[r + 1],
            read[read_offsets[r] : read_offsets[r + 1]],
        )
        _match(history, shown[start:stop], vectors, kinds, appeal, out[start:stop])
        total, best = np.zeros(n), np.full(n, -np.inf)
        for c in range(start, stop):
            out[c, 0] = scores[c]
            _count(observed[c], out[c])
            for f in range(n):
                total[f], best[f] = total[f] + out[c, f], max(best[f], out[c, f])
        for c in range(start, stop):
            row = out[c]
            for f in range(n):
                row[n + f], row[2 * n + f] = row[f] - total[f] / (stop - start), row[f] - best[f]
            row[3 * n], row[3 * n + 1] = len(history), stop - start
            row[3 * n + 2], row[3 * n + 3] = observed[c, _SINCE_EVENT], observed[c, _SINCE_VISIT]
