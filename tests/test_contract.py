"""The shipped contract, on every registered model, on variants and on the example plug-in."""

from helpers import ROOT, TINY

from newsrank.models.registry import entries, load_plugin
from newsrank.testing import ModelContract

WITH_PLM = {"plm": TINY, "epochs": 1}


def add_contract(title, model, **settings):
    """Defines a test class, where pytest will find it."""
    name = f"Test_{title}"
    globals()[name] = type(name, (ModelContract,), {"model": model, "settings": settings})


load_plugin(str(ROOT / "examples" / "fastformer.py"))
for model in entries():
    add_contract(model, model)
for model in "ebnr", "naml", "npa", "lstur", "nrms", "fim":
    add_contract(f"{model}_plm", model, **WITH_PLM)
add_contract("nrms_plm_cls_mlp", "nrms", **WITH_PLM, pooling="cls", predictor="mlp")
add_contract("nrms_plm_mean_fm", "nrms", **WITH_PLM, pooling="mean", predictor="fm")
add_contract("live_fim", "live", content="fim")
