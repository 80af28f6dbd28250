"""The server's own copies of its models, articles that can't be encoded, and a full store."""

import io
import itertools
import json
import os
import shutil
import signal
import zlib
from contextlib import closing, suppress

import pytest
import torch
from helpers import TINY, eventually
from servers import count_rows, query

import newsrank
from newsrank.core.time import HOUR
from newsrank.store.copies import KEPT_LATEST, KEPT_PER_MARKET, CopyWriter, prune
from newsrank.store.database import Database

ARTICLES = [
    {"id": "a", "title": "The team wins the final"},
    {"id": "b", "title": "A storm closes the harbour"},
    {"id": "c", "title": "Taxes rise in the new budget"},
]
IDS = [article["id"] for article in ARTICLES]


@pytest.fixture
def retrain(models):
    """Saves a model that differs from each earlier one in a setting, and in nothing else."""
    histories = itertools.count(10)

    def save(folder, name="trending"):
        newsrank.load_model(models(name)).save(folder, force=True)
        manifest = json.loads((folder / "newsrank.json").read_text())
        manifest["settings"]["history"] = next(histories)
        (folder / "newsrank.json").write_text(json.dumps(manifest))
        return folder

    return save


def served(server):
    return server.call("GET", "/v1/models")["serving"][""]


def swap(server, folder):
    return server.call("POST", "/v1/models", {"path": str(folder)})["serving"][""]


def roll_back(server):
    return server.call("POST", "/v1/models/rollback")["serving"][""]


def copied_versions(store):
    rows = query(store, "SELECT version FROM copies WHERE layout IS NOT NULL")
    return {version for (version,) in rows}


def bytes_in_parts(store):
    [(size,)] = query(store, "SELECT sum(length(content)) FROM parts")
    return size


def test_training_into_a_served_folder_changes_nothing_at_a_restart(
    serve, retrain, store, tmp_path
):
    live = retrain(tmp_path / "live", "lstur")
    server = serve(live, store=store)
    server.publish(*ARTICLES)
    first = served(server)
    scores = server.scores(IDS, history=["a"])
    swapped = swap(server, retrain(tmp_path / "other"))
    server.start_flight("f", "live", "other")

    retrain(live)
    shutil.rmtree(tmp_path / "other")
    restarted = serve(live, store=store)
    assert served(restarted) == swapped
    answers = [restarted.recommend(user=f"u{n}") for n in range(30)]
    assert {(each["arm"], each["model"]) for each in answers} == {("live",) * 2, ("other",) * 2}
    restarted.call("DELETE", "/v1/flights/f")
    assert roll_back(restarted) == first
    assert restarted.scores(IDS, history=["a"]) == scores
    assert restarted.metric("fallbacks_total") == 0

    shutil.rmtree(live)
    assert served(serve(live, store=store)) == first


def test_a_start_serves_its_folder_only_if_that_is_a_new_choice(serve, retrain, tmp_path):
    live = retrain(tmp_path / "live")
    first = served(serve(live, launch="first run"))
    retrain(live)
    server = serve(live)
    assert served(server) == first
    retrained = swap(server, live)
    assert retrained != first

    moved = shutil.copytree(live, tmp_path / "elsewhere" / "live")
    other = retrain(tmp_path / "other")
    chosen = served(serve(other, moved))
    assert chosen.startswith("other@")
    known = server.call("GET", "/v1/models")["models"]

    retrain(live)
    later_worker = serve(live, launch="first run")
    assert served(later_worker) == chosen
    assert len(later_worker.call("GET", "/v1/models")["models"]) == len(known)
    assert served(serve(moved, other)) == retrained


def test_a_model_with_counters_of_its_own_can_be_rolled_back_to(serve, simulated, tmp_path):
    live = tmp_path / "live"
    newsrank.train(simulated, "trending", half_life=0.3).save(live)
    first = served(serve(live))
    newsrank.train(simulated, "trending", half_life=7).save(live, force=True)
    assert swap(serve(live), live) != first
    assert roll_back(serve(live)) == first


def test_versions_share_their_encoder_and_old_ones_are_pruned(serve, retrain, store, tmp_path):
    server = serve(retrain(tmp_path / "first"), store=store)
    on_command_line = served(server)
    flown = swap(server, retrain(tmp_path / "flown"))
    server.start_flight("f", "flown", "recent")
    nightly = tmp_path / "nightly"
    versions = [swap(server, retrain(nightly, "similarity"))]
    with_one_encoder = bytes_in_parts(store)
    versions.append(swap(server, retrain(nightly, "similarity")))
    assert bytes_in_parts(store) < 1.01 * with_one_encoder

    versions += [swap(server, retrain(nightly)) for _ in range(KEPT_PER_MARKET)]
    within_reach = versions[-KEPT_PER_MARKET:]
    eventually(lambda: copied_versions(store) == {on_command_line, flown, *within_reach})
    eventually(lambda: bytes_in_parts(store) < 0.01 * with_one_encoder)

    for _ in range(KEPT_LATEST):
        server.call("POST", "/v1/models", {"path": str(retrain(nightly)), "serve": False})
    restarted = serve(tmp_path / "first", store=store)
    for version in reversed(within_reach[:-1]):
        assert roll_back(restarted) == version
    refusal = restarted.post("/v1/models/rollback")
    assert refusal.status_code == 422
    assert "no longer holds it" in refusal.json()["detail"]
    assert served(restarted) == within_reach[0]


def test_a_copy_that_was_cut_short_is_finished_or_cleared_away(
    serve, retrain, store, tmp_path, monkeypatch
):
    server = serve(retrain(tmp_path / "first"), store=store)
    server.publish(*ARTICLES)
    first = served(server)
    size_before = bytes_in_parts(store)
    folder = retrain(tmp_path / "second", "lstur")

    def cut_short(*_):
        raise newsrank.UserError("Cut short.")

    def start_copying():
        with monkeypatch.context() as patch:
            patch.setattr(CopyWriter, "finish", cut_short)
            assert server.post("/v1/models", json={"path": str(folder)}).status_code == 422
        assert copied_versions(store) == {first}

    start_copying()
    with closing(Database(store)) as database:
        prune(database)
        assert bytes_in_parts(store) > size_before  # another worker may still be at it
        query(store, f"UPDATE copies SET used = used - {2 * HOUR}")
        prune(database)
    assert bytes_in_parts(store) == size_before
    assert count_rows(store, "copy_readers") == 0

    start_copying()
    swap(server, folder)
    scores = server.scores(IDS, history=["a"])
    shutil.rmtree(folder)
    assert serve(tmp_path / "first", store=store).scores(IDS, history=["a"]) == scores


@pytest.mark.slow
def test_a_worker_that_is_started_again_changes_nothing(serve, retrain, tmp_path):
    live = retrain(tmp_path / "live")
    server = serve(live, process=True, workers=2)

    def ready_workers():
        whole_lines = server.log_file.read_text().split("\n")[:-1]
        entries = [json.loads(line) for line in whole_lines if "Ready on" in line]
        return [int(entry["process"]) for entry in entries]

    eventually(lambda: len(ready_workers()) == 2)
    swapped = swap(server, retrain(tmp_path / "other"))
    retrain(live)
    shutil.rmtree(tmp_path / "other")
    for worker in ready_workers():
        os.kill(worker, signal.SIGKILL)
    eventually(lambda: len(ready_workers()) == 4)
    assert served(server) == swapped
    assert server.recommend()["model"] == "other"
    assert len(server.call("GET", "/v1/models")["models"]) == 2

    server.stop()
    shutil.rmtree(live)
    assert served(serve(live, process=True)) == swapped


WITH_READERS = [
    ("lstur", {}),
    pytest.param("npa", {}, marks=pytest.mark.slow),
    pytest.param("live", {"content": "lstur", "plm": TINY, "trees": 5}, marks=pytest.mark.slow),
]


def reader_embedding_of(model):
    return next(part for part in model.modules() if type(part).__name__ == "ReaderEmbedding")


def in_memory(server):
    """All that the served model holds, as bytes."""
    state = server._uvicorn.config.app.state.service.state
    pickled = io.BytesIO()
    torch.save(reader_embedding_of(state.models.ready[served(server)].model), pickled)
    return pickled.getvalue()


def in_store(store):
    """All that the copies hold, with what is compressed unpacked too."""
    contents = [content for (content,) in query(store, "SELECT content FROM parts")]
    for content in list(contents):
        with suppress(zlib.error):
            contents.append(zlib.decompress(content))
    for id, vector in query(store, "SELECT id, vector FROM copy_readers"):
        contents += [id, vector]
    return b"".join(contents)


@pytest.mark.parametrize(("name", "settings"), WITH_READERS)
def test_served_copies_drop_an_erased_readers_id_and_vector(
    serve, simulated, store, tmp_path, name, settings
):
    model = newsrank.train(simulated, name, max_steps=2, patience=0, **settings)
    readers = reader_embedding_of(model.model)
    readers.table.weight.data.normal_()
    vector = readers.table.weight[readers.row_of_id[readers.ids[3]]].detach().numpy().tobytes()
    erased = readers.ids[3] = "an-id-that-no-weights-spell-by-chance"
    other = readers.ids[-1]
    folder = tmp_path / "model"
    model.save(folder)

    def traces_in(content):
        return [erased.encode() in content, vector in content]

    one = serve(folder, store=store)
    one.publish(*ARTICLES)
    version = served(one)
    question = {"user": other, "history": ["a"], "time": "2020-01-01T00:00:00Z"}
    scores = one.scores(IDS, **question)
    assert scores != one.scores(IDS, **question | {"user": "a stranger"})
    assert traces_in(in_memory(one)) == traces_in(in_store(store)) == [True, True]

    one.call("DELETE", f"/v1/users/{erased}")
    two = serve(folder, store=store)
    for server in one, two:
        assert served(server) == version
        assert server.scores(IDS, **question) == scores
        assert traces_in(in_memory(server)) == [False, False]

    swap(two, shutil.copytree(folder, tmp_path / "later"))
    for server in two, one:
        eventually(lambda server=server: server.rank(candidates=IDS)["model"] == "later")
        assert server.scores(IDS, **question) == scores
        assert traces_in(in_memory(server)) == [False, False]
    assert traces_in(in_store(store)) == [False, False]
    if store.startswith("sqlite"):
        for file in tmp_path.glob("store.db*"):
            assert traces_in(file.read_bytes()) == [False, False]


def test_an_error_in_encoding_is_retried_and_holds_up_no_other_article(serve, models, monkeypatch):
    server = serve(models("lstur"))
    server.publish(*ARTICLES)
    model_class = type(newsrank.load_model(models("lstur")).model)
    features = model_class.features
    passing_errors = [MemoryError()]
    poisonous = set()

    def failing_features(self, articles):
        if passing_errors:
            raise passing_errors.pop()
        if poisonous.intersection(articles["id"]):
            raise ValueError
        return features(self, articles)

    monkeypatch.setattr(model_class, "features", failing_features)
    server.publish(ARTICLES[0] | {"id": "twin"})
    scores = server.scores(["a", "twin", "unknown"], history=["b"])
    assert scores["twin"] == pytest.approx(scores["a"]) != scores["unknown"]
    assert server.metric("encoding_failures_total") == 1

    poisonous.add("7")
    batch = [{"id": str(number), "title": "News"} for number in range(20)]
    refusal = server.put("/v1/articles", json=batch)
    assert refusal.status_code == 409
    assert "1 of them ('7')" in refusal.json()["detail"]
    assert server.put("/v1/articles", json=batch).status_code == 409
    server.publish("next")
    everything = {*IDS, "twin", "next", *(article["id"] for article in batch)}
    assert set(server.ids(k=50)) == everything - {"7"}
    assert server.metric("articles_unencoded") == 1

    poisonous.clear()
    eventually(lambda: set(server.ids(k=50)) == everything)
    assert server.metric("articles_unencoded") == 0


def store_is_up(server):
    readiness = server.call("GET", "/readyz")
    return [readiness["store"], bool(server.metric("store_up"))]


def test_a_store_that_can_only_be_read_is_down_until_it_takes_writes(
    serve, models, postgres, monkeypatch
):
    monkeypatch.setattr("newsrank.serving.state.writes.SECONDS_WHILE_UP", 0)
    url = postgres.new_database()
    server = serve(models("trending"), store=url)
    idle = serve(models("trending"), store=url)
    server.publish("a")

    def set_read_only(value):
        elsewhere, _, name = url.rpartition("/")
        for statement in [
            f"ALTER DATABASE {name} SET default_transaction_read_only = {value}",
            f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'",
        ]:
            query(f"{elsewhere}/postgres", statement)

    set_read_only("on")
    assert server.put("/v1/articles", json=ARTICLES).status_code == 503
    assert server.ids() == ["a"]
    assert store_is_up(server) == [False, False]
    eventually(lambda: store_is_up(idle) == [False, False])
    set_read_only("off")
    eventually(lambda: store_is_up(server) == store_is_up(idle) == [True, True])
    eventually(lambda: count_rows(url, "answers") == 1)


@pytest.mark.slow
def test_a_full_disk_shows_until_there_is_room_again(serve, models, tmp_path):
    resource = pytest.importorskip("resource")
    server = serve(models("trending"), process=True)
    server.publish("a")
    size = max(file.stat().st_size for file in tmp_path.glob("store.db*"))
    unlimited = resource.RLIM_INFINITY
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (size + 100_000, unlimited))
    batch = [{"id": str(n), "title": "News", "abstract": "word " * 2000} for n in range(200)]
    assert server.put("/v1/articles", json=batch).status_code == 503
    for _ in range(200):  # small writes would fit, and trials of them come and go meanwhile
        assert server.ids() == ["a"]
        assert store_is_up(server) == [False, False]

    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    eventually(lambda: store_is_up(server) == [True, True])
    server.publish(*batch)
