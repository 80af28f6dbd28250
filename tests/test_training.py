import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY, eventually, free_port, spawn
from safetensors.torch import load_file

import newsrank
from newsrank import UserError
from newsrank.testing import planted_log

LONG = [
    "--model",
    "nrms",
    "--set",
    "epochs=4",
    "--set",
    "batch_size=8",
    "--set",
    "width=30",
    "--set",
    "checkpoint_seconds=0.2",
]
EXACT = [
    "--set",
    "dropout=0",
    "--set",
    "max_steps=4",
    "--set",
    "batch_size=15",
    "--set",
    "history=5",
    "--set",
    "patience=0",
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    planted_log().save(path := tmp_path_factory.mktemp("planted") / "data")
    return path


def weights(folder):
    return load_file(folder / "weights.safetensors")


def scores(folder):
    return newsrank.load_model(folder).predict(planted_log())["score"].to_numpy()


def finish(process):
    out, err = process.communicate(timeout=600)
    assert process.returncode == 0, err
    return out


@pytest.mark.parametrize("name", ["nrms", "fim", "live"])
def test_the_same_seed_gives_the_same_model(name):
    settings = {"plm": TINY} if name == "live" else {"max_steps": 3, "history": 5}
    first, again, other = (
        newsrank.train(planted_log(), name, seed=n, **settings).predict(planted_log())
        for n in (1, 1, 2)
    )
    assert first.equals(again) and (name == "live" or not first.equals(other))


@pytest.fixture(scope="module")
def unbroken(data):
    finish(spawn("train", data, *LONG, "-o", data.parent / "unbroken"))
    return weights(data.parent / "unbroken")


def test_training_resumes_to_the_same_result_after_ctrl_c_sigterm_and_a_kill(
    run, data, unbroken, simulated_folder, tmp_path
):
    command, checkpoint = (
        ["train", data, *LONG, "-o", tmp_path / "model"],
        tmp_path / "model.checkpoint",
    )
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGKILL:
        before = checkpoint.exists() and checkpoint.stat().st_mtime_ns
        process = spawn(*command)
        eventually(
            lambda before=before: checkpoint.exists() and checkpoint.stat().st_mtime_ns != before
        )
        process.send_signal(number)
        error = process.communicate()[1]
        assert (
            process.returncode == (-9 if number == signal.SIGKILL else 128 + number)
            and "Traceback" not in error
        )
        assert not (tmp_path / "model").exists()
    assert "negatives was 4" in run(*command, "--set", "negatives=2", status=2).err
    assert "data has changed" in run("train", simulated_folder, *command[2:], status=2).err
    finish(spawn(*command))
    torch.testing.assert_close(weights(tmp_path / "model"), unbroken, atol=0, rtol=0)
    assert not checkpoint.exists()


def test_early_stopping_keeps_the_best_weights_and_never_sees_dev():
    data = planted_log()
    model = newsrank.train(data, "libfm", epochs=50, batch_size=16, patience=2)
    assert model.report["epochs"] < 10 and model.report["best_step"] < model.report["steps"]
    only_train = type(data)(
        **{name: getattr(data, name) for name in ("articles", "users", "events", "markets")},
        splits={"train": data.splits["train"]},
    )
    best = newsrank.train(only_train, "libfm", batch_size=16, max_steps=model.report["best_step"])
    assert best.predict(data).equals(model.predict(data))


def test_a_run_at_chance_says_so_beside_the_baselines(caplog):
    result = newsrank.train(planted_log(), "nrms", fields="category", max_steps=10).evaluate(
        planted_log()
    )
    assert result["at_chance"] and set(result["baselines"]) == {"random", "popular"}
    assert "end of train" in caplog.text and "popular gets" in caplog.text


def test_divergence_is_an_error():
    with pytest.raises(UserError, match="learning_rate"):
        newsrank.train(planted_log(), "nrms", learning_rate=1e30)


def test_states_past_the_memory_budget_go_to_disk_and_change_nothing():
    small, large = (
        newsrank.train(planted_log(), "fim", plm=TINY, max_steps=2, history=4, memory_gb=x)
        for x in (1e-6, 2)
    )
    assert small.predict(planted_log()).equals(large.predict(planted_log()))


def test_cached_vectors_are_keyed_by_text_and_weights():
    one, two = (newsrank.train(planted_log(), "similarity", plm=TINY, layers=n) for n in (1, 2))

    def score(model, title):
        return model.rank(
            [{"id": "a", "title": "goal"}, {"id": "b", "title": title}], ["b"], history=["a"]
        )["score"][0]

    assert len({score(one, "rain"), score(two, "rain"), score(two, "league")}) == 3 and score(
        two, "goal"
    ) == pytest.approx(1)


def test_a_full_disk_leaves_nothing_half_written(data, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    for command in ["train", data, "--model", "popular"], ["import", data]:
        process = spawn(*command, "-o", tmp_path / "out", preexec_fn=small_disk)
        error = process.communicate()[1]
        assert process.returncode == 2 and "Traceback" not in error and "disk" in error
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["nrms", "fim", "lstur"])
def test_two_processes_make_the_same_updates_as_one(run, data, tmp_path, name):
    command = [
        "train",
        data,
        "--model",
        name,
        *EXACT,
        *(["--set", "reader_masking=0"] if name == "lstur" else []),
    ]
    run(*command, "-o", tmp_path / "one")
    finish(spawn(*command, "--processes", 2, "-o", tmp_path / "two"))
    np.testing.assert_allclose(
        *(x - x.mean() for x in (scores(tmp_path / "one"), scores(tmp_path / "two"))),
        atol=0.02 if name == "fim" else 2e-3,
    )


def test_sharded_evaluation_equals_one_process(run, models, simulated_folder):
    one = run("evaluate", models("live"), simulated_folder, "--json").json
    two = json.loads(
        finish(spawn("evaluate", models("live"), simulated_folder, "--json", "--processes", 2))
    )
    assert [two[key] for key in ("auc", "impressions", "coverage")] == pytest.approx(
        [one[key] for key in ("auc", "impressions", "coverage")], abs=1e-4
    )


def test_a_workers_death_ends_the_job_with_a_usable_checkpoint(data, tmp_path):
    command = ["train", data, *LONG, "--processes", 2, "-o", tmp_path / "model"]
    process = spawn(*command)
    eventually((tmp_path / "model.checkpoint").exists)
    os.kill(
        int(subprocess.check_output(["pgrep", "-P", str(process.pid)]).split()[-1]), signal.SIGKILL
    )
    error = process.communicate(timeout=120)[1]
    assert process.returncode == 1 and "last checkpoint" in error and "Traceback" not in error
    again = spawn(*command)
    assert "Resuming from step" in again.communicate()[1] and again.returncode == 0


@pytest.mark.slow
@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2"
)
def test_a_job_across_two_network_namespaces(run, data, tmp_path):
    names, port = [f"newsrank{os.getpid()}-{n}" for n in range(2)], free_port()
    steps = [f"netns add {name}" for name in names] + [
        f"link add wire netns {names[0]} type veth peer wire netns {names[1]}"
    ]
    steps += [
        f"-n {name} {x}"
        for n, name in enumerate(names)
        for x in (f"addr add 10.77.0.{n + 1}/24 dev wire", "link set wire up", "link set lo up")
    ]
    command = ["train", str(data), "--model", "nrms", *EXACT]
    run(*command, "-o", tmp_path / "one")
    try:
        for step in steps:
            subprocess.run(["ip", *step.split()], check=True)
        launch = [
            Path(sys.executable).with_name("torchrun"),
            "--nnodes=2",
            "--master-addr=10.77.0.1",
            f"--master-port={port}",
        ]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": "wire", "HF_HUB_OFFLINE": "1"}
        nodes = [
            subprocess.Popen(
                [
                    "ip",
                    "netns",
                    "exec",
                    name,
                    *launch,
                    f"--node-rank={n}",
                    "-m",
                    "newsrank",
                    *command,
                    "-o",
                    tmp_path / "two",
                ],
                env=environment,
            )
            for n, name in enumerate(names)
        ]
        assert [node.wait(600) for node in nodes] == [0, 0]
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])
    np.testing.assert_allclose(scores(tmp_path / "one"), scores(tmp_path / "two"), atol=2e-3)


def test_the_example_plug_in_trains_by_name_and_is_the_one_in_the_docs(data, tmp_path):
    plugin = ROOT / "examples" / "fastformer.py"
    finish(
        spawn(
            "train",
            data,
            "--model",
            "fastformer",
            "--plugin",
            plugin,
            "--set",
            "max_steps=1",
            "-o",
            tmp_path / "model",
        )
    )
    assert "--plugin" in spawn("evaluate", tmp_path / "model", data).communicate()[1]
    assert (
        len(plugin.read_text().splitlines()) < 30
        and plugin.read_text() in (ROOT / "docs" / "extending.md").read_text()
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    ("name", "settings"), [("fim", {}), ("nrms", {}), ("nrms", {"plm": TINY}), ("lstur", {})]
)
def test_a_model_trained_on_a_gpu_scores_the_same_on_a_cpu(tmp_path, name, settings):
    model = newsrank.train(planted_log(), name, device="cuda", max_steps=5, **settings)
    model.save(tmp_path / "model")
    on_cpu = newsrank.load_model(tmp_path / "model", device="cpu").predict(planted_log())
    np.testing.assert_allclose(on_cpu["score"], model.predict(planted_log())["score"], atol=0.02)
