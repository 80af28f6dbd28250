"""The server among its neighbours: an old SQLite, PgBouncer, slow clients, and dying processes."""

import os
import shutil
import signal
import socket
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import psycopg
import pytest
from helpers import eventually, free_port, spawn
from servers import count_rows, query
from sqlalchemy import Engine, event, make_url

import newsrank
from newsrank.serving.app import serve as serve_here
from newsrank.serving.http import connections
from newsrank.serving.options import Options
from newsrank.store.database import Database

PGBOUNCER_SETTINGS = """
[databases]
* = host=127.0.0.1 port={postgres_port} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = 3
server_round_robin = 1
"""

# It acts on the file `fate`, in each worker that starts.
FATEFUL_PLUGIN = """
import os
from pathlib import Path

Path(f"{os.getpid()}.worker").touch()
fate = Path("fate").read_text()
if fate == "raise":
    raise RuntimeError
if fate == "vanish":
    os._exit(0)
"""


def test_an_sqlite_without_returning_works_and_an_older_one_is_refused(
    serve, models, monkeypatch, tmp_path
):
    statements = []

    def note(db, cursor, statement, *_):
        statements.append(statement)

    monkeypatch.setattr(sqlite3.dbapi2, "sqlite_version_info", (3, 34, 1))
    event.listen(Engine, "before_cursor_execute", note)
    try:
        server = serve(models("trending"))
        server.publish("a", "b")
        server.report("u", "a")
        assert server.ids(user="u") == ["b"]
        server.stop()
    finally:
        event.remove(Engine, "before_cursor_execute", note)
    assert statements
    assert not [text for text in statements if "RETURNING" in text or "DROP COLUMN" in text]

    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 26, 0))
    monkeypatch.setattr(sqlite3, "sqlite_version", "3.26.0")
    with pytest.raises(newsrank.UserError, match=r"SQLite 3\.26\.0.* needs 3\.32"):
        newsrank.load_store(str(tmp_path / "store.db"))


@pytest.fixture
def pooled_store(postgres):
    """The URL of an empty store behind PgBouncer."""
    program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
    if not program:
        pytest.skip("PgBouncer is not installed")
    port = free_port()
    settings = postgres.folder / "pgbouncer.ini"
    settings.write_text(PGBOUNCER_SETTINGS.format(postgres_port=postgres.port, port=port))
    url = str(make_url(postgres.new_database()).set(port=port))

    def is_up():
        with suppress(psycopg.OperationalError), psycopg.connect(url):
            return True

    with subprocess.Popen([program, "--quiet", settings], user=postgres.user) as pgbouncer:
        try:
            eventually(is_up, 30)
            yield url
        finally:
            pgbouncer.kill()


def test_pgbouncer_in_transaction_mode(pooled_store, serve, models):
    servers = [serve(models("trending"), store=pooled_store) for _ in range(2)]
    servers[0].publish("a", "b")

    def visit(n):
        servers[n % 2].report(f"u{n}", "a", "a", type="pageview")
        assert servers[n % 2].ids(user=f"u{n}") == ["b"]

    with ThreadPoolExecutor(4) as threads:
        list(threads.map(visit, range(60)))
    servers[0].call("DELETE", "/v1/users/u0")
    assert count_rows(pooled_store, "events") == 118
    assert len(newsrank.load_store(pooled_store, test_days=0).users) == 59

    # The store's transactions have its settings, and the pool's other clients never get them.
    with closing(Database(pooled_store)) as database:
        for _ in range(4):
            with database.write() as (db, _):
                assert db.exec_driver_sql("SHOW lock_timeout").scalar() == "10s"
            assert query(pooled_store, "SHOW lock_timeout") == [("0",)]


def is_closed_while_sending(connection, drip):
    """Sends `drip` again and again, for much longer than the server should bear."""
    connection.settimeout(0.05)
    for _ in range(400):
        try:
            connection.sendall(drip)
            if not connection.recv(1 << 16):
                return True
        except TimeoutError:
            continue
        except ConnectionError:
            return True
    return False


def test_a_request_that_never_arrives_whole_loses_its_connection(serve, models, monkeypatch):
    server = serve(models("trending"))
    address = (server.base_url.host, server.base_url.port)
    whole = b"GET /healthz HTTP/1.1\r\n\r\n"
    unfinished = b"GET /healthz HTTP/1.1\r\nx: "
    without_a_key = b"POST /v1/events HTTP/1.1\r\ncontent-length: 99999\r\n\r\n"

    monkeypatch.setattr(connections, "HEAD_SECONDS", 3600)
    with socket.create_connection(address) as connection:
        connection.sendall(unfinished)
        assert is_closed_while_sending(connection, b"x" * 10_000)

    monkeypatch.setattr(connections, "HEAD_SECONDS", 0.2)
    for opening, drip in [
        (b"", b""),
        (b"", b"\r\n"),
        (unfinished, b""),
        (unfinished, b"x"),
        (whole, b"\r\n"),
        (whole + unfinished, b"x"),
        (without_a_key, b" "),
    ]:
        with socket.create_connection(address) as connection:
            connection.sendall(opening)
            assert is_closed_while_sending(connection, drip), opening

    def slow_body():
        yield b"{"
        time.sleep(0.6)
        yield b"}"

    assert server.post("/v1/recommend", content=slow_body()).is_success


@pytest.mark.parametrize("proxy", ["proxy.example", "*", "10.0.0.1,10.0.0.2", "10.0.0.0/33", ""])
def test_a_trusted_proxy_must_be_an_address(models, proxy):
    with pytest.raises(newsrank.UserError, match="not an IP address or a network"):
        serve_here(Options(models=[str(models("trending"))], trusted_proxies=[proxy]))


def workers_in(folder):
    return {int(file.stem) for file in folder.glob("*.worker")}


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True).stdout
    return state.strip()[:1] not in (b"", b"Z")


@pytest.fixture
def fate(tmp_path):
    (tmp_path / "fateful.py").write_text(FATEFUL_PLUGIN)
    (tmp_path / "fate").write_text("")
    yield tmp_path / "fate"
    for pid in filter(is_running, workers_in(tmp_path)):
        os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize(
    ("outcome", "message"),
    [
        ("", "no-such-folder does not exist"),
        pytest.param("raise", "RuntimeError", marks=pytest.mark.slow),
        pytest.param("vanish", "ended with status 0 while it started", marks=pytest.mark.slow),
    ],
)
def test_a_worker_that_cant_start_ends_the_command(models, fate, tmp_path, outcome, message):
    fate.write_text(outcome)
    options = ["--workers=2", "--dataset=no-such-folder", "--plugin=fateful.py"]
    process = spawn("serve", models("trending"), f"--port={free_port()}", *options, cwd=tmp_path)
    try:
        _, errors = process.communicate(timeout=110)
    finally:
        process.kill()
    assert process.returncode == 2
    assert errors.count("Error: ") == 1
    assert message in errors.partition("Error: ")[2]
    assert not any(map(is_running, workers_in(tmp_path)))


def test_workers_end_with_their_parent(serve, models, fate, tmp_path):
    server = serve(models("trending"), process=True, workers=2, plugin="fateful.py")
    eventually(lambda: len(workers_in(tmp_path)) == 2)
    server.recommend(user="u")
    server.process.kill()
    eventually(lambda: not any(map(is_running, workers_in(tmp_path))), 50)
    assert count_rows(f"sqlite:///{tmp_path}/store.db", "answers") == 1


@pytest.mark.slow
def test_a_worker_is_replaced_even_if_that_fails_at_first(serve, models, fate, tmp_path):
    server = serve(models("trending"), process=True, workers=2, plugin="fateful.py")

    def times_logged(words):
        return server.log_file.read_text().count(words)

    eventually(lambda: times_logged("Ready on") == 2)
    fate.write_text("raise")
    os.kill(min(workers_in(tmp_path)), signal.SIGKILL)
    eventually(lambda: times_logged("Another worker will be started") == 2)
    eventually(server.is_ready)
    fate.write_text("")
    eventually(lambda: times_logged("Ready on") == 3)
    server.stop()
    assert server.process.returncode == 0
