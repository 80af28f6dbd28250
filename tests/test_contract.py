"""The shipped contract suite, on every registered model, on language-model variants and on the example plug-in."""

from helpers import ROOT, TINY

from newsrank.models.registry import entries, load_plugin
from newsrank.testing import ModelContract

load_plugin(str(ROOT / "examples" / "fastformer.py"))
CASES = [(name, {}) for name in entries()]
CASES += [
    (name, {"plm": TINY, "epochs": 1}) for name in ("ebnr", "naml", "npa", "lstur", "nrms", "fim")
]
CASES += [
    ("nrms", {"plm": TINY, "epochs": 1, "pooling": a, "predictor": b})
    for a, b in (("cls", "mlp"), ("mean", "fm"))
]
CASES += [("live", {"content": "fim"})]

for name, settings in CASES:
    title = "Test_" + "_".join(
        [name, *(str(value) for value in settings.values() if value != 1)]
    ).replace(TINY, "plm")
    globals()[title] = type(title, (ModelContract,), {"model": name, "settings": settings})
