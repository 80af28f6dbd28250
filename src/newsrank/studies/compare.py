"""Runs a study, and goes on where it stopped."""

import shutil
import time
from collections.abc import Sequence
from contextvars import copy_context
from datetime import timedelta
from pathlib import Path
from typing import Any

from newsrank.core.cache import BlobCache
from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, check_output
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.studies.cost import CostEstimator
from newsrank.studies.plan import Run, make_plan
from newsrank.studies.recipe import Recipe, open_recipe, recipe_from_flags
from newsrank.studies.records import Estimate, SettingValues, StudyResults
from newsrank.studies.results import gather_results
from newsrank.studies.runs import RunCache
from newsrank.studies.writing import write_results
from newsrank.text.language_model import frozen_state_cache

STATES_FILE = "states.sqlite"  # the language models' frozen states, which the runs share
MAX_PROBLEM_LENGTH = 300
MIN_SECONDS_FOR_PACE = 10  # less work than this says little about the rest


def compare(
    data: Dataset | StrPath,
    output: StrPath,
    *,
    models: Sequence[str] = (),
    recipe: str | None = None,
    seeds: int | None = None,
    vary: dict[str, list[Any]] | None = None,
    settings: SettingValues | None = None,
    quick: bool = False,
    split: str | None = None,
    estimate_only: bool = False,
    force: bool = False,
) -> StudyResults:
    """Trains and evaluates models over several seeds, tests their differences, and reports.

    Finished runs are kept in OUTPUT.work until all have succeeded, so the same call goes on where
    it stopped. A run that fails doesn't end the study: its row says what happened.

    Args:
        data: A dataset or its path. It needs `train` and another labelled split.
        output: The folder for `report.html`, and `results` as JSON, CSV, Markdown and LaTeX.
        models: The models' names. The first is the reference. Give either this or `recipe`.
        recipe: "fim-paper", "plm-paper" or the path of a TOML file.
        seeds: How often to train each row. The default is 3, or the recipe's.
        vary: With `models`, the values to try of some settings. Each combination gets a row.
        settings: Settings for every model that has them.
        quick: Use a small scale, to try the study out.
        split: The split to evaluate on. The default is the last that has labels.
        estimate_only: Only estimate the time. Nothing is trained or written.
        force: Replace `output`, if newsrank wrote it.

    Returns:
        A dict, which is also in `results.json`. Each of its `tables` has `rows`. A row has its
        `label`, the metrics' means over seeds, its `difference` from the reference's AUC with
        `low`, `high` and p-values, and its `runs`. With `estimate_only` the dict has only `runs`,
        `done_before` and `estimated_seconds`.

    Raises:
        UserError: A model, setting, recipe or split is unknown or doesn't fit, or `output` may not
            be written. This is found before anything is trained.

    Example:
        >>> results = newsrank.compare(data, "study", models=["nrms", "live"], seeds=5)
        >>> for row in results["tables"][0]["rows"]:
        ...     print(row["label"], row.get("auc"), row.get("p_holm"))
    """
    overrides = settings or {}
    chosen = _choose_recipe(models, recipe, vary or {}, overrides)
    destination = check_output(output, force or estimate_only)
    plan = make_plan(chosen, data, split=split, seeds=seeds, overrides=overrides, quick=quick)
    cache = RunCache(plan.data, plan.split, Path(f"{destination}.work"))

    queue = _RunQueue(cache, plan.runs())
    estimate = queue.estimate()
    if estimate_only:
        return StudyResults(**estimate)
    copy_context().run(queue.make_all)  # so that the shared states are shared no further

    results = gather_results(plan, cache, estimate, queue.problems)
    write_results(results, destination, force)
    if queue.problems:
        log.warning(
            "%d runs were not made. The same command with --force tries only those again.",
            len(queue.problems),
        )
        (cache.folder / STATES_FILE).unlink(missing_ok=True)
    else:
        shutil.rmtree(cache.folder, ignore_errors=True)
    return results


def _choose_recipe(
    models: Sequence[str], recipe: str | None, vary: dict[str, list[Any]], overrides: SettingValues
) -> Recipe:
    if bool(models) == bool(recipe) or (recipe and vary):
        raise UserError("Give either --models A,B (perhaps with --vary) or --recipe NAME_OR_FILE.")
    if "seed" in overrides or "seed" in vary:
        raise UserError("A study sets the seed itself. Give --seeds N.")
    return open_recipe(recipe) if recipe else recipe_from_flags(models, vary)


class _RunQueue:
    """The runs that the cache lacks. Each is known by its path there."""

    def __init__(self, cache: RunCache, runs: list[Run]) -> None:
        self._cache = cache
        self._runs = {cache.path(run): run for run in runs}
        self._estimated_seconds: dict[Path, float] = {}  # of the runs that will be tried
        self.problems: dict[Path, str] = {}  # why a run was not made

    def estimate(self) -> Estimate:
        """Also finds the language models that can't be had, before any time is spent."""
        waiting = {path: run for path, run in self._runs.items() if not path.exists()}
        estimator = CostEstimator(self._cache.data, self._cache.test)
        unavailable: dict[str | None, str] = {}  # by language model, so each is asked for once
        for path, run in waiting.items():
            language_model = estimator.language_model_of(run.row)
            if language_model in unavailable:
                self.problems[path] = unavailable[language_model]
                continue
            try:
                self._estimated_seconds[path] = estimator.seconds(run.row)
            except UserError as error:
                unavailable[language_model] = _in_one_line(error)
                self.problems[path] = unavailable[language_model]

        seconds = round(sum(self._estimated_seconds.values()))
        log.info(
            "%d of %d runs to do, in roughly %s",
            len(self._estimated_seconds),
            len(self._runs),
            timedelta(seconds=seconds),
        )
        done_before = len(self._runs) - len(waiting)
        return Estimate(runs=len(self._runs), done_before=done_before, estimated_seconds=seconds)

    def make_all(self) -> None:
        """Makes the runs that `estimate` found to be possible."""
        frozen_state_cache.set(BlobCache(self._cache.folder / STATES_FILE))
        start = time.monotonic()
        estimated_in_all = sum(self._estimated_seconds.values())
        estimated_so_far = 0.0
        for number, (path, seconds) in enumerate(self._estimated_seconds.items(), 1):
            run = self._runs[path]
            try:
                result = self._cache.make(run)
                outcome = f"AUC {result['auc']:.4f}"
            except Exception as error:  # the study goes on, and the row says what happened
                outcome = _in_one_line(error)
                self.problems[path] = outcome

            estimated_so_far += seconds
            pace = (time.monotonic() - start) / max(estimated_so_far, MIN_SECONDS_FOR_PACE)
            seconds_left = pace * max(estimated_in_all - estimated_so_far, 0)
            log.info(
                "Run %d of %d, %s, seed %d: %s; about %s left",
                number,
                len(self._estimated_seconds),
                run.row.label,
                run.seed,
                outcome,
                timedelta(seconds=round(seconds_left)),
            )


def _in_one_line(error: Exception) -> str:
    message = str(error) if isinstance(error, UserError) else repr(error)
    first_line, _, _ = message.partition("\n")
    return first_line[:MAX_PROBLEM_LENGTH]
