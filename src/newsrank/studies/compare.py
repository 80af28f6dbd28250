"""Runs a study, and goes on where it stopped."""

import shutil
import time
from collections.abc import Sequence
from contextvars import copy_context
from datetime import timedelta
from pathlib import Path
from typing import Any

import numpy as np

from newsrank.core.cache import BlobCache
from newsrank.core.errors import UserError
from newsrank.core.output import StrPath, check_output
from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.data.load import as_dataset
from newsrank.models.prepared import articles_in
from newsrank.models.registry import entry
from newsrank.studies import cost
from newsrank.studies import recipe as recipes
from newsrank.studies.recipe import Row, Table
from newsrank.studies.results import known_split, tabulate
from newsrank.studies.runs import Bench, scaled, versions
from newsrank.studies.writing import write_results
from newsrank.text.language_model import shared_states
from newsrank.training.fit import training_split

_UNSEEDED = ("popular", "trending", "recent", "similarity")


def _lacks(table: Table, data: Dataset) -> str | None:
    if table.needs == "markets" and len(data.markets) < 2:
        return "the dataset has only one market"
    if table.needs == "subcategories" and not (data.articles["subcategory"] != "").any():
        return "the dataset has no subcategories"
    return None


def _short(error: Exception) -> str:
    return (str(error) if isinstance(error, UserError) else repr(error)).partition("\n")[0][:300]


def _estimate(
    bench: Bench, waiting: dict[Path, tuple[Row, int]], problems: dict[Path, str]
) -> dict[Path, float]:
    """Also finds the language models that can't be had, before any time is spent."""
    data, encoded, estimates, lacking = bench.data, set[str](), {}, dict[str | None, str]()
    articles = len(
        np.union1d(*(articles_in(data, split, 20) for split in (data.splits["train"], bench.test)))
    )
    for path, (row, _) in waiting.items():
        plm = cost.plm_of(entry(row.model).settings.parse(row.settings), data)
        try:
            if plm not in lacking:
                estimates[path] = cost.seconds(
                    row.model, row.settings, data, bench.test, articles, encoded
                )
        except UserError as error:
            lacking[plm] = _short(error)
        if plm in lacking:
            problems[path] = lacking[plm]
    return estimates


def _run_all(
    bench: Bench,
    waiting: dict[Path, tuple[Row, int]],
    estimates: dict[Path, float],
    problems: dict[Path, str],
) -> None:
    shared_states.set(BlobCache(bench.folder / "states.sqlite"))
    start, expected = time.monotonic(), 1e-9
    for number, (path, estimate) in enumerate(estimates.items(), 1):
        row, seed = waiting[path]
        try:
            bench.run(row, seed)
            outcome = f"AUC {bench.load(row, seed)[0]['auc']:.4f}"
        except Exception as error:  # the study goes on, and the row says what happened
            outcome = problems[path] = _short(error)
        expected += estimate
        left = timedelta(
            seconds=round(
                max(sum(estimates.values()) - expected, 0)
                * (time.monotonic() - start)
                / max(expected, 10)
            )
        )
        log.info(
            "Run %d of %d, %s, seed %d: %s; about %s left",
            number,
            len(estimates),
            row.label,
            seed,
            outcome,
            left,
        )


def compare(
    data: Dataset | StrPath,
    output: StrPath,
    *,
    models: Sequence[str] = (),
    recipe: str | None = None,
    seeds: int | None = None,
    vary: dict[str, list[Any]] | None = None,
    settings: dict[str, Any] | None = None,
    quick: bool = False,
    split: str | None = None,
    estimate_only: bool = False,
    force: bool = False,
) -> dict[str, Any]:
    """Trains and evaluates `models`, or a recipe's, and writes tables and a report into the folder `output`.

    Finished runs are kept in OUTPUT.work until all have succeeded, so the same call goes on where it stopped.
    """
    if bool(models) == bool(recipe) or (recipe and vary):
        raise UserError("Give either --models A,B (perhaps with --vary) or --recipe NAME_OR_FILE.")
    path, given = check_output(output, force or estimate_only), settings or {}
    plan = recipes.open_recipe(recipe) if recipe else recipes.from_flags(models, vary or {})
    scale = plan.quick if quick else plan
    for key in given.keys() | plan.settings.keys():
        recipes.check_known(
            key, [model for table in plan.tables for model in table.models], plan.settings | given
        )
    if "seed" in given.keys() | (vary or {}).keys():
        raise UserError("A study sets the seed itself. Give --seeds N.")
    tables = [
        recipes.rows_of(table, plan.settings | scale.settings, given, quick)
        for table in plan.tables
    ]
    data = as_dataset(data)
    name = data.split_name(split, labelled=True)
    training_split(data, refit=False)
    if (
        name == "train"
        or data.splits[name].labels is None
        or any(entry(x.model).settings.parse(x.settings).refit for rows in tables for x in rows)
    ):
        raise UserError(
            "A study needs a labelled split that is not trained on. Give a dataset with dev or test, and no refit."
        )
    bench = Bench(scaled(data, name, scale), name, Path(f"{path}.work"))

    def seeds_of(table: Table, row: Row) -> range:
        once = row.model in _UNSEEDED or (quick and table.sweep and not seeds)
        return range(0 if _lacks(table, data) else 1 if once else seeds or scale.seeds)

    runs = {
        bench.path(row, n): (row, n)
        for table, rows in zip(plan.tables, tables, strict=True)
        for row in rows
        for n in seeds_of(table, row)
    }
    waiting, problems = (
        {run: what for run, what in runs.items() if not run.exists()},
        dict[Path, str](),
    )
    estimates = _estimate(bench, waiting, problems)
    counts = {
        "runs": len(runs),
        "done_before": len(runs) - len(waiting),
        "estimated_seconds": round(sum(estimates.values())),
    }
    log.info(
        "%d of %d runs to do, in roughly %s",
        len(estimates),
        len(runs),
        timedelta(seconds=counts["estimated_seconds"]),
    )
    if estimate_only:
        return counts
    copy_context().run(_run_all, bench, waiting, estimates, problems)

    results: dict[str, Any] = {
        "title": plan.title,
        "scale": "quick" if quick else "full",
        "split": name,
        **counts,
    }
    results |= {
        "data": data.fingerprint,
        "known_split": known_split(bench.data, name),
        "sampled": bench.test.sampled,
    }
    results |= {
        "impressions": {"train": len(bench.data.splits["train"]), name: len(bench.test)},
        "versions": versions(),
    }
    results |= {
        "deviations": plan.deviations + (plan.quick.deviations if quick else []),
        "overrides": given,
        "tables": [],
    }
    for table, rows in zip(plan.tables, tables, strict=True):
        paths = {row.label: {n: bench.path(row, n) for n in seeds_of(table, row)} for row in rows}
        why = {
            label: _lacks(table, data)
            or next((problems[x] for x in own.values() if x in problems), "")
            for label, own in paths.items()
        }
        finished = {
            row.label: (row, [n for n, run in paths[row.label].items() if run not in problems])
            for row in rows
        }
        results["tables"].append(
            tabulate(bench, table, finished, {label: text for label, text in why.items() if text})
        )
    write_results(results, path, force)
    if problems:
        log.warning(
            "%d runs were not made. The same command with --force tries only those again.",
            len(problems),
        )
        (bench.folder / "states.sqlite").unlink(missing_ok=True)
    else:
        shutil.rmtree(bench.folder, ignore_errors=True)
    return results
