import json
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import httpx
import numpy as np
import pytest
import schemathesis
from helpers import eventually, file_server, free_port, spawn
from hypothesis import given, settings
from servers import ADMIN_KEY, SITE_KEY, Server, query

import newsrank
from newsrank.core.time import to_datetime
from newsrank.serving.http import limits

IDS = [f"a{n}" for n in range(30)]


def ago(**length):
    return (datetime.now(UTC) - timedelta(**length)).isoformat()


@pytest.fixture
def server(serve, models):
    server = serve(models("live"))
    server.publish(
        *(
            {"id": id, "title": f"Story number {n}", "category": f"c{n % 3}"}
            for n, id in enumerate(IDS)
        )
    )
    return server


@pytest.mark.parametrize("name", ["live", "nrms", "fim", "lstur", "popular", "trending"])
def test_any_model_serves_an_old_dataset_to_known_unknown_and_anonymous_readers(
    serve, models, simulated, simulated_folder, name
):
    server = serve(models(name), dataset=simulated_folder)
    read = set(simulated.articles["id"].gather(simulated.history_of(0, simulated.end)))
    for user in simulated.users[0], "a stranger", None:
        answer = server.recommend(user=user)
        ids = {item["id"] for item in answer["items"]}
        assert (
            answer["model"] == name
            and len(ids) == 10
            and not (user == simulated.users[0] and ids & read)
        )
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
    assert (
        server.ids(user="u") == ["cup", "rain"]
        and server.ids(user="u", candidates=list(titles))[0] == "goal"
    )


def test_pages_dont_repeat_and_filters_hold(server):
    listed, cursor = [], None
    while not listed or cursor:
        page = server.recommend(k=7, cursor=cursor, exclude=["a0"])
        listed, cursor = listed + [item["id"] for item in page["items"]], page["cursor"]
        server.report(f"u{len(listed)}", "a5", "a6")
    assert sorted(listed) == sorted(IDS[1:])
    assert (
        set(server.ids(categories=["c1"])) == set(IDS[1::3])
        and server.ids(categories=["none"]) == []
    )


def test_old_embargoed_and_deleted_articles_are_not_shown(server):
    server.publish(
        {"id": "old", "title": "Old", "published": ago(days=30)},
        {"id": "soon", "title": "Soon", "published": ago(seconds=-2)},
    )
    for n in range(20):
        server.report(f"u{n}", "old", "soon", time=ago(minutes=5))
    cursor = server.recommend(k=1, exclude=["a1"])["cursor"]
    server.call("DELETE", "/v1/articles/a1")
    server.publish({"id": "old", "title": "Old, edited", "published": ago(seconds=1)})
    assert not {"old", "soon", "a1"} & set(server.ids(k=100, cursor=cursor))
    assert server.ids(candidates=["a1", "soon", "old"]) == ["old"]
    eventually(lambda: "soon" in server.ids(k=100))


def test_a_feed_is_polled_and_cant_bring_back_a_deleted_article(serve, models):
    def feed(*ids):
        items = "".join(
            f"<item><guid isPermaLink='false'>{id}</guid><title>Story {id}</title></item>"
            for id in ids
        )
        return f"<rss version='2.0'><channel>{items}</channel></rss>".encode()

    with file_server(answers := {"/feed": feed("a", "b")}) as url:
        server = serve(models("trending"), feeds=[f"{url}/feed"], feed_seconds=0.05)
        eventually(lambda: len(server.ids()) == 2)
        server.call("DELETE", "/v1/articles/a")
        answers["/feed"] = b"<rss version='2.0'>" + b" " * (33 << 20)
        eventually(lambda: server.metric("feed_failures_total"))
        answers["/feed"] = feed("a", "b", "c")
        assert set(eventually(lambda: "c" in (ids := server.ids()) and ids)) == {"b", "c"}


def test_events_count_once_and_cant_distort_the_counters(serve, models):
    server = serve(models("trending"))
    click = {"id": "x", "type": "click", "user": "u", "article": "a", "time": ago(minutes=5)}
    assert server.call("POST", "/v1/events", [click, click]) == {"stored": 1, "duplicates": 1}
    assert server.call("POST", "/v1/events", [click | {"user": "v"}])["stored"] == 0
    server.report("u", "a", type="pageview", time=click["time"])
    server.report("robot", *["b"] * 1000, time=click["time"])
    server.report(None, *["c"] * 1000, time=click["time"], request_id="one box")
    server.report("oracle", "d", time=ago(days=-400))
    server.publish("a", "b", "c", "d")  # after their events
    scores = server.scores(["a", "b", "c", "d"], time=ago(days=-500))
    assert list(scores.values()) == pytest.approx([0.99, 0.99, 0.99, 0], abs=0.01)


def test_a_bad_event_rejects_its_batch_and_is_named(server, tmp_path):
    good = {"id": "x", "type": "click", "user": "u", "article": "a1"}
    for bad in {"type": "like"}, {"time": "2024-01-01T10:00:00"}, {"user": "a\0b"}, {"article": 7}:
        response = server.post("/v1/events", json=[good, good | bad])
        assert (response.status_code, response.json()["index"]) == (
            422,
            1,
        ) and "index 1" in response.json()["detail"]
    assert query(f"sqlite:///{tmp_path}/store.db", "SELECT count(*) FROM events") == [(0,)]


def test_answers_are_recorded_but_are_not_exposures_and_an_unpersonalised_one_names_no_reader(
    server, tmp_path
):
    before, answer = server.scores(IDS, user="known"), server.recommend(user="known", k=3)
    private = server.recommend(user="private", history=["a1"], personalize=False, k=30)
    assert (
        server.scores(IDS, user="known") == pytest.approx(before, abs=1e-4)
        and len(private["items"]) == 29
    )
    server.stop()
    rows = query(
        f"sqlite:///{tmp_path}/store.db", "SELECT request_id, reader, version, items FROM answers"
    )
    ((_, reader, version, items),) = (row for row in rows if row[0] == answer["request_id"])
    assert (reader, version[:5], json.loads(items)) == ("known", "live@", answer["items"])
    assert not any(b"private" in file.read_bytes() for file in tmp_path.glob("store.db*"))


@pytest.mark.parametrize("name", ["live", "nrms"])
def test_a_replay_over_http_gives_the_scores_of_evaluate_and_of_the_library(
    serve, models, simulated, simulated_folder, name
):
    server = serve(models(name), dataset=simulated_folder)
    model = newsrank.load_model(models(name))
    dev = simulated.splits["dev"]
    expected, ids = (
        dev.candidates.with_values(model.predict(simulated)["score"].to_numpy()),
        simulated.articles["id"],
    )
    histories = dev.histories(model.model.protocol, 999)
    for row in dev.by_time[::20]:
        shown, time = ids.gather(dev.candidates[row]).to_list(), to_datetime(dev.time[row])
        ask = {
            "user": simulated.users[int(dev.user[row])],
            "history": ids.gather(histories[row]).to_list(),
        }
        for scores in (
            server.scores(shown, time=time.isoformat(), **ask),
            dict(model.rank(simulated, shown, time=time, **ask)["id", "score"].rows()),
        ):
            np.testing.assert_allclose([scores[id] for id in shown], expected[row], atol=1e-4)


def test_models_are_routed_swapped_and_rolled_back_under_load_on_every_worker_and_across_restarts(
    serve, models
):
    start = models("popular"), f"da={models('trending')}"
    one, two, done, answers = serve(*start), serve(*start), threading.Event(), []
    one.publish(
        {"id": "en1", "title": "Rain", "market": "en"},
        {"id": "da1", "title": "Regn", "market": "da"},
    )
    assert [
        (x["model"], x["items"][0]["id"], len(x["items"]))
        for x in (two.recommend(market=m) for m in ("en", "da"))
    ] == [("popular", "en1", 1), ("trending", "da1", 1)]

    def load():
        while not done.is_set():
            answers.append(two.recommend(market="en"))

    with ThreadPoolExecutor() as threads:
        loading = threads.submit(load)
        one.call("POST", "/v1/models", {"path": str(models("nrms"))})
        eventually(lambda: answers and answers[-1]["model"] == "nrms")
        done.set()
        loading.result()
    assert {(x["model"], len(x["items"])) for x in answers} <= {("popular", 1), ("nrms", 1)}
    assert one.post("/v1/models", json={"path": "/nowhere"}).status_code == 422
    three = serve(*start)
    assert three.recommend()["model"] == "nrms"
    three.call("POST", "/v1/models/rollback")
    assert [x.recommend()["model"] for x in (one, two, three)] == ["popular"] * 3 and one.post(
        "/v1/models/rollback"
    ).status_code == 409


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
    assert [(x["id"], x["reason"]) for x in answer["items"]] == [
        ("hot", "fallback"),
        ("cold", "fallback"),
    ]
    assert answer["model"] == "trending" and server.metric("fallbacks_total") == 1


def test_keys_guard_every_route_but_the_open_ones(server):
    for path, methods in server.get("/openapi.json").json()["paths"].items():
        for method in methods:
            statuses = [
                httpx.request(method, server.base_url.join(path), headers=x).status_code
                for x in (
                    {},
                    {"authorization": "Bearer x"},
                    {"authorization": f"Bearer {SITE_KEY}"},
                )
            ]
            if path in ("/healthz", "/readyz"):
                assert statuses == [200] * 3
            else:
                assert statuses[:2] == [401, 401] and (statuses[2] == 403) == (
                    "admin" in methods[method].get("tags", ())
                )
    assert (
        httpx.get(
            server.base_url.join("/console/rules"), headers={"authorization": f"Bearer {SITE_KEY}"}
        ).status_code
        == 401
    )
    assert httpx.get(server.base_url.join("/docs")).is_success


def test_limits_and_overload(server, monkeypatch):
    assert server.put("/v1/articles", content=b" " * (17 << 20)).status_code == 413
    assert server.post("/v1/rank", content=iter([b" " * (1 << 19)] * 3)).status_code == 413
    for path, body in [
        ("/v1/recommend", {"k": 201}),
        ("/v1/recommend", {"history": ["a"] * 5001}),
        ("/v1/recommend", {"cursor": "?"}),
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
    assert (refused.status_code, refused.headers["retry-after"], slow.result().status_code) == (
        503,
        "1",
        200,
    )


def test_by_default_it_makes_private_keys_logs_no_secret_and_shuts_down_cleanly(
    models, tmp_path, monkeypatch
):
    monkeypatch.delenv("NEWSRANK_API_KEY", raising=False)
    monkeypatch.delenv("NEWSRANK_ADMIN_KEY", raising=False)
    process = spawn(
        "serve", models("trending"), "--port", port := free_port(), "--workers", 2, cwd=tmp_path
    )
    try:
        with Server(port) as server:
            eventually(server.is_ready)
            keys = dict(
                line.split("=") for line in (tmp_path / "newsrank.keys").read_text().split()
            )
            assert server.get("/metrics").status_code == 401
            server.headers["authorization"] = f"Bearer {keys['NEWSRANK_API_KEY']}"
            server.report("reader-17", "a")
            server.call("DELETE", "/v1/users/reader-17")
            server.recommend(user="reader-18")
            metrics = server.get("/metrics").text
            assert (
                server.metric("last_event_age_seconds") >= 0 and server.metric("events_total") == 1
            )
    finally:
        process.terminate()
        logs = "".join(process.communicate())
    assert {
        (tmp_path / name).stat().st_mode & 0o777 for name in ("newsrank.keys", "newsrank.db")
    } == {0o600}
    assert not [secret for secret in ("reader-1", *keys.values()) if secret in logs + metrics]
    assert any("127.0.0.1" in json.loads(line)["message"] for line in logs.splitlines())
    assert query(f"sqlite:///{tmp_path}/newsrank.db", "SELECT reader FROM answers") == [
        ("reader-18",)
    ]


def test_schemathesis_finds_no_server_error(serve, models, store, tmp_path):
    server = serve(shutil.copytree(models("live"), tmp_path / "live"), store=store)
    server.publish(*IDS)
    schema = schemathesis.openapi.from_dict(server.get("/openapi.json").json())
    for operation in schema.get_all_operations():
        for mode in schemathesis.GenerationMode:

            @settings(max_examples=12)
            @given(operation.ok().as_strategy(generation_mode=mode))
            def fuzz(case):
                response = case.call(
                    base_url=str(server.base_url), headers={"authorization": f"Bearer {ADMIN_KEY}"}
                )
                assert response.status_code < 500

            if mode == schemathesis.GenerationMode.POSITIVE or operation.ok().body:
                fuzz()
    assert server.metric("fallbacks_total") == 0
