"""Other machines than the usual one: macOS's threads, a read-only install, a host's switches."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from helpers import ROOT, TINY

import newsrank
from newsrank import UserError
from newsrank.ops import distributed
from newsrank.testing import planted_log

# Root can write anywhere, unless it gives up its capabilities.
AS_A_PLAIN_USER = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []


def python(program, *arguments, prefix=(), **options):
    command = [*prefix, sys.executable, "-c", program, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def scores(model):
    return model.predict(planted_log())["score"].to_numpy()


SCORE_IN_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import numba, numpy, newsrank
from newsrank.testing import planted_log

data = planted_log()
for name in "nrms", "fim":
    model = newsrank.train(data, name, device="cpu", max_steps=1, history=4, patience=0)
    alone = model.predict(data)["score"]
    with ThreadPoolExecutor(4) as pool:
        for together in pool.map(model.predict, [data] * 8):
            numpy.testing.assert_allclose(together["score"], alone, atol=1e-5)
print(numba.threading_layer())
"""


def test_threads_score_at_once_on_the_threading_layer_of_macos():
    environment = os.environ | {"NUMBA_THREADING_LAYER": "workqueue"}
    assert python(SCORE_IN_THREADS, env=environment).strip() == "workqueue"


RUN_WITHOUT_A_HOME = """
import os, stat, sys
from pathlib import Path
import newsrank
from newsrank.testing import planted_log

assert newsrank.__file__.startswith(os.environ["PYTHONPATH"])
data = planted_log()
assert newsrank.load_model(sys.argv[1]).evaluate(data)["auc"] > 0.8
newsrank.train(data, "libfm", max_steps=1, patience=0, memory_gb=1e-6)  # states go to disk

temporary = Path(os.environ["TMPDIR"])
(folder,) = {kernel.relative_to(temporary).parts[0] for kernel in temporary.rglob("*.nbc")}
print(stat.filemode((temporary / folder).stat().st_mode))
"""


def test_a_read_only_install_runs_with_no_home_and_keeps_its_kernels_private(tmp_path):
    install = tmp_path / "install"
    without_caches = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "src" / "newsrank", install / "newsrank", ignore=without_caches)
    newsrank.train(planted_log(), "similarity", plm=TINY).save(install / "model")
    for path in install, *install.rglob("*"):
        path.chmod(0o555)
    temporary = tmp_path / "tmp"
    temporary.mkdir()

    environment = {
        "HOME": str(install / "no-home"),
        "TMPDIR": str(temporary),
        "PYTHONPATH": str(install),
        "PATH": os.environ["PATH"],
        "OMP_NUM_THREADS": "1",
    }
    mode = python(RUN_WITHOUT_A_HOME, install / "model", prefix=AS_A_PLAIN_USER, env=environment)
    assert mode.strip() == "drwx------"
    assert not [path for path in temporary.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("gpus", "device", "message"),
    [
        (1, "auto", "2 processes need a GPU each, and PyTorch sees 1"),
        (1, "cuda", "Lower --processes to 1"),
        (2, "cuda:1", "can't share the GPU cuda:1"),
    ],
)
def test_processes_are_refused_a_shared_gpu(monkeypatch, gpus, device, message):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
    monkeypatch.setattr(distributed, "size", lambda: 2)
    monkeypatch.setattr(torch, "set_num_threads", lambda _: None)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    with pytest.raises(UserError, match=message):
        newsrank.train(planted_log(), "nrms", device=device)


def test_a_hosts_precision_and_random_numbers_change_no_model_and_stay_as_they_were():
    def train():
        return newsrank.train(planted_log(), "naml", max_steps=2, patience=0)

    expected = scores(train())
    random_state = torch.get_rng_state()
    with torch.backends.flags(fp32_precision="tf32"):
        with torch.autocast("cpu"):
            model = train()
            assert np.array_equal(scores(model), expected)
        with ThreadPoolExecutor(3) as pool:
            for actual in pool.map(scores, [model] * 3):
                assert np.array_equal(actual, expected)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    assert torch.backends.cuda.matmul.fp32_precision == "none"  # it still follows the general one
    assert torch.backends.cudnn.allow_tf32
    assert torch.equal(torch.get_rng_state(), random_state)


def test_bf16_training_reads_each_steps_weights_inside_a_hosts_autocast():
    def train():
        settings = {"precision": "bf16", "max_steps": 3, "batch_size": 4, "patience": 0}
        return newsrank.train(planted_log(), "deepfm", device="cpu", **settings)

    with torch.autocast("cpu"):
        inside = train()
    assert np.array_equal(scores(inside), scores(train()))
