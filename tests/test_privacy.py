"""Erasure and signing out, against resent batches, backups, odd ids and copied cookies."""

import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from urllib.parse import quote

import httpx
import polars as pl
import pytest
from helpers import eventually
from servers import ADMIN_KEY, ago, count_rows, from_now, query

import newsrank

READER = "secret-reader"
ODD_IDS = [
    "a\nb",
    "a\n",
    "\r\n",
    "a/b",
    "/a/",
    "a//b",
    "a/../b",
    "%",
    "%2F",
    "%0A",
    " ",
    "a ",
    "a+b",
    "a?b=c&d#e",
    "a\\b",
    "\t\x7f\u2028",
    "\ufffd",
    "😀" * 512,
]
DOT_IDS = [".", ".."]


@pytest.fixture
def start(serve, models):
    return lambda **options: serve(models("trending"), **options)


def click(id, user=READER, **fields):
    return {"id": id, "type": "click", "user": user, "article": "a"} | fields


def stored(server, *events):
    return server.call("POST", "/v1/events", events)["stored"]


def erase(server):
    assert server.call("DELETE", f"/v1/users/{READER}") == {"erased": True}


def test_a_batch_that_is_sent_again_does_not_bring_an_erased_reader_back(start, store):
    one = start(store=store)
    two = start(store=store)
    one.publish("a")
    batch = [
        click(f"{READER}-untimed"),
        click("future", time=from_now(days=1)),
        click("past", time=ago(hours=1)),
    ]
    assert stored(one, *batch) == 3
    erase(one)
    assert stored(two, *batch, click("other", user="other")) == 1
    assert stored(two, click("past", time=from_now(seconds=1))) == 0
    assert stored(two, click("late", time=ago(hours=1))) == 0
    assert stored(two, click("late")) == 0
    assert two.ids(user=READER) == ["a"]

    assert stored(two, click("after their return")) == 1
    erase(two)
    assert stored(start(store=store), *batch, click("after their return")) == 0

    start(store=store, retention_days=0)
    eventually(lambda: count_rows(store, "receipts") == 0)


def test_nor_does_a_batch_that_had_failed(start, tmp_path):
    store = f"sqlite:///{tmp_path}/store.db"
    one = start()
    two = start()
    invalid = [click("refused"), click("mistyped", type="clack"), click("x", user=[]), 7]
    assert one.post("/v1/events", json=invalid).status_code == 422
    query(store, "ALTER TABLE receipts RENAME TO away")
    query(store, "ALTER TABLE events RENAME TO gone")
    assert one.post("/v1/events", json=[click("unsaved")]).status_code == 503
    query(store, "ALTER TABLE gone RENAME TO events")
    query(store, "ALTER TABLE away RENAME TO receipts")
    request_id = one.recommend(user=READER)["request_id"]
    eventually(lambda: count_rows(store, "answers") == 1)

    erase(one)
    never_arrived = click("lost", request_id=request_id)
    assert stored(two, click("refused"), click("mistyped"), click("unsaved"), never_arrived) == 0

    # What fails after the erasure is new, and counts when it is sent again.
    assert one.post("/v1/events", json=[click("new", type="clack")]).status_code == 422
    one.stop()
    assert stored(two, click("new")) == 1


@contextmanager
def backup_under_way(path):
    with closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as backup:
        backup.execute("BEGIN")
        backup.execute("SELECT count(*) FROM events").fetchall()
        yield backup


def holds_the_reader(folder):
    """Another process reads the files, since closing one here would drop SQLite's locks."""
    search = ["grep", "--quiet", "--no-messages", READER, *folder.glob("store.db*")]
    return subprocess.run(search).returncode == 0


@pytest.mark.parametrize("restarts", [False, True])
def test_an_erasure_waits_for_no_backup_and_is_wiped_after_it(
    start, tmp_path, monkeypatch, restarts
):
    # A write that waits for the backup would be given up on, since that never ends by itself.
    monkeypatch.setattr("newsrank.serving.state.server.WRITE_SECONDS", 8)
    server = start()
    stored(server, click(f"{READER}-1"))
    with backup_under_way(tmp_path / "store.db") as backup:
        erase(server)
        assert stored(server, click("other", user="other")) == 1
        assert holds_the_reader(tmp_path)
        if restarts:
            server.stop()
        backup.rollback()
        if restarts:
            assert holds_the_reader(tmp_path)
            start()
        eventually(lambda: not holds_the_reader(tmp_path), 30)


def test_any_id_that_is_accepted_can_be_erased_and_deleted(start, store):
    server = start(store=store)
    bystanders = ["a", "b", "a b"]
    for id in ODD_IDS + DOT_IDS + bystanders:
        server.publish({"id": id, "title": "Story"})
        server.report(id, id)
    for route in "/v1/users", "/v1/articles":
        for id in ODD_IDS:
            server.call("DELETE", f"{route}/{quote(id, safe='')}")
        for id in DOT_IDS:
            assert server.delete(route, params={"id": id}).is_success
        for refused in "", "/", "/%F8", "?id=%F8", "/a%00", "/" + "a" * 513:
            assert server.delete(route + refused).status_code == 422
    assert sorted(query(store, "SELECT reader FROM events")) == sorted(zip(bystanders))
    assert set(server.ids(k=99)) == set(bystanders)


def test_so_can_a_datasets_id_that_is_too_long_for_a_request(start, tmp_path):
    long_id = "x" * 600
    articles = pl.DataFrame({"id": [long_id, "a"], "title": ["Long", "Short"]})
    events = pl.DataFrame({"user": long_id, "article": [long_id, "a"], "time": ago(hours=1)})
    newsrank.load_tables(articles, events, test_days=0).save(tmp_path / "data")
    server = start(dataset=tmp_path / "data")
    assert long_id in server.ids()
    server.call("DELETE", f"/v1/users/{long_id}")
    server.call("DELETE", f"/v1/articles/{long_id}")
    assert server.ids() == ["a"]


def sign_in(server, source="127.0.0.1", **headers):
    """Returns the Set-Cookie header."""
    with httpx.Client(transport=httpx.HTTPTransport(local_address=source)) as browser:
        address = server.base_url.join("/console/sign-in")
        form = {"name": "Desk", "key": ADMIN_KEY}
        return browser.post(address, data=form, headers=headers).headers["set-cookie"]


def new_cookie(server, **headers):
    return sign_in(server, **headers).partition(";")[0]


def open_console(server, cookie):
    return httpx.get(server.base_url.join("/console/rules"), headers={"cookie": cookie})


def post_form(server, path, cookie, page, **fields):
    fields["token"] = re.search(r'name="token" value="(\w+)"', page.text)[1]
    return httpx.post(server.base_url.join(path), data=fields, headers={"cookie": cookie})


def test_a_copied_cookie_ends_with_its_session_everywhere(start, store):
    one = start(store=store)
    two = start(store=store)
    cookie = new_cookie(one)
    namesakes = new_cookie(one)
    page = open_console(two, cookie)
    assert post_form(one, "/console/sign-out", cookie, page).status_code == 303
    assert post_form(two, "/console/rules", cookie, page, kind="one_per_story").status_code == 401
    for server in one, two, start(store=store):
        assert open_console(server, cookie).status_code == 401
        assert open_console(server, namesakes).status_code == 200

    successor = new_cookie(one, cookie=namesakes)
    assert open_console(two, namesakes).status_code == 401
    assert open_console(two, successor).status_code == 200


def test_an_outage_neither_revives_a_session_nor_ends_one(start, postgres):
    server = start(store=postgres.new_database())
    ended = new_cookie(server)
    post_form(server, "/console/sign-out", ended, open_console(server, ended))
    cookie = new_cookie(server)
    postgres.stop()
    try:
        assert open_console(server, ended).status_code == 401
        page = open_console(server, cookie)
        assert page.status_code == 200
        assert post_form(server, "/console/sign-out", cookie, page).status_code == 503
    finally:
        postgres.start()


@pytest.mark.skipif(sys.platform != "linux", reason="it needs several loopback addresses")
def test_the_cookie_is_secure_behind_a_proxy(start):
    server = start(trusted_proxies=["127.0.0.2", "127.0.1.7/24"])
    forwarded = {"x-forwarded-proto": "https"}
    for proxy in "127.0.0.1", "127.0.0.2", "127.0.1.9":
        assert "Secure" in sign_in(server, proxy, **forwarded)
        assert "Secure" not in sign_in(server, proxy)
    assert "Secure" not in sign_in(server, "127.0.0.3", **forwarded)
    browser = {"origin": "https://news.example", "sec-fetch-site": "same-origin"}
    assert "Secure" in sign_in(server, "127.0.0.3", **browser)
