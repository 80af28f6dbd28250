"""From runs to tables: means over seeds, and tests against each table's reference."""

from typing import Any

import numpy as np

from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.evaluation.metrics import METRICS
from newsrank.studies.recipe import Row, Table
from newsrank.studies.runs import Bench
from newsrank.studies.statistics import holm, paired_bootstrap, t_test

# The official splits, by the impressions of train and of the split.
KNOWN_SPLITS = {(156_965, 73_152): "mind-small-dev", (2_232_748, 2_370_727): "mind-large-test"}


def known_split(data: Dataset, split: str) -> str | None:
    return (
        KNOWN_SPLITS.get((len(data.splits["train"]), len(data.splits[split])))
        if data.source == "mind"
        else None
    )


def _means(runs: list[dict[str, Any]], key: str) -> dict[str, float]:
    return {
        name: float(np.mean([run[key][name]["auc"] for run in runs]))
        for name, x in runs[0][key].items()
        if x["impressions"]
    }


def _row(runs: list[dict[str, Any]]) -> dict[str, Any]:
    figures: dict[str, Any] = {key: runs[0][key] for key in ("note", "fields", "protocol")} | {
        "seeds": len(runs)
    }
    for metric in METRICS:
        values = [run[metric] for run in runs]
        figures |= {
            metric: float(np.mean(values)),
            f"{metric}_sd": float(np.std(values, ddof=1)) if len(runs) > 1 else None,
        }
    figures |= {
        key: float(np.mean([run[key] for run in runs])) for key in ("seconds", "pairs_per_second")
    }
    return figures | {
        "slices": _means(runs, "slices"),
        "markets": _means(runs, "markets"),
        "runs": runs,
    }


def _map(bench: Bench, vectors: Array) -> dict[str, Any]:
    from sklearn.manifold import TSNE

    points = TSNE(
        perplexity=min(30, (len(vectors) - 1) / 3), metric="cosine", random_state=0
    ).fit_transform(vectors)
    return {
        "points": points.round(2).tolist(),
        "categories": bench.data.articles["category"].gather(bench.mapped).to_list(),
    }


def tabulate(
    bench: Bench, table: Table, rows: dict[str, tuple[Row, list[int]]], problems: dict[str, str]
) -> dict[str, Any]:
    """`rows` holds each label's row and finished seeds; `problems` says why a row, or one of its seeds, is lacking."""
    out: dict[str, dict[str, Any]] = {}
    aucs, maps = {}, {}
    published = table.published.get(known_split(bench.data, bench.split) or "", {})
    for label, (row, seeds) in rows.items():
        out[label] = {
            "label": label,
            "model": row.model,
            "x": row.x,
            "problem": problems.get(label),
            "seeds": 0,
            "published": published.get(label),
        }
        if loaded := [bench.load(row, seed) for seed in seeds]:
            out[label] |= _row([result for result, _ in loaded])
            aucs[label] = np.stack([arrays["metrics"][:, 0] for _, arrays in loaded]).astype(
                np.float64
            )
            if (
                label in table.maps
                and len(vectors := loaded[0][1].get("vectors", np.empty(0))) > 10
            ):
                maps[label] = _map(bench, vectors)
    reference = table.reference if table.reference in aucs else next(iter(aucs), None)
    others = [label for label in aucs if label != reference]
    for label in others:
        assert reference is not None
        out[label] |= paired_bootstrap(aucs[label], aucs[reference], bench.test.user)
        out[label]["t_test_p"] = t_test(
            *([run["auc"] for run in out[x]["runs"]] for x in (label, reference))
        )
    for key in "p", "t_test_p":
        for label, adjusted in zip(
            others, holm([out[label][key] for label in others]), strict=True
        ):
            out[label][f"{key}_holm"] = adjusted
    return {
        "title": table.title,
        "reference": reference,
        "sweep": table.sweep,
        "rows": list(out.values()),
        "maps": maps,
    }
