"""The four speed ratios and their accuracy, beside the plain versions and `recommenders`.

python benchmarks/speed.py [PYTHON_WITH_RECOMMENDERS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import plain
import torch
from measure import DATA, command, row, seconds, sets, yardstick

import newsrank
from newsrank.ops.hardware import reuse_freed_memory
from newsrank.training.samples import Samples

MIND = DATA / "mind"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
TARGET_AUC = 0.6  # on the end of train
CANDIDATES = 37  # in an impression of mean length
HISTORY = 50


class Job(NamedTuple):
    name: str  # the yardstick's
    flags: list[str]
    seeds: int
    scoring_name: str | None = None  # the yardstick's, if it also times this model's scoring


JOBS = [
    Job("fim-train", ["--model=fim"], seeds=3, scoring_name="fim-score"),
    Job("nrms-train", ["--model=nrms"], seeds=3),
    Job("plm-train", ["--model=nrms", f"--plm={MINILM}"], seeds=1),
]


def plain_training_rate(data, model, plain_scores, batch_size):
    train = data.splits["train"]
    features = model.features(data.articles)
    optimizer = torch.optim.Adam(model.parameters())
    samples = Samples(data, train, np.arange(len(train)), model.settings)
    requests = samples.batch(0, batch_size)

    def step():
        optimizer.zero_grad()
        scores = plain_scores(model, features, requests).view(len(requests), -1)
        loss = -scores.log_softmax(dim=1)[:, 0].mean()  # the click comes first
        loss.backward()
        optimizer.step()

    return batch_size / seconds(step, repeats=3)


def plain_scoring_rate(data, model, plain_scores):
    train = data.splits["train"]
    features = model.features(data.articles)
    of_mean_length = np.flatnonzero(train.candidates.lengths == CANDIDATES)
    request = data.requests(train.take(of_mean_length[:1]), "static", HISTORY)
    with torch.no_grad():
        return CANDIDATES / seconds(lambda: plain_scores(model, features, request), repeats=3)


def plain_rates():
    reuse_freed_memory()  # as the commands do, which these rates are set against
    data = newsrank.load(MIND)
    fim = newsrank.train(data, "fim", epochs=0).model
    nrms = newsrank.train(data, "nrms", epochs=0).model
    return {
        "fim-train": plain_training_rate(data, fim, plain.fim_scores, batch_size=16),
        "fim-score": plain_scoring_rate(data, fim, plain.fim_scores),
        "nrms-train": plain_training_rate(data, nrms, plain.nrms_scores, batch_size=64),
    }


def recommenders_rate(python):
    script = Path(__file__).with_name("recommenders_nrms.py")
    done = subprocess.run([python, script], capture_output=True, check=True)
    return float(done.stdout.split()[-1])


def train_and_evaluate(job):
    """The figures of each seed's training, and those of its evaluation."""
    trainings = []
    evaluations = []
    for seed in range(job.seeds):
        flags = [*job.flags, *sets(precision="fp32", seed=seed)]
        with tempfile.TemporaryDirectory() as scratch:
            model = Path(scratch, "model")
            trainings.append(command("train", MIND, *flags, "-o", model, cold=True))
            evaluations.append(command("evaluate", model, MIND, cold=True))
    return trainings, evaluations


def seconds_to_target(training):
    for check in training["curve"]:
        if check["auc"] >= TARGET_AUC:
            return f"{check['seconds']:.0f}"
    return "never"


def main(python_with_recommenders=None):
    yardstick_rates = yardstick()
    plain_by_job = plain_rates()
    if python_with_recommenders:
        row("recommenders NRMS", recommenders_rate(python_with_recommenders))

    def speed_cells(name, runs, rate_key):
        rate = float(np.median([run[rate_key] for run in runs]))
        peak_gb = max(run["gb"] for run in runs)
        usual = yardstick_rates[name]
        return [name, usual, plain_by_job.get(name, ""), rate, rate / usual, peak_gb]

    accuracy_headings = ["AUC by seed", f"Seconds to AUC {TARGET_AUC}"]
    row("Job", "Yardstick", "Plain", "newsrank", "Ratio", "GB", *accuracy_headings)
    for job in JOBS:
        trainings, evaluations = train_and_evaluate(job)
        aucs = ", ".join(f"{evaluation['auc']:.3f}" for evaluation in evaluations)
        reached = ", ".join(map(seconds_to_target, trainings))
        row(*speed_cells(job.name, trainings, "samples_per_second"), aucs, reached)
        if job.scoring_name:
            row(*speed_cells(job.scoring_name, evaluations, "pairs_per_second"), aucs, reached)


if __name__ == "__main__":
    main(*sys.argv[1:])
