"""A model's result on a split, with all that is needed to read it."""

from dataclasses import replace

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.data.periods import period_of
from newsrank.data.rereads import count_rereads
from newsrank.evaluation.lists import measure, summarise
from newsrank.evaluation.metrics import CHANCE_AUC, means
from newsrank.evaluation.pool import evaluate_pool
from newsrank.evaluation.results import ChanceCheck, Evaluation
from newsrank.evaluation.scoring import impression_hashes
from newsrank.models.registry import CHANCE_BASELINES
from newsrank.models.scorer import Scorer
from newsrank.models.storage import Trained
from newsrank.ranking.negatives import with_negatives
from newsrank.training.fit import fit

SURE_MARGIN = 2  # standard errors


def evaluate(
    trained: Trained,
    data: Dataset,
    split_name: str,
    protocol: Protocol,
    *,
    pool: bool,
    k: int,
    max_age: float,
) -> Evaluation:
    split = data.splits[split_name]
    if split.labels is None:
        raise UserError(
            f"The split {split_name!r} has no labels, so it can't be evaluated. "
            "`newsrank predict` can rank it."
        )
    rereads = count_rereads(split, protocol)
    rereads.warn_if_most(split_name)
    scorer = Scorer(trained.model, data.articles)
    lists = with_negatives(data, split)
    measurement = measure(scorer, data, lists, protocol)
    summary = summarise(data, lists, measurement.table)
    result: Evaluation = {
        "model": trained.name,
        "note": trained.model.label,
        "fields": trained.model.fields,
        "split": split_name,
        "protocol": protocol,
        "sampled": split.sampled,
        "trained_on": _count_learnt_from(trained, data, split),
        "clicks": rereads.clicks,
        "clicks_in_history": rereads.in_history,
        **summary,
        **measurement.variety.figures(),
        "pairs_per_second": len(lists.candidates.values) / measurement.seconds,
    }
    if pool:
        result["pool"] = evaluate_pool(scorer, data, split, protocol, k, max_age)
    if trained.name in CHANCE_BASELINES:
        return result
    check = check_against_chance(data, lists, summary["auc"], summary["auc_error"], split_name)
    return {**result, **check}


def check_against_chance(
    data: Dataset, split: Impressions, auc: float, error: float, where: str
) -> ChanceCheck:
    """Warns, with the baselines' figures, if `auc` is no better than chance."""
    if auc - CHANCE_AUC > SURE_MARGIN * error:
        return {"at_chance": False}
    baselines = _baseline_aucs(data, split)
    beside = ", ".join(f"{name} gets {value:.3f}" for name, value in baselines.items())
    log.warning(
        "AUC on %s is %.3f ± %.3f, which is no better than chance (%s).",
        where,
        auc,
        error,
        beside or f"chance is {CHANCE_AUC}",
    )
    return {"at_chance": True, "baselines": baselines}


def _count_learnt_from(trained: Trained, data: Dataset, split: Impressions) -> int:
    count = int(np.isin(impression_hashes(data, split), trained.learnt_from).sum())
    if count:
        log.warning(
            "The model was trained on %s of these impressions, so this result is too good.",
            f"{count:,}",
        )
    return count


def _baseline_aucs(data: Dataset, split: Impressions) -> dict[str, float]:
    """After training on what came before the split; none if that has no clicks."""
    train = data.splits.get("train")
    if train is None:
        return {}
    earlier = train.take(np.flatnonzero(train.time < period_of(split).first))
    if earlier.labels is None or not earlier.labels.any():
        return {}

    earlier_data = replace(data, splits={"train": earlier})
    aucs = {}
    for name in CHANCE_BASELINES:
        baseline = fit(earlier_data, name, {"device": "cpu"})  # a job on the CPU needs no GPUs
        scorer = Scorer(baseline.model, data.articles)
        auc = means(measure(scorer, data, split, "static").table)["auc"]
        if auc is not None:
            aucs[name] = auc
    return aucs
