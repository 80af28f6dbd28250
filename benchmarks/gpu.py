"""The four speed ratios on a GPU, with the yardstick on the same one.

python benchmarks/gpu.py
"""

import os
import runpy
import tempfile
from functools import partial
from statistics import median
from unittest import mock

import torch
from measure import DATA, SHARED, row, seconds
from transformers import AutoModel

import newsrank
from newsrank.ops.hardware import reuse_freed_memory

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
JOBS = {
    "fim-train": ("fim", {}),
    "nrms-train": ("nrms", {}),
    "plm-train": ("nrms", {"plm": MINILM}),
}
SEEDS = 3
YARDSTICK_STEPS = 10


def yardstick_on_gpu():
    """In full fp32, by job."""

    def fastest(step):
        def whole_step():
            step()
            torch.cuda.synchronize()

        return seconds(whole_step, YARDSTICK_STEPS)

    jobs = runpy.run_path(str(SHARED / "tools" / "yardstick.py"))["JOBS"]
    jobs["fim-train"].__globals__["fastest"] = fastest  # its own doesn't wait for a GPU
    without_hub_kernels = partial(AutoModel.from_pretrained, use_kernels=False)
    with (
        mock.patch.object(AutoModel, "from_pretrained", without_hub_kernels),
        torch.device("cuda"),
        torch.backends.cudnn.flags(enabled=True, allow_tf32=False),
    ):
        return {name: job() for name, job in jobs.items()}


def train_and_evaluate(data, name, **settings):
    with tempfile.TemporaryDirectory() as empty_cache:
        os.environ["NEWSRANK_CACHE"] = empty_cache
        model = newsrank.train(data, name, device="cuda", **settings)
        return model.report["samples_per_second"], model.evaluate(data)


def main():
    reuse_freed_memory()  # as the commands do
    usual = yardstick_on_gpu()
    data = newsrank.load(DATA / "mind")
    row("Job", "Precision", "Yardstick", "newsrank", "Ratio", "Each seed", "AUC by seed", "GB")

    def report(job, precision, rates, evaluations):
        rate = median(rates)
        each = ", ".join(f"{each:.0f}" for each in rates)
        aucs = ", ".join(f"{evaluation['auc']:.3f}" for evaluation in evaluations)
        peak_gb = torch.cuda.max_memory_allocated() / 2**30
        row(job, precision, usual[job], rate, rate / usual[job], each, aucs, peak_gb)

    for job, (name, settings) in JOBS.items():
        for precision in "fp32", "bf16":
            torch.cuda.reset_peak_memory_stats()
            runs = [
                train_and_evaluate(data, name, seed=seed, precision=precision, **settings)
                for seed in range(SEEDS)
            ]
            rates, evaluations = zip(*runs, strict=True)
            report(job, precision, rates, evaluations)
            if name == "fim" and precision == "fp32":
                pair_rates = [evaluation["pairs_per_second"] for evaluation in evaluations]
                report("fim-score", precision, pair_rates, evaluations)


if __name__ == "__main__":
    main()
