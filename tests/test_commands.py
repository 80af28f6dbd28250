import os
import re
import shutil
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
from helpers import ROOT, TINY, eventually, spawn

import newsrank
from newsrank.models.registry import entries
from newsrank.testing import planted_log

HELP_WITHOUT_TORCH = """
import sys
sys.modules["torch"] = None  # importing it now fails
from newsrank.cli import app
app(["train", "--help"])
"""

# A mistake that only the second worker meets, while the first is busy.
PLUGIN_THAT_FAILS_IN_ONE_WORKER = """
import os, time
from newsrank import UserError
if os.environ["RANK"] == "1":
    raise UserError("The second worker's own mistake.")
time.sleep(600)
"""
LONG_TRAINING = ["--model=nrms", "--set=epochs=1000", "--set=patience=0", "--set=width=30"]


def test_help_does_not_import_torch():
    shown = subprocess.check_output([sys.executable, "-c", HELP_WITHOUT_TORCH], text=True)
    assert "--plm" in shown


def test_the_command_and_the_library_give_the_installed_version(run):
    assert newsrank.__version__ == version("newsrank")
    assert run("--version").out == f"{newsrank.__version__}\n"


def test_a_type_checker_sees_every_public_name(tmp_path):
    names = [*newsrank.__all__, "__version__"]
    reveals = [f"reveal_type(newsrank.{name})" for name in names]
    (tmp_path / "use.py").write_text("\n".join(["import newsrank", *reveals]))
    # Other packages stay unread, since PyTorch alone would take a minute.
    mypy = [sys.executable, "-m", "mypy", "--no-site-packages", "--follow-imports=silent", "use.py"]
    environment = os.environ | {"MYPYPATH": str(ROOT / "src")}
    checked = subprocess.run(mypy, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert checked.returncode == 0, checked.stdout

    revealed = re.findall(r'Revealed type is "(.*)"', checked.stdout)
    types = dict(zip(names, revealed, strict=True))
    assert types.pop("__version__").endswith("str")
    assert types["load"].endswith(".Dataset")
    assert types["train"].endswith(".Recommender")
    for name, type_ in types.items():
        assert type_.startswith(("def (", "Overload(")), name
        assert callable(getattr(newsrank, name))


def test_the_commands_give_the_agreed_keys(run, tmp_path):
    log = tmp_path / "log"
    data = tmp_path / "data"
    model = tmp_path / "model"
    run("simulate", "--scale", 0.1, "-o", log)
    info = run("import", log, "-o", data, "--json").json
    assert info == run("info", data, "--json").json
    assert info["splits"]["dev"]["impressions"] == 100
    assert {"articles", "users", "clicks"} <= info.keys()

    flags = ["--model", "nrms", "--plm", TINY, "--seed", 3, "--set", "max_steps=2"]
    report = run("train", data, *flags, "-o", model, "--json").json
    assert report["samples"] == 128
    assert {"epochs", "samples_per_second"} <= report.keys()

    evaluation = run("evaluate", model, data, "--json").json
    assert {"auc", "mrr", "ndcg@5", "ndcg@10"} <= evaluation.keys()
    assert {"impressions", "skipped", "pairs_per_second"} <= evaluation.keys()

    loaded = newsrank.load(data)
    user = loaded.users[0]
    rows = run("recommend", model, data, "--user", user, "-k", 3, "--json").json
    assert rows == newsrank.load_model(model).recommend(loaded, user=user, k=3).to_dicts()
    assert len(rows) == 3
    assert {"id", "title", "score"} <= rows[0].keys()
    best = rows[0]["id"]
    assert best not in run("recommend", model, data, "--history", best).out
    assert {"name": "random", "description": "Chance"} in run("models", "--json").json


def test_the_demo(run):
    result = run("demo", "--json").json
    best = max(result["results"], key=lambda row: row["auc"])
    assert result["simulated"]
    assert best["model"] == "live"
    assert len(result["recommended"]) == 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--model", "nrsm"], "Did you mean 'nrms'"),
        (["--model", "nrms", "--set", "epoch=1"], "Did you mean 'epochs'"),
        (["--model", "nrms", "--set", "epochs=many"], "epochs=many"),
        (["--model", "nrms", "--set", "heads=7"], "divisor"),
        (["--model", "nrms", "--set", "device=cuda:99"], "no GPU"),
        (["--model", "fim", "--plm", "./nowhere"], "nowhere"),
        (["--set", "content=trending"], "does not match content"),
    ],
)
def test_a_mistake_gets_one_message(run, simulated_folder, tmp_path, arguments, message):
    error = run("train", simulated_folder, *arguments, "-o", tmp_path / "model", status=2).err
    assert message in error
    assert len(error.splitlines()) == 1
    assert not list(tmp_path.iterdir())


def test_force_replaces_only_newsranks_own_output(run, simulated_folder, tmp_path):
    command = ["train", simulated_folder, "--model", "popular", "-o", tmp_path / "model"]
    run(*command)
    assert "--force" in run(*command, status=2).err
    run(*command, "--force")

    notes = tmp_path / "model" / "notes.txt"
    notes.write_text("mine")
    assert "did not write" in run(*command, "--force", status=2).err
    assert notes.exists()


def test_a_damaged_or_newer_model_is_refused(run, simulated, simulated_folder, tmp_path):
    model = tmp_path / "model"
    newsrank.train(simulated, "popular").save(model)
    (model / "weights.safetensors").write_bytes(b"cut")
    assert "damaged" in run("evaluate", model, simulated_folder, status=2).err

    manifest = model / "newsrank.json"
    manifest.write_text(re.sub(r'"format": \d+', '"format": 99', manifest.read_text()))
    assert "Upgrade" in run("evaluate", model, simulated_folder, status=2).err


@pytest.fixture
def train_in_two_processes(tmp_path):
    """Starts `train --processes 2`, and leaves none of its processes behind."""
    planted_log().save(tmp_path / "data")
    launchers = []

    def start(*flags):
        output = tmp_path / "model"
        launchers.append(spawn("train", tmp_path / "data", *flags, "--processes=2", "-o", output))
        return launchers[-1]

    yield start
    for launcher in launchers:
        launcher.terminate()
        launcher.wait()


def workers_of(launcher):
    children = subprocess.check_output(["pgrep", "-P", str(launcher.pid)])
    return [int(pid) for pid in children.split()]


def rank_of(worker):
    environment = Path(f"/proc/{worker}/environ").read_text()
    return int(re.search(r"(?:^|\0)RANK=(\d+)", environment)[1])


def listening_addresses(pids):
    sockets = subprocess.check_output(["ss", "--tcp", "--listening", "--numeric", "--processes"])
    addresses = []
    for line in sockets.decode().splitlines():
        if any(f"pid={pid}," in line for pid in pids):
            local_address = line.split()[3]
            host, _, _ = local_address.rpartition(":")
            addresses.append(host)
    return addresses


def test_several_processes_give_one_message_for_a_mistake(train_in_two_processes):
    launcher = train_in_two_processes("--model=n$$rms")
    out, error = launcher.communicate(timeout=300)
    assert launcher.returncode == 2
    assert not out
    (message,) = error.splitlines()
    assert message.startswith("Error: There is no model 'n$$rms'.")


def test_a_mistake_that_only_another_worker_meets_is_shown(train_in_two_processes, tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN_THAT_FAILS_IN_ONE_WORKER)
    launcher = train_in_two_processes("--plugin", tmp_path / "plugin.py")
    _, error = launcher.communicate(timeout=300)
    assert launcher.returncode == 2
    assert error == "Error: The second worker's own mistake.\n"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_several_processes_save_a_checkpoint_on_a_signal(train_in_two_processes, tmp_path, number):
    checkpoint = tmp_path / "model.checkpoint"
    launcher = train_in_two_processes(*LONG_TRAINING, "--set=checkpoint_seconds=1")
    eventually(checkpoint.exists, 300)
    checkpoint.unlink()
    launcher.send_signal(number)
    _, error = launcher.communicate(timeout=300)
    assert launcher.returncode == 128 + number
    assert checkpoint.exists()
    (message,) = [line for line in error.splitlines() if not line.startswith("Training")]
    assert message.startswith("Stopped at step")


@pytest.mark.skipif(not shutil.which("ss"), reason="it needs Linux, with iproute2")
def test_a_job_listens_on_loopback_and_reports_its_first_workers_death(
    train_in_two_processes, tmp_path
):
    launcher = train_in_two_processes(*LONG_TRAINING, "--set=checkpoint_seconds=0")
    eventually((tmp_path / "model.checkpoint").exists, 300)
    workers = workers_of(launcher)
    assert set(listening_addresses([launcher.pid, *workers])) == {"127.0.0.1"}

    os.kill(min(workers, key=rank_of), signal.SIGKILL)
    _, error = launcher.communicate(timeout=300)
    assert launcher.returncode == 1
    (message,) = [line for line in error.splitlines() if not line.startswith("Training")]
    assert "killed by signal 9" in message
    assert "last checkpoint" in message


def test_the_docs_name_every_model():
    listed = (ROOT / "docs" / "models.md").read_text()
    built_in = entries().keys() - {"fastformer"}  # other tests register the example
    assert not [name for name in built_in if f"`{name}`" not in listed]


def test_the_links_in_the_docs_lead_somewhere():
    for page in ROOT / "README.md", *(ROOT / "docs").glob("*.md"):
        prose = re.sub(r"(?s)```.*?```", "", page.read_text())
        relative_links = re.findall(r"\]\((?!http|#)([^)#]+)", prose)
        for link in relative_links:
            assert (page.parent / link).exists(), (page, link)
