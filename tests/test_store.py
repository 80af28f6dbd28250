import itertools
import os
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from helpers import ROOT, eventually
from servers import query

import newsrank
from newsrank.core.time import now
from newsrank.data.events import CLICK
from newsrank.store import schema
from newsrank.store.database import Database

EARLIER = (datetime.now(UTC) - timedelta(hours=1)).isoformat()


def reads(server, *articles):
    """How many readers each has had, for reads dated `EARLIER`."""
    scores = server.scores([*articles, "unit"])
    return [round(scores[id] / scores["unit"], 2) for id in articles]


@pytest.fixture
def start(serve, models, store):
    def start(**options):
        server = serve(models("trending"), **{"store": store} | options)
        server.call(
            "POST",
            "/v1/events",
            [{"id": "unit", "type": "click", "user": "unit", "article": "unit", "time": EARLIER}],
        )
        return server

    return start


def test_the_migrations_make_the_schema_and_a_newer_store_is_refused(store):
    with closing(Database(store)) as database, database.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
    query(store, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(newsrank.UserError, match="newer release"):
        Database(store)


def test_two_servers_agree_at_once(start):
    one, two = start(), start()
    one.publish("a", "b", "c")
    two.report("u", "a", time=EARLIER)
    one.rule("block", article="b")
    assert two.ids(user="u") == one.ids(user="u") == ["c"] and reads(one, "a") == reads(
        two, "a"
    ) == [1]


def test_no_event_is_missed_when_an_earlier_transaction_commits_later(start, store):
    one, two = start(), start()
    with closing(Database(store)) as database, ThreadPoolExecutor() as threads:
        with database.write() as (db, seq):
            row = {
                "id": "slow",
                "seq": seq,
                "kind": CLICK,
                "reader": "s",
                "article": "a",
                "received": now(),
            }
            db.execute(
                schema.events.insert(),
                row | {"time": query(store, "SELECT time FROM events")[0][0]},
            )
            quick = threads.submit(two.report, "q", "b", time=EARLIER)
            time.sleep(0.3)
            assert reads(one, "a") == [0]
        quick.result()
        list(threads.map(lambda n: (one, two)[n % 2].report(f"u{n}", "c", time=EARLIER), range(60)))
    assert reads(one, "a", "b", "c") == reads(two, "a", "b", "c") == [1, 1, 60]


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_a_kill_under_write_load_loses_no_acknowledged_event_and_counts_none_twice(
    start, store, kills
):
    numbers, acknowledged, unsure = itertools.count(), [], []

    def write(server):
        while True:
            batch = [
                {"id": f"k{n}", "type": "click", "user": f"u{n}", "article": "a", "time": EARLIER}
                for n in itertools.islice(numbers, 5)
            ]
            try:
                server.call("POST", "/v1/events", batch)
            except httpx.TransportError:
                return unsure.append(batch)
            acknowledged.extend(event["id"] for event in batch)

    for n in range(kills):
        server, before = start(process=True), len(acknowledged)
        with ThreadPoolExecutor() as threads:
            writers = [threads.submit(write, server) for _ in range(3)]
            eventually(lambda before=before: len(acknowledged) > before)
            time.sleep(random.Random(n).uniform(0.05, 0.4))
            server.process.kill()
        assert [writer.result() for writer in writers] == [None] * 3
        assert set(acknowledged) <= {id for (id,) in query(store, "SELECT id FROM events")}
    server = start()
    assert {server.call("POST", "/v1/events", batch)["stored"] for batch in unsure} <= {0, 5}
    assert reads(server, "a") == [pytest.approx(len(acknowledged) + 5 * len(unsure), abs=0.4)]


def test_a_restart_goes_on_from_a_snapshot(start, store):
    server = start()
    server.publish("a", "b")
    server.report("u", "a", time=EARLIER)
    server.stop()
    query(store, "DELETE FROM events WHERE reader = 'u'")  # so only the snapshot can know
    server = start()
    server.report("v", "a", time=EARLIER)
    assert reads(server, "a") == [2] and server.ids(user="u") == ["b"]


def test_erasure_reaches_every_table_worker_and_snapshot_and_survives_reseeding(
    start, store, simulated, simulated_folder, tmp_path
):
    user, article = (
        simulated.users[0],
        simulated.articles["id"][int(simulated.history_of(0, simulated.end)[-1])],
    )
    one, two = start(dataset=simulated_folder), start(dataset=simulated_folder)
    one.call(
        "PUT",
        "/v1/flights/f",
        {"arms": [{"name": x, "model": "trending", "share": 1} for x in "ab"]},
    )
    one.rule("pin", article=article, position=1)
    one.publish("a", "gone")
    for name in user, "secret-reader":
        one.report(name, "a", time=EARLIER)
        assert not {"a", *[article] * (name == user)} & set(two.ids(user=name))
    two.stop()
    two = start(dataset=simulated_folder)
    two.recommend(user="secret-reader")  # not yet recorded
    for name in user, "secret-reader":
        one.call("DELETE", f"/v1/users/{name}")
    one.call("DELETE", f"/v1/articles/{(deleted := one.ids(k=5)[-1])}")
    assert one.report("secret-reader", "a", time=EARLIER)["stored"] == 0 and query(
        store, "SELECT count(*) FROM snapshots"
    ) == [(0,)]
    assert reads(one, "a") == reads(two, "a") == [0]
    three = start(dataset=simulated_folder)
    for server in one, two, three:
        server.stop()
    for table in "events", "answers", "assignments":
        assert query(
            store, f"SELECT count(*) FROM {table} WHERE reader IN ('{user}', 'secret-reader')"
        ) == [(0,)]
    assert not any(b"secret-reader" in file.read_bytes() for file in tmp_path.glob("store.db*"))
    listed = start(dataset=simulated_folder).ids(user=user, k=200)
    assert listed[0] == article and "a" in listed and deleted not in listed


def test_events_and_histories_expire(start, store):
    server = start()
    server.publish("a")
    server.report("u", "a")
    assert server.ids(user="u") == []
    server.stop()
    server = start(retention_days=0)
    eventually(
        lambda: (
            query(store, "SELECT count(*) FROM answers")
            == query(store, "SELECT count(*) FROM events WHERE reader = 'u'")
            == [(0,)]
        )
    )
    assert server.ids(user="u") == ["a"]


def test_backup_and_restore(start, store, tmp_path, request):
    server = start()
    server.publish("a", "b", "c")
    server.report("u", "a")
    server.rule("block", article="b")
    if store.startswith("sqlite"):
        query(store, f"VACUUM INTO '{tmp_path}/backup.db'")
        restored = str(tmp_path / "backup.db")
    else:
        postgres = request.getfixturevalue("postgres")
        postgres.run("pg_dump", "--format=custom", "--file=backup", store)
        postgres.run("pg_restore", "--dbname", restored := postgres.new_database(), "backup")
    assert start(store=restored).ids(user="u") == ["c"]


def test_an_outage_gives_503_on_writes_answers_on_reads_and_ends_by_itself(serve, models, postgres):
    server = serve(models("trending"), store=(url := postgres.new_database()))
    server.publish("a", "b")
    server.rule("block", article="b")
    event = [{"id": "x", "type": "click", "user": "u", "article": "a"}]
    postgres.stop()
    try:
        assert server.post("/v1/events", json=event).status_code == 503
        assert (
            server.ids(user="u") == ["a"]
            and server.metric("store_up") == 0
            and server.get("/console/rules").is_success
        )
    finally:
        postgres.start()
    eventually(lambda: server.post("/v1/events", json=event).is_success)
    assert server.ids(user="u") == []
    eventually(lambda: query(url, "SELECT count(*) FROM answers") == [(2,)])


def test_a_database_that_hangs_holds_up_no_answer(serve, models, postgres, monkeypatch):
    server = serve(models("trending"), store=(url := postgres.new_database()))
    server.publish("a")
    monkeypatch.setattr("newsrank.serving.state.server.WRITE_SECONDS", 0.5)
    with closing(Database(url)) as database, database.engine.begin() as db:
        db.exec_driver_sql("LOCK TABLE head")
        assert server.put("/v1/articles", json=[{"id": "b", "title": "B"}]).status_code == 503
        assert server.ids() == ["a"]
    eventually(lambda: server.put("/v1/articles", json=[{"id": "b", "title": "B"}]).is_success)
    assert set(server.ids()) == {"a", "b"}


def test_the_store_becomes_a_dataset_without_its_pins(run, start, store, tmp_path):
    server = start()
    server.publish({"id": "pinned", "title": "<b> stays", "entities": ["Oslo, Norway"]}, "a", "b")
    server.rule("pin", article="pinned", position=1)
    answer = server.recommend(user="u")
    server.report("u", "pinned", "a", "b", type="impression", request_id=answer["request_id"])
    server.report("u", "pinned", "a", request_id=answer["request_id"])
    server.stop()
    run("import", "--store", store, "--test-days", 0, "-o", tmp_path / "data")
    data = newsrank.load(tmp_path / "data")
    train = data.splits["train"]
    assert dict(
        zip(data.articles["id"].gather(train.candidates.values), train.labels, strict=True)
    ) == {"a": 1, "b": 0}
    assert data.articles.select("title", "entities").row(0) == ("<b> stays", ["Oslo, Norway"])


def test_the_nightly_script_swaps_unless_the_new_model_is_worse(serve, models, simulated, tmp_path):
    server = serve(shutil.copytree(models("random"), tmp_path / "first"))
    server.publish(*simulated.articles.select("id", "title").to_dicts())
    train, ids, events = simulated.splits["train"], simulated.articles["id"].to_list(), []
    for row in range(0, len(train), 2):
        common = {"user": simulated.users[int(train.user[row])], "request_id": str(row)}
        common["time"] = (
            datetime.fromtimestamp(train.time[row] / 1e6, UTC) + timedelta(days=100)
        ).isoformat()
        for article, label in zip(train.candidates[row], train.clicked[row], strict=True):
            events += [
                common | {"id": f"{row} {article} {x}", "type": x, "article": ids[article]}
                for x in ("impression", "click")[: 1 + label]
            ]
    for start in range(0, len(events), 10_000):
        server.call("POST", "/v1/events", events[start : start + 10_000])

    def night(model):
        script = [
            sys.executable,
            ROOT / "examples" / "nightly.py",
            "--url",
            str(server.base_url),
            "--model",
            model,
        ]
        subprocess.run(
            [*script, "--store", tmp_path / "store.db", "--folder", tmp_path / "nights"],
            check=True,
            env=os.environ,
        )
        return server.recommend()["model"]

    assert night("trending").startswith("trending-") and night("random").startswith("trending-")
