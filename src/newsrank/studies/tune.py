"""Searches a model's settings with Optuna. Only the train split is used."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna

from newsrank.core.errors import UserError
from newsrank.core.output import FILE_MARK, StrPath, atomic_write, check_output
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.data.load import as_dataset
from newsrank.evaluation.metrics import CHANCE_AUC
from newsrank.evaluation.scoring import auc_of
from newsrank.models import DEFAULT_MODEL
from newsrank.models.prepared import last_share
from newsrank.models.registry import entry
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.studies.records import SettingValues, Trial, Tuning
from newsrank.training.fit import fit, training_split
from newsrank.training.samples import HELD_OUT_SHARE

RANDOM_TRIALS = 5  # before the sampler begins to learn from them
LOG_SCALE_RATIO = 10  # a range at least this wide is searched on a log scale


def tune(
    data: Dataset | StrPath,
    model: str = DEFAULT_MODEL,
    *,
    trials: int = 20,
    space: dict[str, str] | None = None,
    settings: SettingValues | None = None,
    output: StrPath | None = None,
    force: bool = False,
) -> Tuning:
    """Searches for the settings with which a model gets the best AUC.

    Each trial learns from the first nine tenths of `train` and is scored on the last, so that dev
    and test stay unseen. The first trial has the defaults.

    Args:
        data: A dataset or its path.
        model: The model's name.
        trials: How many models to train.
        space: What to search, by setting: "LOW:HIGH", or the choices "A|B|C". A range is of whole
            numbers if both ends are, and on a log scale if it is ten-fold or more. The default is
            the model's usual space, less what `settings` fixes.
        settings: Settings that every trial has, unless `space` searches them.
        output: A TOML file for the best settings, which `newsrank train --config` reads.
        force: Replace `output`, if newsrank wrote it.

    Returns:
        A dict with the `model`, the best `settings` and their `auc`, the `default_auc`, and all
        `trials`. A trial whose training failed has an `auc` of None.

    Raises:
        UserError: The model lacks a setting, a range can't be read or holds a value that is not
            valid, `refit` is set, the dataset has no clicks in `train`, or `output` may not be
            written.

    Example:
        >>> best = newsrank.tune(data, "nrms", trials=10, space={"learning_rate": "1e-4:3e-3"})
        >>> model = newsrank.train(data, "nrms", **best["settings"])
    """
    settings_class = entry(model).settings
    fixed = settings or {}
    destination = check_output(output, force) if output else None
    defaults = settings_class.parse(fixed)
    if not space:
        usual = settings_class.SEARCH_SPACE
        space = {name: span for name, span in usual.items() if name not in fixed}
    knows_space = all(settings_class.knows(name, fixed) for name in space)
    if defaults.refit or not knows_space:
        raise UserError(
            f"Tuning takes no refit, and only {model}'s own settings. See: newsrank models {model}"
        )

    data = _split_train(as_dataset(data))
    default_auc = _held_out_auc(data, model, fixed)
    tried = [Trial(settings={}, auc=default_auc)]
    tried += _search(data, model, fixed, space, trials, defaults.seed)
    best = max(tried, key=lambda trial: trial["auc"] or 0)
    tuning = Tuning(
        model=model,
        settings=fixed | best["settings"],
        auc=best["auc"],
        default_auc=default_auc,
        trials=tried,
    )
    if destination:
        _write_config(tuning, destination)
    return tuning


def _split_train(data: Dataset) -> Dataset:
    """A dataset whose dev is the early-stopping period, and whose train came before that."""
    train = training_split(data, refit=False)
    is_late = last_share(train, HELD_OUT_SHARE)
    early = train.take(np.flatnonzero(~is_late))
    late = train.take(np.flatnonzero(is_late))
    return replace(data, splits={"train": early, "dev": late})


def _held_out_auc(data: Dataset, model: str, settings: SettingValues) -> float:
    trained = fit(data, model, settings).model
    lists = with_negatives(data, data.splits["dev"])
    return auc_of(Scorer(trained, data.articles), data, lists, trained.protocol)


def _search(
    data: Dataset, model: str, fixed: SettingValues, space: dict[str, str], trials: int, seed: int
) -> list[Trial]:
    """The trials after the first."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
    search = optuna.create_study(direction="maximize", sampler=sampler)
    tried = []
    for number in range(2, trials + 1):
        trial = search.ask()
        chosen = {name: _suggest(trial, name, span) for name, span in space.items()}
        entry(model).settings.parse(fixed | chosen)  # a mistake in the space ends the search
        try:
            auc = _held_out_auc(data, model, fixed | chosen)
        except UserError as error:  # it diverged, say
            auc = None
            log.warning("%s", error)
        search.tell(trial, auc or CHANCE_AUC)
        tried.append(Trial(settings=chosen, auc=auc))
        shown_auc = None if auc is None else f"{auc:.4f}"
        log.info("Trial %d of %d: AUC %s with %s", number, trials, shown_auc, chosen)
    return tried


def _suggest(trial: optuna.Trial, name: str, span: str) -> str | float:
    is_range = ":" in span and "|" not in span
    if not is_range:
        return trial.suggest_categorical(name, span.split("|"))
    try:
        low, high = map(float, span.split(":"))
        is_wide = low > 0 and high >= LOG_SCALE_RATIO * low
        is_whole = span.replace(":", "").isdigit()
        if is_whole:
            return trial.suggest_int(name, int(low), int(high), log=is_wide)
        return trial.suggest_float(name, low, high, log=is_wide)
    except ValueError:
        raise UserError(f"--space {name}={span} is neither LOW:HIGH nor A|B|C.") from None


def _write_config(tuning: Tuning, path: Path) -> None:
    command = f"newsrank train --model {tuning['model']} --config FILE"
    lines = [f"# {FILE_MARK.decode()}, for: {command}"]
    for name, value in tuning["settings"].items():
        # TOML reads JSON's strings, numbers and lists, but has no null.
        written = json.dumps("none" if value is None else value, ensure_ascii=False)
        lines.append(f"{json.dumps(name)} = {written}")
    with atomic_write(path) as scratch:
        scratch.write_text("\n".join(lines) + "\n", "utf-8")
