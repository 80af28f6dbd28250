"""Every model on the real logs, in short runs that fit two cores. It needs Linux.

python benchmarks/models.py mind|ebnerd [MODEL[+frozen|+tuned]...]
"""

import ctypes
import gc
import re
import sys
import tempfile
from pathlib import Path

from measure import DATA, row, yardstick

import newsrank
from newsrank.core.cache import BlobCache
from newsrank.models.registry import entries
from newsrank.text.language_model import shared_states

SAMPLES = {"": 9600, "fim": 2560, "frozen": 2560, "tuned": 5120}
WITH_PLM = [f"{name}+frozen" for name in ("nrms", "ebnr", "naml", "npa", "lstur", "fim")]


def settings_of(name, plm):
    if "epochs" not in entries()[name].settings.model_fields:
        return {}
    settings = {"precision": "fp32", "patience": 0} | {
        "": {},
        "frozen": {"plm": "auto", "tune_layers": 0},
        "tuned": {"plm": "auto"},
    }[plm]
    settings |= {"history": 10} if name.startswith("fim") else {}
    samples = SAMPLES["fim" if name.startswith("fim") else plm]
    return settings | {"max_steps": samples // entries()[name].settings.parse(settings).batch_size}


def peak_gb():
    """Since the last call."""
    peak = int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**20
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    return peak


def measure(data, name, settings, usual):
    model = newsrank.train(data, name, **settings)
    result, rate = model.evaluate(data), model.report["samples_per_second"]
    return (
        *(result[key] for key in ("auc", "mrr", "ndcg@5", "ndcg@10")),
        rate or "",
        rate / usual or "",
        result["pairs_per_second"],
    )


def main(dataset, *labels):
    data, usual = newsrank.load(DATA / dataset), yardstick("nrms-train")["nrms-train"]
    row(
        "Model",
        "AUC",
        "MRR",
        "nDCG@5",
        "nDCG@10",
        "Samples/s",
        f"x the yardstick's NRMS ({usual})",
        "Pairs/s",
        "GB",
    )
    with tempfile.TemporaryDirectory() as scratch:
        shared_states.set(
            BlobCache(Path(scratch, "states"))
        )  # the first frozen row pays for the others' encoding
        for label in labels or [*entries(), *WITH_PLM, *["nrms+tuned"] * (dataset == "ebnerd")]:
            name, _, plm = label.partition("+")
            row(label, *measure(data, name, settings_of(name, plm), usual), peak_gb())


if __name__ == "__main__":
    main(*sys.argv[1:])
