"""Fits one of `live`'s rankers with LightGBM, under the softmax loss over each list."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from scipy.optimize import minimize_scalar

from newsrank.core.ragged import Array, Ragged, for_kernel
from newsrank.evaluation.metrics import per_impression
from newsrank.models.live.model import LiveSettings, Ranker
from newsrank.models.live.trees import DEPTH, Trees

PATIENCE = 50  # trees with no gain on the held-out lists
SMALL = 10_000  # lists: below this, trees are held back more, and a second fit includes the held-out lists
# One thread: on a busy machine LightGBM's threads wait for each other and run thirty times slower, and on macOS they
# crash beside PyTorch's OpenMP runtime. Rankers are fitted side by side instead.
PARAMETERS: dict[str, Any] = {
    "num_leaves": 31, "max_depth": DEPTH, "min_data_in_leaf": 100, "feature_fraction": 0.3, "lambda_l2": 10,
    "max_bin": 63, "use_missing": False, "feature_pre_filter": False, "metric": "None",
    "deterministic": True, "force_col_wise": True, "verbosity": -1, "num_threads": 1,
}  # fmt: skip
FOR_SMALL = {"extra_trees": True, "min_data_in_leaf": 300, "lambda_l2": 100}


@dataclass(frozen=True)
class Lists:
    table: Array  # [candidates, inputs]
    labels: Ragged
    late: Array  # per list: held out

    def take(self, rows: Array, columns: Array | slice = slice(None)) -> "Lists":
        rows = np.flatnonzero(rows)
        at = self.labels.indices(rows)
        table = (
            self.table[at, columns]
            if isinstance(columns, slice)
            else self.table[np.ix_(at, columns)]
        )
        return Lists(table, self.labels.take(rows), self.late[rows])

    def softmax(self, scores: Array) -> tuple[float, Array, Array]:
        """The mean loss, and its first and second derivatives."""
        return _softmax(for_kernel(scores, np.float64), self.labels.values, self.labels.offsets)


@njit(cache=True, nogil=True)
def _softmax(scores: Array, labels: Array, offsets: Array) -> tuple[float, Array, Array]:
    loss, first, second = 0.0, np.empty(len(scores), np.float32), np.empty(len(scores), np.float32)
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        top, total, clicks = scores[start:stop].max(), 0.0, labels[start:stop].sum()
        for at in range(start, stop):
            first[at] = np.exp(np.float32(scores[at] - top))
            total += first[at]
        for at in range(start, stop):
            chance = first[at] / total
            first[at], second[at] = chance - labels[at] / clicks, chance * (1 - chance) + 1e-6
            if labels[at]:
                loss -= (scores[at] - top - np.log(total)) / clicks
    return loss / max(len(offsets) - 1, 1), first, second


def _content_weight(lists: Lists) -> float:
    """Never zero, so that a ranker with no trees orders as the content model does."""
    scores = lists.table[:, 0]
    scale = float(scores.std()) or 1.0
    best = minimize_scalar(
        lambda w: lists.softmax(scores * (w / scale))[0], bounds=(0.01, 5), options={"xatol": 0.01}
    )
    return float(best.x) / scale


def _grow(
    settings: LiveSettings, trees: int, lists: Lists, columns: Array, weight: float, *parts: Array
) -> Trees:
    """From the content score on. `parts` mark the lists to learn from and, perhaps, those to stop early on."""
    import lightgbm  # slow to import

    chosen = PARAMETERS | {"learning_rate": settings.shrinkage, "seed": settings.seed}
    if parts[0].sum() < SMALL:
        chosen |= FOR_SMALL | {"learning_rate": settings.shrinkage / 2}
    content, binned = [lists.take(rows, slice(1)) for rows in parts], list[Any]()
    for rows, own in zip(
        parts, content, strict=True
    ):  # each copy of the inputs is let go once it is binned
        options: dict[str, Any] = {
            "init_score": own.table[:, 0] * weight,
            "params": chosen,
            "reference": binned[0] if binned else None,
        }
        binned.append(
            lightgbm.Dataset(
                lists.take(rows, columns).table, own.labels.values, **options
            ).construct()
        )
    booster = lightgbm.train(
        chosen | {"objective": lambda scores, _: content[0].softmax(scores)[1:]},
        binned[0],
        trees,
        binned[1:],
        feval=lambda scores, _: ("loss", content[1].softmax(scores)[0], False),
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)] if binned[1:] else [],
    )
    return Trees(booster.model_to_string(), columns)


def fit_ranker(
    lists: Lists, usable: Array, columns: Array, settings: LiveSettings, margin: float
) -> tuple[Ranker, dict[str, Any]]:
    """Trees are kept if they beat the content score by `margin` standard errors on the held-out lists."""
    early, late = usable & ~lists.late, usable & lists.late
    weight = _content_weight(lists.take(usable, slice(1))) if "history" in settings.signals else 0.0
    ranker = Ranker({0: weight}, Trees("", columns))
    if not (early.any() and late.sum() > 1 and len(columns) and settings.trees):
        return ranker, {"lists": int(usable.sum()), "trees": 0}
    boosted = Ranker(
        {0: weight}, _grow(settings, settings.trees, lists, columns, weight, early, late)
    )
    held_out = lists.take(late)
    before, after = (
        per_impression(held_out.labels, x(held_out.table))[:, 0] for x in (ranker, boosted)
    )
    if (after - before).mean() <= margin * (after - before).std() / len(after) ** 0.5:
        return ranker, {"lists": int(usable.sum()), "trees": 0, "auc": float(before.mean())}
    if settings.refit or usable.sum() < SMALL:
        boosted = Ranker(
            {0: weight}, _grow(settings, len(boosted.trees), lists, columns, weight, usable)
        )
    return boosted, {
        "lists": int(usable.sum()),
        "trees": len(boosted.trees),
        "auc": float(after.mean()),
    }
