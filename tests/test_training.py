import json
import os
import resource
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, eventually, free_port, spawn
from safetensors.torch import load_file

import newsrank
from newsrank import UserError
from newsrank.ops.hardware import KernelModule
from newsrank.testing import planted_log


def sets(**settings):
    return [f"--set={name}={value}" for name, value in settings.items()]


# Long enough to be stopped midway
LONG = ["--model", "nrms", *sets(epochs=4, batch_size=8, width=30, checkpoint_seconds=0.2)]
# With nothing random in a step, so that the number of processes changes nothing
EXACT = sets(dropout=0, max_steps=4, batch_size=15, history=5, patience=0)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("planted") / "data"
    planted_log().save(path)
    return path


def weights(folder):
    return load_file(folder / "weights.safetensors")


def scores(model):
    return model.predict(planted_log())["score"].to_numpy()


def saved_scores(folder):
    return scores(newsrank.load_model(folder))


def finish(process):
    out, error = process.communicate(timeout=600)
    assert process.returncode == 0, error
    return out


@pytest.mark.parametrize("name", ["nrms", "fim"])
def test_the_seed_decides_the_model(name):
    def scores_with(seed):
        return scores(newsrank.train(planted_log(), name, seed=seed, max_steps=3, history=5))

    first = scores_with(seed=1)
    assert np.array_equal(first, scores_with(seed=1))
    assert not np.array_equal(first, scores_with(seed=2))


def test_the_same_seed_gives_the_same_rankers():
    first = newsrank.train(planted_log(), "live", seed=1, plm=TINY)
    again = newsrank.train(planted_log(), "live", seed=1, plm=TINY)
    assert np.array_equal(scores(first), scores(again))


def signal_after_next_checkpoint(command, checkpoint, signal_number):
    """Returns the command's exit status and its standard error."""

    def written_at():
        return checkpoint.stat().st_mtime_ns if checkpoint.exists() else None

    before = written_at()
    process = spawn(*command)
    eventually(lambda: written_at() != before)
    process.send_signal(signal_number)
    _, error = process.communicate()
    return process.returncode, error


def test_training_resumes_to_the_same_result_after_ctrl_c_sigterm_and_a_kill(
    run, data, simulated_folder, tmp_path
):
    output = tmp_path / "model"
    checkpoint = tmp_path / "model.checkpoint"
    command = ["train", data, *LONG, "-o", output]
    statuses = {signal.SIGINT: 130, signal.SIGTERM: 143, signal.SIGKILL: -9}
    for signal_number, expected_status in statuses.items():
        status, error = signal_after_next_checkpoint(command, checkpoint, signal_number)
        assert status == expected_status
        assert "Traceback" not in error
        assert not output.exists()

    with_other_settings = run(*command, *sets(negatives=2), status=2)
    assert "negatives was 4" in with_other_settings.err
    with_other_data = run("train", simulated_folder, *LONG, "-o", output, status=2)
    assert "data has changed" in with_other_data.err

    finish(spawn(*command))
    finish(spawn("train", data, *LONG, "-o", tmp_path / "unbroken"))
    torch.testing.assert_close(weights(output), weights(tmp_path / "unbroken"), atol=0, rtol=0)
    assert not checkpoint.exists()


def test_early_stopping_keeps_the_best_weights_and_never_sees_dev():
    data = planted_log()
    stopped = newsrank.train(data, "libfm", epochs=50, batch_size=16, patience=2)
    best_step = stopped.report["best_step"]
    assert stopped.report["epochs"] < 10
    assert best_step < stopped.report["steps"]

    only_train = newsrank.Dataset(
        articles=data.articles,
        users=data.users,
        events=data.events,
        markets=data.markets,
        splits={"train": data.splits["train"]},
    )
    at_best_step = newsrank.train(only_train, "libfm", batch_size=16, max_steps=best_step)
    assert np.array_equal(scores(at_best_step), scores(stopped))


def test_a_run_at_chance_says_so_beside_the_baselines(caplog):
    model = newsrank.train(planted_log(), "nrms", fields="category", max_steps=10)
    result = model.evaluate(planted_log())
    assert result["at_chance"]
    assert set(result["baselines"]) == {"random", "popular"}
    assert "end of train" in caplog.text
    assert "popular gets" in caplog.text


def test_divergence_is_an_error():
    with pytest.raises(UserError, match="learning_rate"):
        newsrank.train(planted_log(), "nrms", learning_rate=1e30)


@pytest.mark.parametrize(
    ("name", "settings"), [("nrms", {}), ("live", {"content": "nrms", "trees": 2})]
)
def test_the_choice_of_kernels_reaches_every_layer_and_is_saved(tmp_path, name, settings):
    model = newsrank.train(planted_log(), name, kernels="plain", max_steps=1, **settings)
    model.save(tmp_path / "model")
    for recommender in model, newsrank.load_model(tmp_path / "model"):
        layers = [part for part in recommender.model.modules() if isinstance(part, KernelModule)]
        assert [layer.plain for layer in layers] == [True, True]


def test_states_past_the_memory_budget_go_to_disk_and_change_nothing():
    settings = {"plm": TINY, "max_steps": 2, "history": 4}
    on_disk = newsrank.train(planted_log(), "fim", memory_gb=1e-6, **settings)
    in_memory = newsrank.train(planted_log(), "fim", memory_gb=2, **settings)
    assert np.array_equal(scores(on_disk), scores(in_memory))


def test_cached_vectors_are_keyed_by_text_and_weights():
    one_layer = newsrank.train(planted_log(), "similarity", plm=TINY, layers=1)
    two_layers = newsrank.train(planted_log(), "similarity", plm=TINY, layers=2)

    def likeness_to_goal(model, title):
        articles = [{"id": "a", "title": "goal"}, {"id": "b", "title": title}]
        return model.rank(articles, ["b"], history=["a"])["score"][0]

    rain = likeness_to_goal(two_layers, "rain")
    assert rain != likeness_to_goal(one_layer, "rain")
    assert rain != likeness_to_goal(two_layers, "league")
    assert likeness_to_goal(two_layers, "goal") == pytest.approx(1)


def test_a_full_disk_leaves_nothing_half_written(data, tmp_path):
    def small_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    for command in ["train", data, "--model", "popular"], ["import", data]:
        process = spawn(*command, "-o", tmp_path / "out", preexec_fn=small_disk)
        _, error = process.communicate()
        assert process.returncode == 2
        assert "disk" in error
        assert "Traceback" not in error
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("name", "options", "tolerance"),
    [("nrms", [], 2e-3), ("fim", [], 0.02), ("lstur", sets(reader_masking=0), 2e-3)],
    ids=["nrms", "fim", "lstur"],
)
def test_two_processes_make_the_same_updates_as_one(run, data, tmp_path, name, options, tolerance):
    command = ["train", data, "--model", name, *EXACT, *options]
    run(*command, "-o", tmp_path / "one")
    finish(spawn(*command, "--processes", 2, "-o", tmp_path / "two"))
    one = saved_scores(tmp_path / "one")
    two = saved_scores(tmp_path / "two")
    np.testing.assert_allclose(one - one.mean(), two - two.mean(), atol=tolerance)


def test_sharded_evaluation_equals_one_process(run, models, simulated_folder):
    command = ["evaluate", models("live"), simulated_folder, "--json"]
    one = run(*command).json
    two = json.loads(finish(spawn(*command, "--processes", 2)))
    for key in "auc", "impressions", "coverage":
        assert two[key] == pytest.approx(one[key], abs=1e-4), key


def test_a_workers_death_ends_the_job_with_a_usable_checkpoint(data, tmp_path):
    command = ["train", data, *LONG, "--processes", 2, "-o", tmp_path / "model"]
    process = spawn(*command)
    eventually((tmp_path / "model.checkpoint").exists)
    workers = subprocess.check_output(["pgrep", "-P", str(process.pid)]).split()
    os.kill(int(workers[-1]), signal.SIGKILL)
    _, error = process.communicate(timeout=120)
    assert process.returncode == 1
    assert "last checkpoint" in error
    assert "Traceback" not in error

    again = spawn(*command)
    _, error = again.communicate()
    assert again.returncode == 0
    assert "Resuming from step" in error


@contextmanager
def two_network_namespaces():
    """Yields their names. A device "wire" joins them, and the first has the address 10.77.0.1."""

    def ip(arguments):
        subprocess.run(["ip", *arguments.split()], check=True)

    names = [f"newsrank{os.getpid()}-{number}" for number in range(2)]
    try:
        for name in names:
            ip(f"netns add {name}")
        ip(f"link add wire netns {names[0]} type veth peer wire netns {names[1]}")
        for host, name in enumerate(names, start=1):
            ip(f"-n {name} addr add 10.77.0.{host}/24 dev wire")
            ip(f"-n {name} link set wire up")
            ip(f"-n {name} link set lo up")
        yield names
    finally:
        for name in names:
            subprocess.run(["ip", "netns", "delete", name])


@pytest.mark.slow
@pytest.mark.skipif(
    os.geteuid() != 0 or not shutil.which("ip"), reason="network namespaces need root and iproute2"
)
def test_a_job_across_two_network_namespaces(run, data, tmp_path):
    command = ["train", str(data), "--model", "nrms", *EXACT]
    run(*command, "-o", tmp_path / "one")

    torchrun = [
        Path(sys.executable).with_name("torchrun"),
        "--nnodes=2",
        "--master-addr=10.77.0.1",
        f"--master-port={free_port()}",
    ]
    job = ["-m", "newsrank", *command, "-o", tmp_path / "two"]
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "wire", "HF_HUB_OFFLINE": "1"}
    with two_network_namespaces() as names:
        nodes = []
        for rank, name in enumerate(names):
            arguments = ["ip", "netns", "exec", name, *torchrun, f"--node-rank={rank}", *job]
            nodes.append(subprocess.Popen(arguments, env=environment))
        assert [node.wait(600) for node in nodes] == [0, 0]
    one = saved_scores(tmp_path / "one")
    np.testing.assert_allclose(one, saved_scores(tmp_path / "two"), atol=2e-3)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")
@pytest.mark.parametrize(
    ("name", "settings"), [("fim", {}), ("nrms", {}), ("nrms", {"plm": TINY}), ("lstur", {})]
)
def test_a_model_trained_on_a_gpu_scores_the_same_on_a_cpu(tmp_path, name, settings):
    on_gpu = newsrank.train(planted_log(), name, device="cuda", max_steps=5, **settings)
    on_gpu.save(tmp_path / "model")
    on_cpu = newsrank.load_model(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(scores(on_cpu), scores(on_gpu), atol=0.02)
