import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import pytest
import schemathesis
from helpers import eventually, file_server, free_port, spawn
from hypothesis import given, settings
from servers import ADMIN_KEY, SITE_KEY, Server, ago, count_rows, from_now, ids_of, query

import newsrank
from newsrank.core.time import to_datetime
from newsrank.serving.http import limits

IDS = [f"a{n}" for n in range(30)]


@pytest.fixture
def server(serve, models):
    server = serve(models("live"))
    articles = [
        {"id": id, "title": f"Story number {n}", "category": f"c{n % 3}"}
        for n, id in enumerate(IDS)
    ]
    server.publish(*articles)
    return server


@pytest.fixture
def sqlite_url(tmp_path):
    """Of the store that `serve` uses by default."""
    return f"sqlite:///{tmp_path}/store.db"


@pytest.mark.parametrize("name", ["live", "nrms", "fim", "lstur", "popular", "trending"])
def test_any_model_serves_an_old_dataset_to_known_unknown_and_anonymous_readers(
    serve, models, simulated, simulated_folder, name
):
    server = serve(models(name), dataset=simulated_folder)
    known = simulated.users[0]
    for user in known, "a stranger", None:
        answer = server.recommend(user=user)
        assert answer["model"] == name
        assert len(set(ids_of(answer))) == 10
    read = simulated.articles["id"].gather(simulated.history_of(0, simulated.end))
    assert set(read).isdisjoint(server.ids(user=known))
    server.publish("fresh")
    assert server.ids()[0] == "fresh"


def test_a_new_article_can_be_recommended_at_once_and_a_click_changes_the_next_answer(
    serve, models
):
    server = serve(models("similarity"))
    titles = {
        "goal": "Striker scores a late goal",
        "cup": "Striker scores in the cup final",
        "rain": "Heavy rain floods the town",
    }
    server.publish(*({"id": id, "title": title} for id, title in titles.items()))
    assert set(server.ids(user="u")) == set(titles)
    server.report("u", "goal")
    assert server.ids(user="u") == ["cup", "rain"]
    assert server.ids(user="u", candidates=list(titles))[0] == "goal"


def test_pages_dont_repeat_and_filters_hold(server):
    listed = []
    cursor = None
    while not listed or cursor:
        page = server.recommend(k=7, cursor=cursor, exclude=["a0"])
        listed += ids_of(page)
        cursor = page["cursor"]
        server.report(f"u{len(listed)}", "a5", "a6")  # changes the order between the pages
    assert sorted(listed) == sorted(IDS[1:])
    assert set(server.ids(categories=["c1"])) == set(IDS[1::3])
    assert server.ids(categories=["none"]) == []


def test_old_embargoed_and_deleted_articles_are_not_shown(server):
    server.publish(
        {"id": "old", "title": "Old", "published": ago(days=30)},
        {"id": "soon", "title": "Soon", "published": from_now(seconds=2)},
    )
    for n in range(20):
        server.report(f"u{n}", "old", "soon", time=ago(minutes=5))
    cursor = server.recommend(k=1, exclude=["a1"])["cursor"]
    server.call("DELETE", "/v1/articles/a1")
    server.publish({"id": "old", "title": "Old, edited"})
    assert {"old", "soon", "a1"}.isdisjoint(server.ids(k=100, cursor=cursor))
    assert server.ids(candidates=["a1", "soon", "old"]) == ["old"]
    eventually(lambda: "soon" in server.ids(k=100))


def rss(*ids):
    items = [
        f"<item><guid isPermaLink='false'>{id}</guid><title>Story {id}</title></item>" for id in ids
    ]
    return f"<rss version='2.0'><channel>{''.join(items)}</channel></rss>".encode()


def test_a_feed_is_polled_and_cant_bring_back_a_deleted_article(serve, models):
    files = {"/feed": rss("a", "b")}
    with file_server(files) as url:
        server = serve(models("trending"), feeds=[f"{url}/feed"], feed_seconds=0.05)
        eventually(lambda: len(server.ids()) == 2)
        server.call("DELETE", "/v1/articles/a")
        files["/feed"] = b"<rss version='2.0'>" + b" " * (33 << 20)
        eventually(lambda: server.metric("feed_failures_total"))
        files["/feed"] = rss("a", "b", "c")
        eventually(lambda: "c" in server.ids())
        assert set(server.ids()) == {"b", "c"}


def test_events_count_once_and_cant_distort_the_counters(serve, models):
    server = serve(models("trending"))
    then = ago(minutes=5)
    click = {"id": "x", "type": "click", "user": "u", "article": "a", "time": then}
    assert server.call("POST", "/v1/events", [click, click]) == {"stored": 1, "duplicates": 1}
    assert server.call("POST", "/v1/events", [click | {"user": "v"}])["stored"] == 0
    server.report("u", "a", type="pageview", time=then)
    server.report("robot", *["b"] * 1000, time=then)
    server.report(None, *["c"] * 1000, time=then, request_id="one box")
    server.report("oracle", "d", time=from_now(days=400))
    server.publish("a", "b", "c", "d")  # after their events
    scores = server.scores(["a", "b", "c", "d"], time=from_now(days=500))
    assert scores == pytest.approx({"a": 0.99, "b": 0.99, "c": 0.99, "d": 0}, abs=0.01)


def test_a_bad_event_rejects_its_batch_and_is_named(server, sqlite_url):
    good = {"id": "x", "type": "click", "user": "u", "article": "a1"}
    for bad in {"type": "like"}, {"time": "2024-01-01T10:00:00"}, {"user": "a\0b"}, {"article": 7}:
        response = server.post("/v1/events", json=[good, good | bad])
        assert response.status_code == 422
        assert response.json()["index"] == 1
        assert "index 1" in response.json()["detail"]
    assert count_rows(sqlite_url, "events") == 0


def test_answers_are_recorded_but_are_not_exposures_and_an_unpersonalised_one_names_no_reader(
    server, sqlite_url, tmp_path
):
    scores_before = server.scores(IDS, user="known")
    answer = server.recommend(user="known", k=3)
    private = server.recommend(user="private", history=["a1"], personalize=False, k=30)
    assert server.scores(IDS, user="known") == pytest.approx(scores_before, abs=1e-4)
    assert len(private["items"]) == 29
    server.stop()
    [(reader, version, items)] = query(
        sqlite_url,
        f"SELECT reader, version, items FROM answers WHERE request_id = '{answer['request_id']}'",
    )
    assert reader == "known"
    assert version.startswith("live@")
    assert json.loads(items) == answer["items"]
    assert not any(b"private" in file.read_bytes() for file in tmp_path.glob("store.db*"))


@pytest.mark.parametrize("name", ["live", "nrms"])
def test_a_replay_over_http_gives_the_scores_of_evaluate_and_of_the_library(
    serve, models, simulated, simulated_folder, name
):
    server = serve(models(name), dataset=simulated_folder)
    model = newsrank.load_model(models(name))
    dev = simulated.splits["dev"]
    ids = simulated.articles["id"]
    expected = dev.candidates.with_values(model.predict(simulated)["score"].to_numpy())
    histories = dev.histories(model.model.protocol, 999)
    for row in dev.by_time[::20]:
        shown = ids.gather(dev.candidates[row]).to_list()
        moment = to_datetime(dev.time[row])
        reader = {
            "user": simulated.users[int(dev.user[row])],
            "history": ids.gather(histories[row]).to_list(),
        }
        from_server = server.scores(shown, time=moment.isoformat(), **reader)
        ranked = model.rank(simulated, shown, time=moment, **reader)
        from_library = dict(ranked["id", "score"].rows())
        for scores in from_server, from_library:
            np.testing.assert_allclose([scores[id] for id in shown], expected[row], atol=1e-4)


def test_models_are_routed_swapped_and_rolled_back_under_load_on_every_worker_and_across_restarts(
    serve, models
):
    command_line = models("popular"), f"da={models('trending')}"
    one = serve(*command_line)
    two = serve(*command_line)
    one.publish(
        {"id": "en1", "title": "Rain", "market": "en"},
        {"id": "da1", "title": "Regn", "market": "da"},
    )
    for market, model, id in ("en", "popular", "en1"), ("da", "trending", "da1"):
        answer = two.recommend(market=market)
        assert answer["model"] == model
        assert ids_of(answer) == [id]

    answers = []
    swapped = threading.Event()

    def keep_asking():
        while not swapped.is_set():
            answers.append(two.recommend(market="en"))

    with ThreadPoolExecutor() as threads:
        asking = threads.submit(keep_asking)
        try:
            one.call("POST", "/v1/models", {"path": str(models("nrms"))})
            eventually(lambda: answers and answers[-1]["model"] == "nrms")
        finally:
            swapped.set()
        asking.result()
    assert {answer["model"] for answer in answers} <= {"popular", "nrms"}
    assert all(ids_of(answer) == ["en1"] for answer in answers)
    assert one.post("/v1/models", json={"path": "/nowhere"}).status_code == 422

    three = serve(*command_line)
    assert three.recommend()["model"] == "nrms"
    three.call("POST", "/v1/models/rollback")
    for server in one, two, three:
        assert server.recommend()["model"] == "popular"
    assert one.post("/v1/models/rollback").status_code == 409


def test_when_a_model_fails_readers_get_trending_under_the_same_rules(serve, models, tmp_path):
    broken = newsrank.load_model(models("nrms"))
    broken.model.news.attention.query.data[:] = float("nan")
    broken.save(tmp_path / "broken")
    server = serve(tmp_path / "broken")
    server.publish("read", "blocked", "hot", "cold")
    server.report("u", "read", time=ago(minutes=5))
    server.report("v", "hot", "blocked", time=ago(minutes=5))
    server.rule("block", article="blocked")
    answer = server.recommend(user="u")
    assert ids_of(answer) == ["hot", "cold"]
    assert {item["reason"] for item in answer["items"]} == {"fallback"}
    assert answer["model"] == "trending"
    assert server.metric("fallbacks_total") == 1


def test_keys_guard_every_route_but_the_open_ones(server):
    def status(method, path, key):
        headers = {"authorization": f"Bearer {key}"} if key else {}
        return httpx.request(method, server.base_url.join(path), headers=headers).status_code

    paths = server.get("/openapi.json").json()["paths"]
    for path in "/healthz", "/readyz", "/docs":
        paths.pop(path, None)
        assert [status("GET", path, key) for key in (None, "wrong", SITE_KEY)] == [200] * 3
    for path, operations in paths.items():
        for method, operation in operations.items():
            assert status(method, path, None) == 401
            assert status(method, path, "wrong") == 401
            needs_admin = "admin" in operation.get("tags", ())
            assert (status(method, path, SITE_KEY) == 403) == needs_admin
    assert status("GET", "/console/rules", SITE_KEY) == 401


def test_limits_and_overload(server, monkeypatch):
    assert server.put("/v1/articles", content=b" " * (17 << 20)).status_code == 413
    chunks = iter([b" " * (1 << 19)] * 3)
    assert server.post("/v1/rank", content=chunks).status_code == 413
    for path, body in [
        ("/v1/recommend", {"k": 201}),
        ("/v1/recommend", {"history": ["a"] * 5001}),
        ("/v1/recommend", {"cursor": "?"}),
        ("/v1/recommend", {"cursor": "YQ=="}),
        ("/v1/rank", {"candidates": ["a"] * 5001}),
        ("/v1/events", [{"id": "x", "type": "click", "article": "a"}] * 10_001),
    ]:
        assert server.post(path, json=body).status_code == 422
    assert server.post("/v1/events", content=b"[" * 100_000).status_code in (400, 422)

    monkeypatch.setattr(limits, "LISTS", limits.LISTS._replace(max_at_once=1))
    finish = threading.Event()

    def slow_body():
        yield b"{"
        finish.wait()
        yield b"}"

    with ThreadPoolExecutor() as threads:
        slow = threads.submit(server.post, "/v1/recommend", content=slow_body())
        time.sleep(0.3)
        refused = server.post("/v1/recommend", json={})
        finish.set()
    assert refused.status_code == 503
    assert refused.headers["retry-after"] == "1"
    assert slow.result().status_code == 200


def test_by_default_it_makes_private_keys_logs_no_secret_and_shuts_down_cleanly(
    models, tmp_path, monkeypatch
):
    monkeypatch.delenv("NEWSRANK_API_KEY", raising=False)
    monkeypatch.delenv("NEWSRANK_ADMIN_KEY", raising=False)
    port = free_port()
    process = spawn("serve", models("trending"), "--port", port, "--workers", 2, cwd=tmp_path)
    try:
        with Server(port) as server:
            eventually(server.is_ready)
            lines = (tmp_path / "newsrank.keys").read_text().split()
            keys = dict(line.split("=") for line in lines)
            assert server.get("/metrics").status_code == 401
            server.headers["authorization"] = f"Bearer {keys['NEWSRANK_API_KEY']}"
            server.report("reader-17", "a")
            server.call("DELETE", "/v1/users/reader-17")
            server.recommend(user="reader-18")
            metrics = server.get("/metrics").text
            assert server.metric("last_event_age_seconds") >= 0
            assert server.metric("events_total") == 1
    finally:
        process.terminate()
        logs = "".join(process.communicate())
    for name in "newsrank.keys", "newsrank.db":
        assert (tmp_path / name).stat().st_mode & 0o777 == 0o600
    for secret in "reader-1", *keys.values():
        assert secret not in logs + metrics
    assert any("127.0.0.1" in json.loads(line)["message"] for line in logs.splitlines())
    recorded = query(f"sqlite:///{tmp_path}/newsrank.db", "SELECT reader FROM answers")
    assert recorded == [("reader-18",)]


def test_a_folder_that_is_no_model_is_refused_before_any_worker_starts(tmp_path):
    process = spawn("serve", tmp_path, "--port", free_port(), "--workers", 2, cwd=tmp_path)
    _, errors = process.communicate()
    assert process.returncode == 2
    assert "is not a newsrank model" in errors
    assert not (tmp_path / "newsrank.db").exists()


def test_schemathesis_finds_no_server_error(serve, models, store, tmp_path):
    server = serve(shutil.copytree(models("live"), tmp_path / "live"), store=store)
    server.publish(*IDS)

    def fuzz(operation, mode):
        @settings(max_examples=12)
        @given(operation.as_strategy(generation_mode=mode))
        def check(case):
            headers = {"authorization": f"Bearer {ADMIN_KEY}"}
            assert case.call(base_url=str(server.base_url), headers=headers).status_code < 500

        check()

    schema = schemathesis.openapi.from_dict(server.get("/openapi.json").json())
    for result in schema.get_all_operations():
        operation = result.ok()
        fuzz(operation, schemathesis.GenerationMode.POSITIVE)
        if operation.body:
            fuzz(operation, schemathesis.GenerationMode.NEGATIVE)
    assert server.metric("fallbacks_total") == 0
