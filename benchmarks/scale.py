"""Simulated logs of MIND-large's size, and exports of ten million events; also a tenth of each.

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

# So that the one-off encoding, which is linear, doesn't drown the rest.
TINY = "google/bert_uncased_L-2_H-128_A-2"
SCALES = (0.1, 1.0)
HISTORY_AND_CANDIDATES = (3, 4)  # the columns of behaviors.tsv that hold lists

EVENTS = 10_000_000
EVENTS_PER_ARTICLE = 100
EVENTS_PER_READER = 10
FIRST_SECOND = 1_700_000_000
SECONDS_LOGGED = 60 * 86_400


def read_with_polars_alone(log):
    def read(file):
        return pl.read_csv(file, separator="\t", has_header=False, quote_char=None)

    for behaviours in log.glob("*/behaviors.tsv"):
        read(behaviours).with_columns(pl.nth(*HISTORY_AND_CANDIDATES).str.split(" "))
        read(behaviours.with_name("news.tsv"))


def mind_jobs(folder, scale):
    """Yields the name and figures of each job."""
    log = folder / "log"
    data = folder / "data"

    def train(model, *flags, cold=False):
        return command("train", data, f"--model={model}", *flags, "-o", folder / model, cold=cold)

    command("simulate", "--size=mind-large", f"--scale={scale}", "-o", log)
    yield "import", command("import", log, "-o", data)
    yield "train fim, 20 steps", train("fim", *sets(patience=0, max_steps=20))
    yield "train nrms, 100 steps", train("nrms", *sets(patience=0, max_steps=100))
    yield "train live, 60 trees", train("live", *sets(plm=TINY, trees=60), cold=True)
    for name in "nrms", "live":
        model = folder / name
        submission = folder / f"{name}.zip"
        yield f"evaluate {name}", command("evaluate", model, data, cold=True)
        yield f"predict {name}", command("predict", model, data, "-o", submission, cold=True)
    reading = seconds(lambda: read_with_polars_alone(log))
    yield "polars reads and splits", {"wall": reading, "gb": ""}


def write_tables(articles_file, events_file, count):
    rng = np.random.default_rng(0)
    ids = pl.Series([f"article-{number}" for number in range(count // EVENTS_PER_ARTICLE)])
    pl.DataFrame({"id": ids, "headline": "Headline of " + ids}).write_csv(articles_file)

    times = FIRST_SECOND + np.sort(rng.integers(SECONDS_LOGGED, size=count))
    readers = rng.integers(count // EVENTS_PER_READER, size=count)
    articles = rng.integers(len(ids), size=count)
    events = {
        "reader": "reader-" + pl.Series(readers).cast(pl.String),
        "article": ids.gather(articles),
        "time": pl.Series(times * 1000).cast(pl.Datetime("ms")),
    }
    pl.DataFrame(events).write_csv(events_file)


def table_jobs(folder, scale):
    articles = folder / "articles.csv"
    events = folder / "events.csv"
    write_tables(articles, events, int(EVENTS * scale))
    tables = ["--articles", articles, "--events", events]
    yield "import events", command("import", *tables, "-o", folder / "data")


def metrics_against_scikit_learn():
    """How many times as fast, per impression."""
    our_impressions = 200_000
    their_impressions = 300
    length = 37
    two_clicks = (np.arange(length) < 2).astype(np.int8)
    labels = Ragged(np.tile(two_clicks, our_impressions), np.arange(our_impressions + 1) * length)
    scores = labels.with_values(np.random.default_rng(0).random(len(labels.values)))

    def scikit_learn():
        for index in range(their_impressions):
            roc_auc_score(labels[index], scores[index])
            ndcg_score([labels[index]], [scores[index]], k=10)

    theirs = seconds(scikit_learn) / their_impressions
    ours = seconds(lambda: per_impression(labels, scores.values), repeats=2) / our_impressions
    return theirs / ours


def main(*parts):
    jobs_of = {"tables": table_jobs, "mind": mind_jobs}
    row("metrics, against scikit-learn", metrics_against_scikit_learn())
    row("Job", "Share of the full size", "Seconds", "GB")
    for part in parts or jobs_of:
        for scale in SCALES:
            with tempfile.TemporaryDirectory() as scratch:
                for job, figures in jobs_of[part](Path(scratch), scale):
                    row(job, scale, figures["wall"], figures["gb"])


if __name__ == "__main__":
    main(*sys.argv[1:])
