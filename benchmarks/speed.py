"""The four speed ratios and their accuracy, beside the plain versions and the `recommenders` package.

python benchmarks/speed.py [PYTHON_WITH_RECOMMENDERS]
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import plain
import torch
from measure import DATA, command, row, seconds, sets, yardstick

import newsrank
from newsrank.training.samples import Samples

MIND, MINILM = DATA / "mind", "sentence-transformers/all-MiniLM-L6-v2"
JOBS = {
    "fim-train": (["--model=fim"], 3),
    "nrms-train": (["--model=nrms"], 3),
    "plm-train": (["--model=nrms", f"--plm={MINILM}"], 1),
}
TARGET_AUC = 0.6  # on the end of train


def plain_rates():
    data, rates = newsrank.load(MIND), {}
    for name, scores, batch in ("fim", plain.fim_scores, 16), ("nrms", plain.nrms_scores, 64):
        model, train = newsrank.train(data, name, epochs=0).model, data.splits["train"]
        features, optimizer = model.features(data.articles), torch.optim.Adam(model.parameters())
        requests = Samples(data, train, np.arange(len(train)), model.settings).batch(0, batch)

        def step(
            model=model, scores=scores, features=features, requests=requests, optimizer=optimizer
        ):
            optimizer.zero_grad()
            (
                -scores(model, features, requests)
                .view(len(requests), -1)
                .log_softmax(1)[:, 0]
                .mean()
            ).backward()
            optimizer.step()

        rates[f"{name}-train"] = batch / seconds(step, 3)
        if name == "fim":
            shown = data.requests(
                train.take(np.flatnonzero(train.candidates.lengths == 37)[:1]), "static", 50
            )
            with torch.no_grad():
                rates["fim-score"] = 37 / seconds(
                    lambda m=model, f=features, r=shown: plain.fim_scores(m, f, r), 3
                )
    return rates


def main():
    usual, padded = yardstick(), plain_rates()
    if len(sys.argv) > 1:
        script = Path(__file__).with_name("recommenders_nrms.py")
        row(
            "recommenders NRMS",
            float(
                subprocess.run(
                    [sys.argv[1], script], capture_output=True, check=True
                ).stdout.split()[-1]
            ),
        )
    row(
        "Job",
        "Yardstick",
        "Plain",
        "newsrank",
        "Ratio",
        "GB",
        "AUC by seed",
        f"Seconds to AUC {TARGET_AUC}",
    )
    for job, (flags, seeds) in JOBS.items():
        trained, scored = [], []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                trained.append(
                    command(
                        "train",
                        MIND,
                        *flags,
                        *sets(precision="fp32", seed=seed),
                        "-o",
                        f"{folder}/model",
                        cold=True,
                    )
                )
                scored.append(command("evaluate", f"{folder}/model", MIND, cold=True))
        reached = [
            next((f"{x['seconds']:.0f}" for x in run["curve"] if x["auc"] >= TARGET_AUC), "never")
            for run in trained
        ]
        aucs = ", ".join(f"{run['auc']:.3f}" for run in scored)
        for name, runs, key in [
            (job, trained, "samples_per_second"),
            ("fim-score", scored, "pairs_per_second"),
        ][: 1 + (job == "fim-train")]:
            rate = float(np.median([run[key] for run in runs]))
            row(
                name,
                usual[name],
                padded.get(name, ""),
                rate,
                rate / usual[name],
                max(run["gb"] for run in runs),
                aucs,
                ", ".join(reached),
            )


if __name__ == "__main__":
    main()
