"""From runs to tables: means over seeds, and tests against each table's reference."""

from pathlib import Path
from typing import Literal

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.evaluation.metrics import AUC
from newsrank.studies.plan import Plan, TablePlan
from newsrank.studies.records import (
    ArticleMap,
    Estimate,
    RowResult,
    RunResult,
    StudyResults,
    TableResult,
)
from newsrank.studies.runs import FinishedRun, RunCache
from newsrank.studies.statistics import holm, paired_bootstrap, t_test

# The official splits, by the impressions of train and of the split.
KNOWN_SPLITS = {(156_965, 73_152): "mind-small-dev", (2_232_748, 2_370_727): "mind-large-test"}
MIN_MAPPED_ARTICLES = 11
PERPLEXITY = 30


def gather_results(
    plan: Plan, cache: RunCache, estimate: Estimate, problems: dict[Path, str]
) -> StudyResults:
    """`problems` says, by their paths, why the cache lacks some of the plan's runs."""
    return StudyResults(
        title=plan.title,
        scale="quick" if plan.quick else "full",
        split=plan.split,
        runs=estimate["runs"],
        done_before=estimate["done_before"],
        estimated_seconds=estimate["estimated_seconds"],
        data=plan.fingerprint,
        known_split=_known_split(plan.data, plan.split),
        sampled=cache.test.sampled,
        impressions={"train": len(plan.data.splits["train"]), plan.split: len(cache.test)},
        versions=cache.versions,
        deviations=plan.deviations,
        overrides=plan.overrides,
        tables=[_tabulate(table, cache, problems) for table in plan.tables],
    )


def _known_split(data: Dataset, split: str) -> str | None:
    if data.source != "mind":
        return None
    sizes = (len(data.splits["train"]), len(data.splits[split]))
    return KNOWN_SPLITS.get(sizes)


def _tabulate(plan: TablePlan, cache: RunCache, problems: dict[Path, str]) -> TableResult:
    table = plan.table
    known_split = _known_split(cache.data, cache.split)
    published = table.published.get(known_split or "", {})
    rows = {}
    aucs = {}  # [seeds, impressions], of the rows that were run
    maps = {}
    for row in plan.rows:
        paths = [(run, cache.path(run)) for run in plan.runs_of(row)]
        finished = [cache.load(run) for run, path in paths if path not in problems]
        failures = [problems[path] for _, path in paths if path in problems]
        rows[row.label] = RowResult(
            label=row.label,
            model=row.model,
            x=row.sweep_position,
            problem=failures[0] if failures else plan.obstacle,
            seeds=len(finished),
            published=published.get(row.label),
        )
        if not finished:
            continue
        _add_means(rows[row.label], [run.result for run in finished])
        aucs[row.label] = _aucs_by_impression(finished)
        vectors = finished[0].vectors
        if row.label in table.maps and vectors is not None and len(vectors) >= MIN_MAPPED_ARTICLES:
            maps[row.label] = _article_map(cache, vectors)

    first_run_row = next(iter(aucs), None)
    reference = table.reference if table.reference in aucs else first_run_row
    if reference is not None:
        others = [rows[label] for label in aucs if label != reference]
        _add_tests(others, rows[reference], aucs, cache.test.user)
    return TableResult(
        title=table.title,
        reference=reference,
        sweep=table.sweep,
        rows=list(rows.values()),
        maps=maps,
    )


def _aucs_by_impression(runs: list[FinishedRun]) -> Array:
    return np.stack([run.metrics[:, AUC] for run in runs]).astype(np.float64)


def _add_means(row: RowResult, runs: list[RunResult]) -> None:
    row["note"] = runs[0]["note"]
    row["fields"] = runs[0]["fields"]
    row["protocol"] = runs[0]["protocol"]
    row["auc"], row["auc_sd"] = _mean_and_deviation([run["auc"] for run in runs])
    row["mrr"], row["mrr_sd"] = _mean_and_deviation([run["mrr"] for run in runs])
    row["ndcg@5"], row["ndcg@5_sd"] = _mean_and_deviation([run["ndcg@5"] for run in runs])
    row["ndcg@10"], row["ndcg@10_sd"] = _mean_and_deviation([run["ndcg@10"] for run in runs])
    row["seconds"] = float(np.mean([run["seconds"] for run in runs]))
    row["pairs_per_second"] = float(np.mean([run["pairs_per_second"] for run in runs]))
    row["slices"] = _auc_of_groups(runs, "slices")
    row["markets"] = _auc_of_groups(runs, "markets")
    row["runs"] = runs


def _mean_and_deviation(values: list[float]) -> tuple[float, float | None]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return float(np.mean(values)), deviation


def _auc_of_groups(runs: list[RunResult], kind: Literal["slices", "markets"]) -> dict[str, float]:
    means = {}
    for name, group in runs[0][kind].items():
        if group["impressions"]:
            aucs = np.array([run[kind][name]["auc"] for run in runs])
            means[name] = float(aucs.mean())
    return means


def _add_tests(
    rows: list[RowResult], reference: RowResult, aucs: dict[str, Array], readers: Array
) -> None:
    for row in rows:
        difference = paired_bootstrap(aucs[row["label"]], aucs[reference["label"]], readers)
        row["difference"] = difference.mean
        row["low"] = difference.low
        row["high"] = difference.high
        row["p"] = difference.p
        row["t_test_p"] = t_test(_auc_by_seed(row), _auc_by_seed(reference))

    bootstrap_adjusted = holm([row["p"] for row in rows])
    t_test_adjusted = holm([row["t_test_p"] for row in rows])
    for index, row in enumerate(rows):
        row["p_holm"] = bootstrap_adjusted[index]
        row["t_test_p_holm"] = t_test_adjusted[index]


def _auc_by_seed(row: RowResult) -> list[float]:
    return [run["auc"] for run in row["runs"]]


def _article_map(cache: RunCache, vectors: Array) -> ArticleMap:
    from sklearn.manifold import TSNE

    perplexity = min(PERPLEXITY, (len(vectors) - 1) / 3)
    points = TSNE(perplexity=perplexity, metric="cosine", random_state=0).fit_transform(vectors)
    categories = cache.data.articles["category"].gather(cache.mapped_articles)
    return ArticleMap(points=points.round(2).tolist(), categories=categories.to_list())
