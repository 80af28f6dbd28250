import itertools
import random
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from helpers import ROOT, eventually
from servers import ago, count_rows, from_now, query

import newsrank
from newsrank.core.time import DAY, now, to_datetime
from newsrank.data.events import CLICK
from newsrank.store import schema
from newsrank.store.database import Database

EARLIER = ago(hours=1)


def click(id, user, article):
    return {"id": id, "type": "click", "user": user, "article": article, "time": EARLIER}


def reads(server, *articles):
    """How many readers each has had, for reads dated `EARLIER`."""
    scores = server.scores([*articles, "unit"])
    return [round(scores[id] / scores["unit"], 2) for id in articles]


@pytest.fixture
def start(serve, models, store):
    """Starts a `trending` server, on which the article "unit" has had one read."""

    def start(**options):
        options.setdefault("store", store)
        server = serve(models("trending"), **options)
        server.call("POST", "/v1/events", [click("unit", "unit", "unit")])
        return server

    return start


def test_the_migrations_make_the_schema_and_a_newer_store_is_refused(store):
    with closing(Database(store)) as database, database.engine.connect() as db:
        assert compare_metadata(MigrationContext.configure(db), schema.metadata) == []
    query(store, "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(newsrank.UserError, match="newer release"):
        Database(store)


def test_two_servers_agree_at_once(start):
    one = start()
    two = start()
    one.publish("a", "b", "c")
    two.report("u", "a", time=EARLIER)
    one.rule("block", article="b")
    for server in two, one:
        assert server.ids(user="u") == ["c"]
        assert reads(server, "a") == [1]


def test_no_event_is_missed_when_an_earlier_transaction_commits_later(start, store):
    one = start()
    two = start()
    [(earlier,)] = query(store, "SELECT time FROM events")
    with closing(Database(store)) as database, ThreadPoolExecutor() as threads:
        with database.write() as (db, seq):
            slow = {"id": "slow", "kind": CLICK, "reader": "s", "article": "a", "time": earlier}
            db.execute(schema.events.insert(), slow | {"seq": seq, "received": now()})
            quick = threads.submit(two.report, "q", "b", time=EARLIER)
            time.sleep(0.3)
            assert reads(one, "a") == [0]
        quick.result()
        writes = [
            threads.submit(server.report, f"u{n}", "c", time=EARLIER)
            for n, server in enumerate([one, two] * 30)
        ]
        for write in writes:
            write.result()
    for server in one, two:
        assert reads(server, "a", "b", "c") == [1, 1, 60]


@pytest.mark.parametrize("kills", [1, pytest.param(20, marks=pytest.mark.slow)])
def test_a_kill_under_write_load_loses_no_acknowledged_event_and_counts_none_twice(
    start, store, kills
):
    batch_size = 5
    numbers = itertools.count()
    acknowledged = []
    unanswered_batches = []

    def write_until_killed(server):
        while True:
            batch = [click(f"k{n}", f"u{n}", "a") for n in itertools.islice(numbers, batch_size)]
            try:
                server.call("POST", "/v1/events", batch)
            except httpx.TransportError:
                unanswered_batches.append(batch)
                return
            acknowledged.extend(event["id"] for event in batch)

    def kill_under_load(server, seconds):
        before = len(acknowledged)
        with ThreadPoolExecutor() as threads:
            writers = [threads.submit(write_until_killed, server) for _ in range(3)]
            eventually(lambda: len(acknowledged) > before)
            time.sleep(seconds)
            server.process.kill()
        for writer in writers:
            writer.result()

    for n in range(kills):
        kill_under_load(start(process=True), random.Random(n).uniform(0.05, 0.4))
        stored = {id for (id,) in query(store, "SELECT id FROM events")}
        assert stored.issuperset(acknowledged)
    server = start()
    for batch in unanswered_batches:
        assert server.call("POST", "/v1/events", batch)["stored"] in (0, batch_size)
    sent = len(acknowledged) + batch_size * len(unanswered_batches)
    assert reads(server, "a") == [pytest.approx(sent, abs=0.4)]


def test_a_restart_goes_on_from_a_snapshot(start, store):
    server = start()
    server.publish("a", "b")
    server.report("u", "a", time=EARLIER)
    server.stop()
    query(store, "DELETE FROM events WHERE reader = 'u'")  # so only the snapshot can know
    server = start()
    server.report("v", "a", time=EARLIER)
    assert reads(server, "a") == [2]
    assert server.ids(user="u") == ["b"]


def test_erasure_reaches_every_table_worker_and_snapshot_and_survives_reseeding(
    start, store, simulated, simulated_folder, tmp_path
):
    seeded_reader = simulated.users[0]
    seeded_read = simulated.articles["id"][int(simulated.history_of(0, simulated.end)[-1])]
    readers = seeded_reader, "secret-reader"
    one = start(dataset=simulated_folder)
    two = start(dataset=simulated_folder)
    one.start_flight("f", "trending", "popular")
    one.rule("pin", article=seeded_read, position=1)
    one.publish("a", "gone")
    for reader in readers:
        one.report(reader, "a", time=EARLIER)
        assert "a" not in two.ids(user=reader)
    assert seeded_read not in two.ids(user=seeded_reader)
    two.stop()  # leaves a snapshot
    two = start(dataset=simulated_folder)
    two.recommend(user="secret-reader")  # not yet recorded

    for reader in readers:
        one.call("DELETE", f"/v1/users/{reader}")
    deleted = one.ids(k=5)[-1]
    one.call("DELETE", f"/v1/articles/{deleted}")
    assert one.report("secret-reader", "a", time=EARLIER)["stored"] == 0
    assert count_rows(store, "snapshots") == 0
    assert reads(one, "a") == reads(two, "a") == [0]

    three = start(dataset=simulated_folder)
    for server in one, two, three:
        server.stop()
    for table in "events", "answers", "assignments":
        assert count_rows(store, table, f"reader IN {readers}") == 0
    assert not any(b"secret-reader" in file.read_bytes() for file in tmp_path.glob("store.db*"))
    listed = start(dataset=simulated_folder).ids(user=seeded_reader, k=200)
    assert listed[0] == seeded_read
    assert "a" in listed
    assert deleted not in listed


def test_events_and_histories_expire(start, store):
    server = start()
    server.publish("a")
    server.report("u", "a")
    assert server.ids(user="u") == []
    server.stop()
    server = start(retention_days=0)
    eventually(lambda: count_rows(store, "answers") == 0)
    eventually(lambda: count_rows(store, "events", "reader = 'u'") == 0)
    assert server.ids(user="u") == ["a"]


def test_backup_and_restore(start, store, tmp_path, request):
    server = start()
    server.publish("a", "b", "c")
    server.report("u", "a")
    server.rule("block", article="b")
    if store.startswith("sqlite"):
        restored = tmp_path / "backup.db"
        query(store, f"VACUUM INTO '{restored}'")
    else:
        postgres = request.getfixturevalue("postgres")
        restored = postgres.new_database()
        postgres.run("pg_dump", "--format=custom", "--file=backup", store)
        postgres.run("pg_restore", "--dbname", restored, "backup")
    assert start(store=restored).ids(user="u") == ["c"]


def test_an_outage_gives_503_on_writes_answers_on_reads_and_ends_by_itself(serve, models, postgres):
    url = postgres.new_database()
    server = serve(models("trending"), store=url)
    server.publish("a", "b")
    server.rule("block", article="b")
    events = [{"id": "x", "type": "click", "user": "u", "article": "a"}]
    postgres.stop()
    try:
        assert server.post("/v1/events", json=events).status_code == 503
        assert server.ids(user="u") == ["a"]
        assert server.metric("store_up") == 0
        assert server.get("/console/rules").is_success
    finally:
        postgres.start()
    eventually(lambda: server.post("/v1/events", json=events).is_success)
    assert server.ids(user="u") == []
    eventually(lambda: count_rows(url, "answers") == 2)


def test_a_database_that_hangs_holds_up_no_answer(serve, models, postgres, monkeypatch):
    url = postgres.new_database()
    server = serve(models("trending"), store=url)
    server.publish("a")
    articles = [{"id": "b", "title": "B"}]
    monkeypatch.setattr("newsrank.serving.state.server.WRITE_SECONDS", 0.5)
    with closing(Database(url)) as database, database.engine.begin() as db:
        db.exec_driver_sql("LOCK TABLE head")
        assert server.put("/v1/articles", json=articles).status_code == 503
        assert server.ids() == ["a"]
    eventually(lambda: server.put("/v1/articles", json=articles).is_success)
    assert set(server.ids()) == {"a", "b"}


def test_the_store_becomes_a_dataset_without_its_pinned_items_and_with_its_rules(
    run, start, store, tmp_path
):
    server = start()
    server.publish({"id": "pinned", "title": "<b> stays", "entities": ["Oslo, Norway"]}, "a", "b")
    server.rule("pin", article="pinned", position=1)
    server.rule("cap", limit=3, expires=from_now(days=1))
    undone = server.rule("block", article="a")
    server.call("DELETE", f"/v1/rules/{undone}")
    request_id = server.recommend(user="u")["request_id"]
    server.report("u", "pinned", "a", "b", type="impression", request_id=request_id)
    server.report("u", "pinned", "a", request_id=request_id)
    server.stop()

    run("import", "--store", store, "--test-days", 0, "-o", tmp_path / "data")
    data = newsrank.load(tmp_path / "data")
    train = data.splits["train"]
    shown = data.articles["id"].gather(train.candidates.values)
    assert dict(zip(shown, train.labels, strict=True)) == {"a": 1, "b": 0}
    assert data.articles.select("title", "entities").row(0) == ("<b> stays", ["Oslo, Norway"])
    assert [(rule.kind, rule.article) for rule in data.rules] == [("pin", "pinned"), ("cap", None)]


def events_of(data, split, rows, shift):
    """The lists in `rows` as a site would have reported them, `shift` later."""
    ids = data.articles["id"].to_list()
    events = []
    for row in rows:
        visit = {
            "user": data.users[int(split.user[row])],
            "request_id": str(row),
            "time": to_datetime(split.time[row] + shift).isoformat(),
        }
        for article, clicked in zip(split.candidates[row], split.clicked[row], strict=True):
            kinds = ["impression", "click"] if clicked else ["impression"]
            for kind in kinds:
                event = {"id": f"{row} {article} {kind}", "type": kind, "article": ids[article]}
                events.append(visit | event)
    return events


def test_the_nightly_script_swaps_unless_the_new_model_is_worse(serve, models, simulated, tmp_path):
    server = serve(shutil.copytree(models("random"), tmp_path / "first"))
    server.publish(*simulated.articles.select("id", "title").to_dicts())
    train = simulated.splits["train"]
    events = events_of(simulated, train, range(0, len(train), 2), shift=100 * DAY)
    for first in range(0, len(events), 10_000):
        server.call("POST", "/v1/events", events[first : first + 10_000])

    def served_after_a_night_with(model):
        options = [
            f"--url={server.base_url}",
            f"--model={model}",
            f"--store={tmp_path / 'store.db'}",
            f"--folder={tmp_path / 'nights'}",
        ]
        subprocess.run([sys.executable, ROOT / "examples" / "nightly.py", *options], check=True)
        return server.recommend()["model"]

    assert served_after_a_night_with("trending").startswith("trending-")
    assert served_after_a_night_with("random").startswith("trending-")
