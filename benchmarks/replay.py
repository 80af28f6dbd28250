"""Sends all of EB-NeRD to an empty server, and compares its scores on the validation days with `evaluate`'s."""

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

data = newsrank.load(DATA / "ebnerd")
model, dev, ids = (
    newsrank.train(data, max_candidates=60_000, trees=100),
    data.splits["dev"],
    data.articles["id"].to_numpy(),
)
expected, histories = (
    dev.candidates.with_values(model.predict(data)["score"].to_numpy()),
    dev.histories("live", 200),
)
log = Events.merge(*Replay(data, Signals()).batches(NEVER))
events = pl.DataFrame(
    {
        "user": data.user_ids[log.user],
        "article": ids[log.article],
        "type": np.array(EVENT_TYPES)[log.kind],
        "time": log.time,
    }
)
events = events.with_columns(
    id=pl.int_range(pl.len()).cast(pl.String),
    time=pl.col("time").cast(pl.Datetime("us", "UTC")).dt.strftime("%+"),
)
with tempfile.TemporaryDirectory() as folder:
    model.save(f"{folder}/live")
    with server(folder, "live") as client:
        for part in (
            data.articles.filter(~pl.col("missing"))
            .select("id", "title", "category", "subcategory")
            .iter_slices(5000)
        ):
            client.put("/v1/articles", json=part.to_dicts())
        for part in events.iter_slices(10_000):
            client.post("/v1/events", json=part.to_dicts())
        gaps = []
        for at in dev.by_time:
            shown = ids[dev.candidates[at]].tolist()
            ask = {
                "user": data.user_ids[dev.user[at]],
                "time": to_datetime(dev.time[at]).isoformat(),
                "history": ids[histories[at]].tolist(),
            }
            scores = {
                item["id"]: item["score"]
                for item in client.post("/v1/rank", json=ask | {"candidates": shown}).json()[
                    "items"
                ]
            }
            gaps.append(np.abs([scores[id] for id in shown] - expected[at]).max())
row(
    "impressions",
    len(gaps),
    "within 0.0001",
    int(np.sum(np.array(gaps) < 1e-4)),
    "largest gap",
    f"{max(gaps):.2g}",
)
