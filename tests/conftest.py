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


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NEWSRANK_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("NO_PROXY", "127.0.0.1,localhost")
        yield


@pytest.fixture
def run(capsys, monkeypatch):
    """Runs the command in this process."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["newsrank", *map(str, arguments)])
        capsys.readouterr()
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as stop:
            main()
        signal.signal(signal.SIGTERM, handler)
        log.handlers, log.propagate = [], True
        log.setLevel(logging.NOTSET)
        out, err = capsys.readouterr()
        assert (stop.value.code or 0) == status, err
        return Result(out, err, json.loads(out) if "--json" in arguments and not status else None)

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
    own = {
        "live": {"plm": TINY, "trees": 60},
        "similarity": {"plm": TINY},
        "nrms": {"max_steps": 8},
    }
    own |= {
        "fim": {"max_steps": 4, "history": 8, "patience": 0},
        "lstur": {"max_steps": 2, "patience": 0},
    }

    def trained(name):
        if not (folder / name).exists():
            newsrank.train(simulated, name, **own.get(name, {})).save(folder / name)
        return folder / name

    return trained
