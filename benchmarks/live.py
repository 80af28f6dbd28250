"""`live` on the real logs: accuracy, ablations, regimes, and a publisher's clicks-only export."""

import sys
import tempfile
from dataclasses import replace

import numpy as np
from measure import DATA, command, row, seconds, yardstick

import newsrank
from newsrank.core.time import DAY
from newsrank.data.events import Events
from newsrank.evaluation.metrics import per_impression
from newsrank.evaluation.scoring import requests_of
from newsrank.models.live.features import GROUPS
from newsrank.training.fit import training_split


def aucs(model, data, labelled):
    return per_impression(
        labelled.splits["dev"].clicked, model.predict(data, "dev")["score"].to_numpy()
    )[:, 0]


def regimes(data):
    dev = data.splits["dev"]
    blind = replace(dev, labels=None, live_end=dev.static_end)
    unlabelled = replace(
        data, splits=data.splits | {"dev": blind}, events=data.events.between(0, dev.time.min())
    )
    silent = replace(blind, exposed=np.zeros(len(dev), bool))
    yield "unlabelled", unlabelled
    yield (
        "feed stalls as the split begins",
        replace(unlabelled, splits=data.splits | {"dev": silent}),
    )
    yield (
        "feed stalled a day before",
        replace(unlabelled, splits=data.splits | {"dev": replace(silent, time=dev.time + DAY)}),
    )
    yield "new server", replace(data, splits={"dev": silent}, events=Events.merge())


def accuracy(name):
    data = newsrank.load(DATA / name)
    with tempfile.TemporaryDirectory() as folder:
        trained = command("train", DATA / name, "-o", f"{folder}/model", cold=name == "ebnerd")
        model = newsrank.load_model(f"{folder}/model")
    if name == "ebnerd":
        row(
            "training from nothing",
            trained["wall"],
            "a quarter of the yardstick's epoch",
            trained["samples"] / yardstick("nrms-train")["nrms-train"] / 4,
        )
    row(
        name,
        "all signals",
        model.evaluate(data)["auc"],
        "pool",
        model.evaluate(data, pool=True)["pool"]["hit@10"],
    )
    content = aucs(newsrank.train(data, "similarity", history=200), data, data)
    row(name, "content model", float(np.nanmean(content)))
    for label, changed in regimes(data):
        row(name, label, float(np.nanmean(aucs(model, changed, data))))


def replay(name):
    data = newsrank.load(DATA / name)
    model, every = newsrank.train(data, "recent").model, training_split(data, refit=True)
    time = seconds(lambda: list(requests_of(model, data, every, every.by_time, "live")), 2)
    row(name, "replayed candidates a second", len(every.candidates.values) / time)


def ablation(name):
    data = newsrank.load(DATA / name)
    for group in None, *GROUPS:
        model = newsrank.train(
            data, signals=[x for x in GROUPS if x != group], max_candidates=130_000, trees=150
        )
        row(name, f"without {group}", model.evaluate(data)["auc"])


def publisher():
    data = newsrank.load_tables(*(DATA / "publisher" / x for x in ("articles.csv", "clicks.csv")))
    ebnerd = newsrank.load(DATA / "ebnerd")
    runs = {
        f"trending {hours} h": ("trending", {"half_life": hours})
        for hours in (0.05, 0.1, 0.2, 0.5, 6)
    }
    for label, (name, settings) in (
        runs | {"live": ("live", {}), "live without history": ("live", {"signals": GROUPS[1:]})}
    ).items():
        model = newsrank.train(data, name, **settings)
        pool = model.evaluate(data)["pool"]
        row(
            label,
            *(pool[key] for key in ("hit@10", "ndcg@10", "in_pool")),
            model.evaluate(ebnerd)["auc"],
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ["accuracy", "replay", "ablation", "publisher"]:
        for arguments in {"publisher": [[]], "ablation": [["ebnerd"]]}.get(
            part, [["ebnerd"], ["mind"]]
        ):
            {"accuracy": accuracy, "replay": replay, "ablation": ablation, "publisher": publisher}[
                part
            ](*arguments)
