"""A model's result on a split, with all that is needed to read it."""

from dataclasses import replace
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.evaluation.lists import measure, summarise
from newsrank.evaluation.metrics import means
from newsrank.evaluation.pool import evaluate_pool
from newsrank.evaluation.scoring import impression_hashes
from newsrank.models.registry import CHANCE_BASELINES
from newsrank.models.scorer import Scorer
from newsrank.models.storage import Trained
from newsrank.ops.hardware import reuse_freed_memory
from newsrank.ranking.negatives import with_negatives
from newsrank.training.fit import fit


def evaluate(
    trained: Trained,
    data: Dataset,
    name: str,
    protocol: Protocol,
    pool: bool,
    k: int,
    max_age: float,
) -> tuple[dict[str, Any], Array]:
    """The result, and the metrics of each impression."""
    split, model = data.splits[name], trained.model
    if split.labels is None:
        raise UserError(
            f"The split {name!r} has no labels, so it can't be evaluated. `newsrank predict` can rank it."
        )
    reuse_freed_memory()
    scorer, lists = Scorer(model, data.articles), with_negatives(data, split)
    table, variety, seconds = measure(scorer, data, lists, protocol)
    seen = int(np.isin(impression_hashes(data, split), trained.learnt_from).sum())
    if seen:
        log.warning(
            "The model was trained on %s of these impressions, so this result is too good.",
            f"{seen:,}",
        )
    result: dict[str, Any] = {
        "model": trained.name,
        "note": model.label,
        "fields": model.fields,
        "split": name,
        "protocol": protocol,
    }
    result |= {"pool": evaluate_pool(scorer, data, split, protocol, k, max_age)} if pool else {}
    result |= {
        "sampled": split.sampled,
        "trained_on": seen,
        **summarise(data, lists, table),
        **variety.figures(),
    }
    result["pairs_per_second"] = len(lists.candidates.values) / seconds
    if trained.name not in CHANCE_BASELINES:
        result |= chance(data, lists, result["auc"], result["auc_error"], name)
    return result, table


def chance(
    data: Dataset, split: Impressions, auc: float, error: float, where: str
) -> dict[str, Any]:
    """Says so, beside the baselines, if `auc` is no better than chance."""
    if auc - 0.5 > 2 * error:
        return {"at_chance": False}
    baselines, train = {}, data.splits.get("train")
    earlier = train and train.take(np.flatnonzero(train.time < split.time.min()))
    for name in (
        CHANCE_BASELINES if earlier and earlier.labels is not None and earlier.labels.any() else ()
    ):
        model = fit(replace(data, splits={"train": earlier}), name, {}).model  # type: ignore[dict-item]
        baselines[name] = means(measure(Scorer(model, data.articles), data, split, "static")[0])[
            "auc"
        ]
    beside = (
        ", ".join(f"{name} gets {value:.3f}" for name, value in baselines.items())
        or "chance is 0.5"
    )
    log.warning(
        "AUC on %s is %.3f ± %.3f, which is no better than chance (%s).", where, auc, error, beside
    )
    return {"at_chance": True, "baselines": baselines}
