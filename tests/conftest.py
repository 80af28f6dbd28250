import json
import logging
import signal
import sys

import pytest
from helpers import TINY, Result
from hypothesis import HealthCheck, settings

import newsrank
from newsrank.cli import main
from newsrank.core.progress import log

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=40,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
pytest_plugins = ["servers"]

QUICK_SETTINGS = {
    "live": {"plm": TINY, "trees": 60},
    "similarity": {"plm": TINY},
    "nrms": {"max_steps": 8},
    "fim": {"max_steps": 4, "history": 8, "patience": 0},
    "lstur": {"max_steps": 2, "patience": 0},
}


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEWSRANK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


def _exit_status_of_main():
    """Runs the command, and undoes what it sets up in its process."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        with pytest.raises(SystemExit) as stop:
            main()
    finally:
        signal.signal(signal.SIGTERM, handler)
        log.handlers = []
        log.propagate = True
        log.setLevel(logging.NOTSET)
    return stop.value.code or 0


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process, and checks its exit status."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["newsrank", *map(str, arguments)])
        capsys.readouterr()
        actual_status = _exit_status_of_main()
        out, err = capsys.readouterr()
        assert actual_status == status, err
        prints_json = "--json" in arguments and status == 0
        return Result(out, err, json.loads(out) if prints_json else None)

    return run


@pytest.fixture(scope="session")
def simulated_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated") / "log"
    newsrank.simulate(folder, scale=0.4)
    return folder


@pytest.fixture(scope="session")
def simulated(simulated_folder):
    return newsrank.load(simulated_folder)


@pytest.fixture(scope="session")
def models(tmp_path_factory, simulated):
    """`models(name)` is the folder of a model trained on the simulated log."""
    folder = tmp_path_factory.mktemp("models")

    def trained(name):
        path = folder / name
        if not path.exists():
            model = newsrank.train(simulated, name, **QUICK_SETTINGS.get(name, {}))
            model.save(path)
        return path

    return trained
