"""Real servers for the tests: newsrank's own, PostgreSQL, and Chromium."""

import itertools
import os
import shutil
import subprocess
import tempfile
import threading
from pathlib import Path

import httpx
import pytest
import sqlalchemy
import uvicorn
from helpers import eventually, free_port, spawn
from playwright.sync_api import sync_playwright

from newsrank.serving.app import create_app
from newsrank.serving.options import Options

SITE_KEY, ADMIN_KEY = "the-site-key", "the-admin-key"
_ids = itertools.count()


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
        return self.call(
            "PUT",
            "/v1/articles",
            [{"id": x, "title": f"Story {x}"} if isinstance(x, str) else x for x in articles],
        )

    def report(self, user, *articles, type="click", **more):
        events = [
            {"id": f"e{next(_ids)}", "type": type, "user": user, "article": article} | more
            for article in articles
        ]
        return self.call("POST", "/v1/events", events)

    def recommend(self, **ask):
        return self.call("POST", "/v1/recommend", ask)

    def ids(self, **ask):
        return [
            item["id"]
            for item in self.call(
                "POST", "/v1/rank" if "candidates" in ask else "/v1/recommend", ask
            )["items"]
        ]

    def scores(self, candidates, **ask):
        return {
            item["id"]: item["score"]
            for item in self.call("POST", "/v1/rank", {"candidates": candidates} | ask)["items"]
        }

    def rule(self, kind, **fields):
        return self.call("POST", "/v1/rules", {"kind": kind, "author": "desk"} | fields)["id"]

    def metric(self, name):
        return sum(
            float(line.split()[-1])
            for line in self.get("/metrics").text.splitlines()
            if line.startswith(f"newsrank_{name}")
        )


@pytest.fixture
def serve(tmp_path, monkeypatch):
    """Starts uvicorn in a thread or, with `process=True`, the command. All of a test's servers share one store."""
    monkeypatch.setenv("NEWSRANK_API_KEY", SITE_KEY)
    monkeypatch.setenv("NEWSRANK_ADMIN_KEY", ADMIN_KEY)
    started = []

    def start(*models, process=False, **options):
        port = free_port()
        options = {"store": str(tmp_path / "store.db")} | {
            k: str(x) if isinstance(x, Path) else x for k, x in options.items()
        }
        server = Server(port)
        if process:
            flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
            with (tmp_path / "server.log").open("a") as log:
                server.process = spawn(
                    "serve", *models, f"--port={port}", *flags, stdout=log, stderr=log, cwd=tmp_path
                )
            server.stop = lambda: (server.process.terminate(), server.process.wait())
            alive = lambda: server.process.poll() is None  # noqa: E731
        else:
            app = create_app(Options(models=list(map(str, models)), port=port, **options))
            server.service = app.state.service
            running = uvicorn.Server(
                uvicorn.Config(app, port=port, log_config=None, access_log=False)
            )
            thread = threading.Thread(target=running.run)
            thread.start()
            server.stop, alive = (
                lambda: (setattr(running, "should_exit", True), thread.join()),
                thread.is_alive,
            )
        started.append(server)
        eventually(lambda: server.is_ready() or not alive(), 300)
        assert alive()
        return server

    yield start
    for server in started:
        server.close()
        server.stop()


class Postgres:
    def __init__(self, programs, folder):
        self.programs, self.folder, self.port = programs, folder, free_port()
        self.user = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root
        if self.user:
            shutil.chown(folder, self.user)
        self.run(
            "initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-sync", folder / "data"
        )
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
        self.run(
            "pg_ctl",
            "-D",
            self.folder / "data",
            "-l",
            self.folder / "log",
            "-o",
            options,
            "-w",
            "start",
        )

    def stop(self):
        self.run("pg_ctl", "-D", self.folder / "data", "-m", "immediate", "-w", "stop")

    def new_database(self):
        name = f"store{next(_ids)}"
        self.run("createdb", "-h", "127.0.0.1", "-p", str(self.port), "-U", "postgres", name)
        return f"postgresql://postgres@127.0.0.1:{self.port}/{name}"


@pytest.fixture(scope="session")
def postgres():
    found = [
        *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")),
        *filter(None, [shutil.which("initdb")]),
    ]
    if not found:
        pytest.skip("PostgreSQL is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(found[-1]).resolve().parent, Path(folder))
        yield server
        server.stop()


@pytest.fixture(params=["sqlite", "postgresql"])
def store(request, tmp_path):
    return (
        f"sqlite:///{tmp_path}/store.db"
        if request.param == "sqlite"
        else request.getfixturevalue("postgres").new_database()
    )


def query(url, statement):
    engine = sqlalchemy.create_engine(
        url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
    )
    with engine.connect() as db:
        result = db.exec_driver_sql(statement)
        return [tuple(row) for row in result] if result.returns_rows else None


@pytest.fixture
def page():
    """It fails the test if a page runs a script, or asks for anything but itself."""
    if not (path := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        page, surprises = playwright.chromium.launch(executable_path=path).new_page(), []
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.on(
            "request",
            lambda request: request.is_navigation_request() or surprises.append(request.url),
        )
        yield page
        assert not surprises
