"""Every model on the real logs, in short runs that fit two cores. It needs Linux.

python benchmarks/models.py mind|ebnerd [MODEL[+frozen|+tuned]...]
"""

import ctypes
import gc
import re
import sys
import tempfile
from pathlib import Path

from measure import DATA, KB_IN_GB, row, yardstick

import newsrank
from newsrank.core.cache import BlobCache
from newsrank.models.registry import entries, entry
from newsrank.ops.hardware import reuse_freed_memory
from newsrank.text.language_model import frozen_state_cache

# By what follows the `+` in a label.
LANGUAGE_MODEL_SETTINGS = {
    "": {},
    "frozen": {"plm": "auto", "tune_layers": 0},
    "tuned": {"plm": "auto"},
}
SAMPLES = {"": 9600, "frozen": 2560, "tuned": 5120}
FIM_SAMPLES = 2560
FIM_HISTORY = 10
FROZEN_LABELS = [f"{name}+frozen" for name in ("nrms", "ebnr", "naml", "npa", "lstur", "fim")]
RESET_PEAK_MEMORY = "5"  # see clear_refs in proc(5)


def settings_of(name, language_model):
    settings_class = entry(name).settings
    if "epochs" not in settings_class.model_fields:
        return {}
    settings = {"precision": "fp32", "patience": 0, **LANGUAGE_MODEL_SETTINGS[language_model]}
    samples = SAMPLES[language_model]
    if name.startswith("fim"):
        settings["history"] = FIM_HISTORY
        samples = FIM_SAMPLES
    batch_size = settings_class.parse(settings).batch_size
    return settings | {"max_steps": samples // batch_size}


def peak_gb():
    """Since the last call."""
    status = Path("/proc/self/status").read_text()
    peak_kb = int(re.search(r"VmHWM:\s*(\d+)", status)[1])
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text(RESET_PEAK_MEMORY)
    return peak_kb / KB_IN_GB


def figures_of(data, label, yardstick_rate):
    name, _, language_model = label.partition("+")
    model = newsrank.train(data, name, **settings_of(name, language_model))
    result = model.evaluate(data)
    metrics = [result[metric] for metric in ("auc", "mrr", "ndcg@5", "ndcg@10")]
    rate = model.report["samples_per_second"]
    training_speed = [rate, rate / yardstick_rate] if rate else ["", ""]
    return [*metrics, *training_speed, result["pairs_per_second"]]


def default_labels(dataset):
    labels = [*entries(), *FROZEN_LABELS]
    if dataset == "ebnerd":
        labels.append("nrms+tuned")
    return labels


def main(dataset, *labels):
    reuse_freed_memory()  # as the commands do
    data = newsrank.load(DATA / dataset)
    yardstick_rate = yardstick("nrms-train")["nrms-train"]
    ratio_heading = f"x the yardstick's NRMS ({yardstick_rate})"
    row("Model", "AUC", "MRR", "nDCG@5", "nDCG@10", "Samples/s", ratio_heading, "Pairs/s", "GB")
    with tempfile.TemporaryDirectory() as scratch:
        # The first frozen row pays for the others' encoding.
        frozen_state_cache.set(BlobCache(Path(scratch, "states")))
        for label in labels or default_labels(dataset):
            figures = figures_of(data, label, yardstick_rate)
            row(label, *figures, peak_gb())


if __name__ == "__main__":
    main(*sys.argv[1:])
