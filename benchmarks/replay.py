"""Sends all of EB-NeRD to an empty server, and compares its scores on `dev` with `evaluate`'s."""

import tempfile

import numpy as np
import polars as pl
from measure import DATA, row
from serving import server

import newsrank
from newsrank.core.time import NEVER, to_datetime
from newsrank.data.events import EVENT_TYPES, Events
from newsrank.signals.replay import Replay
from newsrank.signals.state import Signals

ARTICLES_PER_CALL = 5000
EVENTS_PER_CALL = 10_000
TOLERANCE = 0.0001


def send_articles(client, data):
    articles = data.articles.filter(~pl.col("missing"))
    fields = articles.select("id", "title", "category", "subcategory")
    for part in fields.iter_slices(ARTICLES_PER_CALL):
        client.put("/v1/articles", json=part.to_dicts())


def send_events(client, data):
    log = Events.merge(*Replay(data, Signals()).batches(NEVER))
    times = pl.Series(log.time).cast(pl.Datetime("us", "UTC"))
    events = pl.DataFrame(
        {
            "id": pl.int_range(len(log), eager=True).cast(pl.String),
            "user": data.user_ids[log.user],
            "article": data.articles["id"].gather(log.article),
            "type": np.array(EVENT_TYPES)[log.kind],
            "time": times.dt.strftime("%+"),
        }
    )
    for part in events.iter_slices(EVENTS_PER_CALL):
        client.post("/v1/events", json=part.to_dicts())


def score_gaps(client, data, model):
    """Per impression of `dev`, the largest gap between the server's scores and the library's."""
    dev = data.splits["dev"]
    ids = data.articles["id"].to_numpy()
    histories = dev.histories("live", model.model.settings.history)
    expected = dev.candidates.with_values(model.predict(data)["score"].to_numpy())
    gaps = []
    for impression in dev.by_time:
        candidates = ids[dev.candidates[impression]].tolist()
        request = {
            "user": data.user_ids[dev.user[impression]],
            "time": to_datetime(dev.time[impression]).isoformat(),
            "history": ids[histories[impression]].tolist(),
            "candidates": candidates,
        }
        items = client.post("/v1/rank", json=request).json()["items"]
        score_of = {item["id"]: item["score"] for item in items}
        served = np.array([score_of[id] for id in candidates])
        gaps.append(np.abs(served - expected[impression]).max())
    return np.array(gaps)


def main():
    data = newsrank.load(DATA / "ebnerd")
    model = newsrank.train(data, max_candidates=60_000, trees=100)
    with tempfile.TemporaryDirectory() as folder:
        model.save(f"{folder}/live")
        with server(folder, "live") as client:
            send_articles(client, data)
            send_events(client, data)
            gaps = score_gaps(client, data, model)
    close = int((gaps < TOLERANCE).sum())
    row("impressions", len(gaps), f"within {TOLERANCE}", close, "largest gap", f"{gaps.max():.2g}")


if __name__ == "__main__":
    main()
