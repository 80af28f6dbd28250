"""Real servers for the tests: newsrank's own, PostgreSQL, and Chromium."""

import itertools
import os
import shutil
import subprocess
import tempfile
import threading
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx
import pytest
import sqlalchemy
import uvicorn
from helpers import eventually, free_port, spawn
from playwright.sync_api import sync_playwright

from newsrank.serving.app import create_app, uvicorn_config
from newsrank.serving.options import Options

SITE_KEY = "the-site-key"
ADMIN_KEY = "the-admin-key"
_numbers = itertools.count()


def from_now(**length):
    return (datetime.now(UTC) + timedelta(**length)).isoformat()


def ago(**length):
    return (datetime.now(UTC) - timedelta(**length)).isoformat()


def ids_of(answer):
    return [item["id"] for item in answer["items"]]


class Server(httpx.Client):
    """A client with the admin key, and short forms of the usual calls."""

    def __init__(self, port):
        super().__init__(
            base_url=f"http://127.0.0.1:{port}",
            headers={"authorization": f"Bearer {ADMIN_KEY}"},
            timeout=120,
        )

    def is_ready(self):
        try:
            return self.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def call(self, method, path, body=None):
        response = self.request(method, path, json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def publish(self, *articles):
        """Each is an article's body, or just an id."""
        bodies = [
            {"id": article, "title": f"Story {article}"} if isinstance(article, str) else article
            for article in articles
        ]
        return self.call("PUT", "/v1/articles", bodies)

    def report(self, user, *articles, type="click", **fields):
        events = [
            {"id": f"e{next(_numbers)}", "type": type, "user": user, "article": article} | fields
            for article in articles
        ]
        return self.call("POST", "/v1/events", events)

    def recommend(self, **fields):
        return self.call("POST", "/v1/recommend", fields)

    def rank(self, **fields):
        return self.call("POST", "/v1/rank", fields)

    def ids(self, **fields):
        """Of a ranked list if there are `candidates`, else of a recommended one."""
        ask = self.rank if "candidates" in fields else self.recommend
        return ids_of(ask(**fields))

    def scores(self, candidates, **fields):
        answer = self.rank(candidates=candidates, **fields)
        return {item["id"]: item["score"] for item in answer["items"]}

    def rule(self, kind, **fields):
        return self.call("POST", "/v1/rules", {"kind": kind, "author": "desk"} | fields)["id"]

    def start_flight(self, name, *models):
        """With equal arms, which are named after their models."""
        arms = [{"name": model, "model": model, "share": 1} for model in models]
        return self.call("PUT", f"/v1/flights/{name}", {"arms": arms})

    def metric(self, name):
        """Summed over its labels."""
        lines = self.get("/metrics").text.splitlines()
        samples = [line for line in lines if line.startswith(f"newsrank_{name}")]
        return sum(float(sample.split()[-1]) for sample in samples)


class ThreadServer(Server):
    """Uvicorn in a thread of this process, which starts much sooner than the command."""

    def __init__(self, models, options):
        port = free_port()
        super().__init__(port)
        options = Options(models=models, port=port, **options)
        self._uvicorn = uvicorn.Server(uvicorn_config(create_app(options), options))
        self._thread = threading.Thread(target=self._uvicorn.run)
        self._thread.start()

    def is_alive(self):
        return self._thread.is_alive()

    def stop(self):
        self._uvicorn.should_exit = True
        self._thread.join()


class ProcessServer(Server):
    """The command. It appends to `server.log` in `folder`."""

    def __init__(self, models, options, folder):
        port = free_port()
        super().__init__(port)
        options = options | {"port": port}
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
        self.log_file = folder / "server.log"
        with self.log_file.open("a") as log:
            self.process = spawn("serve", *models, *flags, stdout=log, stderr=log, cwd=folder)

    def is_alive(self):
        return self.process.poll() is None

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts a server, in a thread unless `process` is set. A test's servers share one store."""
    monkeypatch.setenv("NEWSRANK_API_KEY", SITE_KEY)
    monkeypatch.setenv("NEWSRANK_ADMIN_KEY", ADMIN_KEY)
    started = []

    def start(*models, process=False, **options):
        models = [str(model) for model in models]
        options.setdefault("store", tmp_path / "store.db")
        for name, value in options.items():
            if isinstance(value, Path):
                options[name] = str(value)
        if process:
            server = ProcessServer(models, options, tmp_path)
        else:
            server = ThreadServer(models, options)
        started.append(server)
        eventually(lambda: server.is_ready() or not server.is_alive(), 300)
        assert server.is_alive()
        return server

    yield start
    for server in started:
        server.close()
        server.stop()


class Postgres:
    def __init__(self, programs, folder):
        self.programs = programs
        self.folder = folder
        self.data = folder / "data"
        self.port = free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self.run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync", self.data)
        self.start()

    def run(self, program, *arguments):
        subprocess.run(
            [self.programs / program, *arguments],
            user=self.user,
            cwd=self.folder,
            check=True,
            stdout=subprocess.DEVNULL,
        )

    def start(self):
        options = f"-p {self.port} -k {self.folder} -h 127.0.0.1"
        self.run("pg_ctl", "-D", self.data, "-l", self.folder / "log", "-o", options, "-w", "start")

    def stop(self):
        self.run("pg_ctl", "-D", self.data, "-m", "immediate", "-w", "stop")

    def new_database(self):
        name = f"store{next(_numbers)}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def postgres():
    debians = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = shutil.which("initdb") or max(debians, default=None)
    if not initdb:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    """The URL of an empty store."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/store.db"
    return request.getfixturevalue("postgres").new_database()


def query(url, statement):
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as db:
        result = db.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


def count_rows(url, table, where="TRUE"):
    [(count,)] = query(url, f"SELECT count(*) FROM {table} WHERE {where}")
    return count


@pytest.fixture
def page():
    """It fails the test if a page runs a script, or asks for anything but itself."""
    browser = shutil.which("chromium") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("Chromium is not installed")
    surprises = []

    def on_dialog(dialog):
        surprises.append(dialog.message)
        dialog.dismiss()

    def on_request(request):
        if not request.is_navigation_request():
            surprises.append(request.url)

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page()
        page.on("dialog", on_dialog)
        page.on("request", on_request)
        yield page
        assert not surprises
