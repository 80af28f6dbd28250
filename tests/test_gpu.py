"""What needs a GPU. With one, the rest of the suite runs on it too, as `device=auto` picks it."""

import numpy as np
import pytest
import torch
from helpers import TINY, spawn

import newsrank
from newsrank.models.registry import entries
from newsrank.testing import ModelContract, planted_log

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU"),
    pytest.mark.filterwarnings("error:.*deterministic"),
]

VARIANTS = {
    **{name: (name, {}) for name in entries()},
    "nrms-fp32": ("nrms", {"precision": "fp32"}),
    "fim-fp32": ("fim", {"precision": "fp32"}),
    "nrms-tuned": ("nrms", {"plm": TINY, "tune_layers": 1}),
    "nrms-frozen": ("nrms", {"plm": TINY, "tune_layers": 0}),
    "fim-tuned": ("fim", {"plm": TINY, "tune_layers": 1}),
    "npa-tuned": ("npa", {"plm": TINY, "tune_layers": 2}),
    "live-nrms": ("live", {"content": "nrms"}),
    "live-fim": ("live", {"content": "fim"}),
}
ROUNDING = 1e-4  # of float32; TF32 and bf16 are off by more


def train_on_gpu(name, settings):
    known = entries()[name].settings
    quick = {key: value for key, value in ModelContract.quick.items() if known.knows(key, settings)}
    if name in ("live", "similarity") and "content" not in settings:
        quick["plm"] = TINY
    return newsrank.train(planted_log(), name, device="cuda", **quick, **settings)


def scores(model):
    return model.predict(planted_log())["score"].to_numpy()


def explanation(model):
    return model.explain(planted_log(), "A1", history=["A0", "A7"])


@pytest.mark.parametrize("variant", VARIANTS)
def test_a_gpu_repeats_itself_and_scores_as_a_cpu_does(variant, tmp_path, monkeypatch):
    def forget_cached_vectors(folder):
        monkeypatch.setenv("NEWSRANK_CACHE", str(tmp_path / folder))

    forget_cached_vectors("first")
    train_on_gpu(*VARIANTS[variant]).save(tmp_path / "model")
    on_gpu = newsrank.load_model(tmp_path / "model")
    assert on_gpu.model.device.type == "cuda"
    gpu_scores = scores(on_gpu)
    gpu_explanation = explanation(on_gpu)

    forget_cached_vectors("again")
    assert np.array_equal(scores(train_on_gpu(*VARIANTS[variant])), gpu_scores)

    forget_cached_vectors("cpu")
    on_cpu = newsrank.load_model(tmp_path / "model", device="cpu")
    np.testing.assert_allclose(scores(on_cpu), gpu_scores, atol=ROUNDING)
    assert explanation(on_cpu).score == pytest.approx(gpu_explanation.score, abs=ROUNDING)


@pytest.mark.parametrize("device", ["cuda", "cpu"])
def test_training_leaves_the_gpus_random_numbers_alone(device):
    before = torch.cuda.get_rng_state()
    newsrank.train(planted_log(), "nrms", device=device, kernels="plain", max_steps=2)
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_a_hosts_tf32_and_autocast_change_no_score_and_stay_set():
    model = train_on_gpu("fim", {})
    expected = scores(model)
    torch.set_float32_matmul_precision("high")
    try:
        with torch.autocast("cuda"):
            assert np.array_equal(scores(model), expected)
        assert torch.backends.cuda.matmul.allow_tf32
        assert torch.backends.cudnn.allow_tf32
        assert not torch.are_deterministic_algorithms_enabled()
    finally:
        torch.set_float32_matmul_precision("highest")


def test_more_processes_than_gpus_run_only_on_the_cpu(tmp_path):
    planted_log().save(tmp_path / "data")
    processes = torch.cuda.device_count() + 1
    command = ["train", tmp_path / "data", "--model=libfm", f"--processes={processes}"]
    refused = spawn(*command, "-o", tmp_path / "model")
    _, error = refused.communicate()
    assert refused.returncode == 2
    assert error.count("need a GPU each") == 1

    on_cpu = spawn(*command, "--set=device=cpu", "-o", tmp_path / "model")
    _, error = on_cpu.communicate()
    assert on_cpu.returncode == 0, error
