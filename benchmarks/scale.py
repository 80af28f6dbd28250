"""Simulated logs of MIND-large's size and of a tenth of it, and exports of ten million and one million events.

python benchmarks/scale.py [mind] [tables]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from measure import command, row, seconds, sets
from sklearn.metrics import ndcg_score, roc_auc_score

from newsrank.core.ragged import Ragged
from newsrank.evaluation.metrics import per_impression

TINY = "google/bert_uncased_L-2_H-128_A-2"  # so that the one-off encoding, which is linear, doesn't drown the rest


def bare_polars(log):
    for file in log.glob("*/behaviors.tsv"):
        pl.read_csv(file, separator="\t", has_header=False, quote_char=None).with_columns(
            pl.nth(3, 4).str.split(" ")
        )
        pl.read_csv(file.with_name("news.tsv"), separator="\t", has_header=False, quote_char=None)


def mind(folder, scale):
    log, data = folder / "log", folder / "data"
    command("simulate", "--size=mind-large", f"--scale={scale}", "-o", log)
    yield "import", command("import", log, "-o", data)
    short = sets(patience=0)
    yield (
        "train fim, 20 steps",
        command("train", data, "--model=fim", *short, *sets(max_steps=20), "-o", folder / "fim"),
    )
    yield (
        "train nrms, 100 steps",
        command("train", data, "--model=nrms", *short, *sets(max_steps=100), "-o", folder / "nrms"),
    )
    yield (
        "train live, 60 trees",
        command("train", data, f"--plm={TINY}", *sets(trees=60), "-o", folder / "live", cold=True),
    )
    for name in "nrms", "live":
        yield f"evaluate {name}", command("evaluate", folder / name, data, cold=True)
        yield (
            f"predict {name}",
            command("predict", folder / name, data, "-o", folder / f"{name}.zip", cold=True),
        )
    yield "polars reads and splits", {"wall": seconds(lambda: bare_polars(log)), "gb": ""}


def tables(folder, scale):
    rng, count = np.random.default_rng(0), int(10_000_000 * scale)
    ids = pl.Series([f"article-{n}" for n in range(count // 100)])
    pl.DataFrame({"id": ids, "headline": "Headline of " + ids}).write_csv(folder / "articles.csv")
    times = pl.Series(
        np.sort(rng.integers(60 * 86400, size=count)) * 1000 + 1_700_000_000_000
    ).cast(pl.Datetime("ms"))
    events = {
        "reader": "reader-" + pl.Series(rng.integers(count // 10, size=count)).cast(pl.String),
        "article": ids.gather(rng.integers(len(ids), size=count)),
    }
    pl.DataFrame(events | {"time": times}).write_csv(folder / "events.csv")
    del events, times
    yield (
        "import events",
        command(
            "import",
            "--articles",
            folder / "articles.csv",
            "--events",
            folder / "events.csv",
            "-o",
            folder / "data",
        ),
    )


def metrics():
    rng, count = np.random.default_rng(0), 200_000
    labels = Ragged(np.tile(np.arange(37) < 2, count).astype(np.int8), np.arange(count + 1) * 37)
    scores = labels.with_values(rng.random(len(labels.values)))
    theirs = (
        seconds(
            lambda: [
                (roc_auc_score(labels[n], scores[n]), ndcg_score([labels[n]], [scores[n]], k=10))
                for n in range(300)
            ]
        )
        / 300
    )
    row(
        "metrics, against scikit-learn",
        theirs / (seconds(lambda: per_impression(labels, scores.values), 2) / count),
    )


if __name__ == "__main__":
    metrics()
    row("Job", "Share of the full size", "Seconds", "GB")
    for part in sys.argv[1:] or ["tables", "mind"]:
        for scale in 0.1, 1.0:
            with tempfile.TemporaryDirectory() as scratch:
                for job, result in {"mind": mind, "tables": tables}[part](Path(scratch), scale):
                    row(job, scale, result["wall"], result["gb"])
