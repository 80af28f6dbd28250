"""A server that is seeded, and restarted with other datasets, has each read once and loses none."""

import shutil
import subprocess
import sys
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from helpers import ROOT
from servers import query

import newsrank

NOW = datetime.now(UTC).replace(microsecond=0)
IDS = [f"a{n}" for n in range(8)]
ARTICLES = [
    {"id": id, "title": title, "published": NOW - timedelta(hours=30)}
    for id, title in zip(
        IDS, ["Storm", "Cup final", "Tax cut", "Flood", "Goal", "Vote", "Film", "Bank"], strict=True
    )
]


def event(user, article, hours_ago, type="pageview"):
    time = NOW - timedelta(hours=hours_ago)
    return {"user": user, "article": article, "time": time.isoformat(), "type": type}


def saved(folder, events):
    newsrank.load_tables(ARTICLES, events, test_days=0).save(folder)
    return folder


def send(server, events):
    numbered = [each | {"id": f"sent {n} {each['time']}"} for n, each in enumerate(events)]
    server.call("POST", "/v1/events", numbered)


def has_history(server, user, history):
    """`live` scores differ with any change to a history's content or order."""
    asked = {"user": user, "time": NOW.isoformat()}
    return server.scores(IDS, **asked) == server.scores(IDS, history=history, **asked)


def exported_reads(store):
    data = newsrank.load_store(store, test_days=0)
    reads = data.events.take(data.events.kind > 0)
    ids = data.articles["id"].gather(reads.article)
    return list(zip(data.user_ids[reads.user].tolist(), ids, strict=True))


def test_datasets_that_overlap_the_store_count_each_read_once(serve, models, store, tmp_path):
    first = [event("ann", "a0", 20), event("ann", "a1", 15), event(None, "a5", 14)]
    sent = [event("ann", "a2", 10), event(None, "a6", 9), event("ann", "a3", 4)]
    # The site's analytics saw the same reads a few seconds later, and some that were never sent.
    seen_later = [event("ann", "a2", 9.999), event(None, "a6", 8.999), event(None, "a6", 8.9)]
    newer = [first[1], *seen_later, event("ann", "a4", 6), event("ann", "a3", 3.999)]
    history = ["a0", "a1", "a2", "a4", "a3"]
    reads = [("ann", "a0"), ("ann", "a1"), ("", "a5"), ("ann", "a2"), ("", "a6"), ("", "a6")]
    reads += [("ann", "a4"), ("ann", "a3")]

    server = serve(models("live"), store=store, dataset=saved(tmp_path / "first", first))
    send(server, sent)
    assert not has_history(server, "ann", history)
    server.stop()

    server = serve(models("live"), store=store, dataset=saved(tmp_path / "newer", newer))
    assert has_history(server, "ann", history)
    assert exported_reads(store) == reads
    scores = server.scores(IDS, user="ann", time=NOW.isoformat())
    server.stop()

    newsrank.load_store(store, test_days=0).save(tmp_path / "export")
    for dataset in {"dataset": tmp_path / "export"}, {}:
        server = serve(models("live"), store=store, **dataset)
        assert server.scores(IDS, user="ann", time=NOW.isoformat()) == pytest.approx(scores)
        assert exported_reads(store) == reads
        server.stop()

    server = serve(models("live"), store=store)
    send(server, [event("ann", "a0", 19.99)])  # a backfill of what was seeded
    assert has_history(server, "ann", history)
    assert exported_reads(store) == reads


def test_erasure_and_retention_reach_the_seeded_events(serve, models, tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    events = [event("ann", "a0", 20), event("bo", "a1", 15)]
    server = serve(models("trending"), dataset=saved(tmp_path / "first", events))
    server.call("DELETE", "/v1/users/ann")
    assert exported_reads(store) == [("bo", "a1")]
    server.stop()

    newer = saved(tmp_path / "newer", [*events, event("ann", "a2", 9), event("cy", "a3", 8)])
    serve(models("trending"), dataset=newer).stop()
    parts = [pl.read_parquet(part) for (part,) in query(store, "SELECT content FROM seeded_events")]
    assert sorted(pl.concat(parts)["user"]) == ["bo", "cy"]

    serve(models("trending"), retention_days=0).stop()
    assert query(store, "SELECT count(*) FROM seeded_events") == [(0,)]


def test_histories_with_no_times_outlast_their_dataset(serve, models, simulated, simulated_folder):
    serve(models("nrms"), dataset=simulated_folder).stop()
    server = serve(models("nrms"))
    ids = simulated.articles["id"]
    for reader in range(0, len(simulated.users), 40):
        history = ids.gather(simulated.history_of(reader, simulated.end)).to_list()
        asked = {"user": simulated.users[reader]}
        own = server.scores(ids[:5].to_list(), **asked)
        assert own == server.scores(ids[:5].to_list(), history=history, **asked)


def test_the_nightly_job_trains_on_the_seed_too(serve, models, tmp_path):
    rng = np.random.default_rng(0)
    seeded_hours = np.linspace(9 * 24, 25, 300)
    clicks = [event(f"u{n % 50}", rng.choice(IDS[:4]), ago) for n, ago in enumerate(seeded_hours)]
    folder = shutil.copytree(models("random"), tmp_path / "served")
    server = serve(folder, dataset=saved(tmp_path / "site", clicks))
    shutil.rmtree(folder)  # the job compares with the store's own copy
    for n, hours_ago in enumerate(np.linspace(23, 1, 60)):
        shown = [event(f"new {n}", id, hours_ago, "impression") for id in IDS]
        click = event(f"new {n}", IDS[n % 4], hours_ago - 0.01, "click")
        send(server, [each | {"request_id": f"list {n}"} for each in (*shown, click)])

    store = str(tmp_path / "store.db")
    data = newsrank.load_store(store, test_days=1)
    assert len(data.splits["train"]) > 250
    assert np.ptp(data.splits["train"].time) > timedelta(days=7) / timedelta(microseconds=1)

    options = ["--store", store, "--url", str(server.base_url), "--folder", tmp_path / "models"]
    script = [sys.executable, ROOT / "examples" / "nightly.py", "--model", "popular", *options]
    subprocess.run(script, check=True)
    swapped_in = newsrank.load_model(next((tmp_path / "models").iterdir()))
    assert swapped_in.report["data"] == data.fingerprint
