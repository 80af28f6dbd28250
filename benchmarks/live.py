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
from newsrank.models.live.inputs import GROUPS
from newsrank.training.fit import training_split

LOGS = ("ebnerd", "mind")
TRENDING_HALF_LIVES = (0.05, 0.1, 0.2, 0.5, 6)  # hours


def dev_auc(model, data, labelled):
    """Of the scores on `data`, against the clicks in `labelled`."""
    scores = model.predict(data, "dev")["score"].to_numpy()
    aucs = per_impression(labelled.splits["dev"].clicked, scores)[:, 0]
    return float(np.nanmean(aucs))


def without(left_out):
    return [group for group in GROUPS if group != left_out]


def with_events_missing(data):
    """The same impressions of `dev`, by what has happened to the feed."""
    dev = data.splits["dev"]
    earlier_events = data.events.between(0, dev.time.min())
    unlabelled = replace(dev, labels=None, live_end=dev.static_end)
    silent = replace(unlabelled, exposed=np.zeros(len(dev), bool))

    def with_dev(split):
        return replace(data, splits=data.splits | {"dev": split}, events=earlier_events)

    return {
        "unlabelled": with_dev(unlabelled),
        "feed stalls as the split begins": with_dev(silent),
        "feed stalled a day before": with_dev(replace(silent, time=dev.time + DAY)),
        "new server": replace(data, splits={"dev": silent}, events=Events.merge()),
    }


def accuracy():
    for name in LOGS:
        data = newsrank.load(DATA / name)
        is_timed = name == "ebnerd"
        with tempfile.TemporaryDirectory() as folder:
            trained = command("train", DATA / name, "-o", f"{folder}/model", cold=is_timed)
            model = newsrank.load_model(f"{folder}/model")
        if is_timed:
            epoch = trained["samples"] / yardstick("nrms-train")["nrms-train"]
            limit = "a quarter of the yardstick's epoch"
            row("training from nothing", trained["wall"], limit, epoch / 4)

        auc = model.evaluate(data)["auc"]
        hits = model.evaluate(data, pool=True)["pool"]["hit@10"]
        row(name, "all signals", auc, "pool", hits)

        content = newsrank.train(data, "similarity", history=200)
        row(name, "content model", dev_auc(content, data, data))
        for label, changed in with_events_missing(data).items():
            row(name, label, dev_auc(model, changed, data))


def replay():
    for name in LOGS:
        row(name, "replayed candidates a second", replay_rate(newsrank.load(DATA / name)))


def replay_rate(data):
    model = newsrank.train(data, "recent").model
    labelled = training_split(data, refit=True)

    def replay_all():
        return list(requests_of(model, data, labelled, labelled.by_time, "live"))

    return len(labelled.candidates.values) / seconds(replay_all, repeats=2)


def ablation():
    data = newsrank.load(DATA / "ebnerd")
    for group in None, *GROUPS:
        model = newsrank.train(data, signals=without(group), max_candidates=130_000, trees=150)
        row("ebnerd", f"without {group}", model.evaluate(data)["auc"])


def publisher():
    export = DATA / "publisher"
    clicks_only = newsrank.load_tables(export / "articles.csv", export / "clicks.csv")
    with_impressions = newsrank.load(DATA / "ebnerd")

    def measure(label, name, **settings):
        model = newsrank.train(clicks_only, name, **settings)
        pool = model.evaluate(clicks_only)["pool"]
        auc = model.evaluate(with_impressions)["auc"]
        row(label, pool["hit@10"], pool["ndcg@10"], pool["in_pool"], auc)

    for hours in TRENDING_HALF_LIVES:
        measure(f"trending {hours} h", "trending", half_life=hours)
    measure("live", "live")
    measure("live without history", "live", signals=without("history"))


PARTS = {"accuracy": accuracy, "replay": replay, "ablation": ablation, "publisher": publisher}

if __name__ == "__main__":
    for part in sys.argv[1:] or PARTS:
        PARTS[part]()
