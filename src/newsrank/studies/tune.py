"""Searches a model's settings with Optuna. Only the train split is used."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import optuna

from newsrank.core.errors import UserError
from newsrank.core.output import FILE_MARK, StrPath, atomic_write, check_output
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.data.load import as_dataset
from newsrank.evaluation.metrics import means, per_impression
from newsrank.evaluation.scoring import score_split
from newsrank.models.prepared import last_share
from newsrank.models.registry import entry
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.training.fit import fit, training_split
from newsrank.training.samples import HELD_OUT_SHARE

SPACE = {
    "learning_rate": "1e-4:5e-3",
    "dropout": "0.0:0.4",
    "negatives": "1:8",
    "shrinkage": "0.02:0.2",
    "half_life": "0.1:48.0",
    "history": "10:200",
}


def _suggest(trial: optuna.Trial, name: str, span: str) -> Any:
    """`A|B` are choices. `LOW:HIGH` are whole numbers if both are; a range over ten-fold is searched on a log scale."""
    if ":" not in span or "|" in span:
        return trial.suggest_categorical(name, span.split("|"))
    try:
        low, high = map(float, span.split(":"))
        wide = low > 0 and high >= 10 * low
        if span.replace(":", "").isdigit():
            return trial.suggest_int(name, int(low), int(high), log=wide)
        return trial.suggest_float(name, low, high, log=wide)
    except ValueError:
        raise UserError(f"--space {name}={span} is neither LOW:HIGH nor A|B|C.") from None


def _auc(data: Dataset, model: str, settings: dict[str, Any]) -> float:
    """On the early-stopping period, by a model that learnt from what came before it."""
    train = data.splits["train"]
    late = last_share(train, HELD_OUT_SHARE)
    early, held_out = train.take(np.flatnonzero(~late)), train.take(np.flatnonzero(late))
    data = replace(data, splits={"train": early, "dev": held_out})
    trained, lists = fit(data, model, settings).model, with_negatives(data, held_out)
    return (
        means(
            per_impression(
                lists.clicked,
                score_split(Scorer(trained, data.articles), data, lists, trained.protocol),
            )
        )["auc"]
        or 0.5
    )


def tune(
    data: Dataset | StrPath,
    model: str = "live",
    *,
    trials: int = 20,
    space: dict[str, str] | None = None,
    settings: dict[str, Any] | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> dict[str, Any]:
    """The first trial has the defaults. `output` gets the best settings, as a file for `train --config`."""
    kind, fixed, path = (
        entry(model).settings,
        settings or {},
        check_output(output, force) if output else None,
    )
    start = kind.parse(fixed)
    space = space or {
        name: span
        for name, span in SPACE.items()
        if name in kind.model_fields and name not in fixed
    }
    if start.refit or not all(kind.knows(name, fixed) for name in space):
        raise UserError(
            f"Tuning takes no refit, and only {model}'s own settings. See: newsrank models {model}"
        )
    data = as_dataset(data)
    training_split(data, refit=False)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=start.seed, n_startup_trials=5),
    )
    tried: list[dict[str, Any]] = [{"settings": {}, "auc": _auc(data, model, fixed)}]
    for number in range(2, trials + 1):
        trial = study.ask()
        chosen, auc = {name: _suggest(trial, name, span) for name, span in space.items()}, None
        kind.parse(fixed | chosen)
        try:
            study.tell(trial, auc := _auc(data, model, fixed | chosen))
        except UserError as error:  # it diverged, say
            study.tell(trial, 0.5)
            log.warning("%s", error)
        tried.append({"settings": chosen, "auc": auc})
        log.info("Trial %d of %d: AUC %s with %s", number, trials, auc and f"{auc:.4f}", chosen)
    best = max(tried, key=lambda trial: trial["auc"] or 0)
    result = {
        "model": model,
        "settings": fixed | best["settings"],
        "auc": best["auc"],
        "default_auc": tried[0]["auc"],
        "trials": tried,
    }
    if path:
        lines = [
            f"{json.dumps(key)} = {json.dumps('none' if x is None else x, ensure_ascii=False)}\n"
            for key, x in result["settings"].items()
        ]
        with atomic_write(path) as scratch:
            scratch.write_text(
                f"# {FILE_MARK.decode()}, for: newsrank train --model {model} --config FILE\n"
                + "".join(lines),
                "utf-8",
            )
    return result
