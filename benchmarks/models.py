"""Every model on the real logs.

python benchmarks/models.py mind|ebnerd [MODEL[+plm|+tuned]...]
"""

import sys
import tempfile

from measure import DATA, command, row, sets, yardstick

from newsrank.models.registry import entries

EPOCHS = {"mind": 4, "ebnerd": 1}  # at most, so that the table fits two cores
WITH_PLM = ["ebnr+plm", "naml+plm", "npa+plm", "lstur+plm", "fim+plm", "nrms+tuned"]


def main(dataset, *names):
    usual = yardstick("nrms-train")["nrms-train"]
    row("Model", "AUC", "MRR", "nDCG@5", "nDCG@10", "Samples/s", f"x the yardstick's NRMS ({usual})", "Pairs/s", "GB")
    for label in names or [*entries(), *WITH_PLM]:
        name, _, plm = label.partition("+")
        known, settings = entries()[name].settings.model_fields, {}
        if "epochs" in known:
            settings = {"epochs": 1 if plm or name.startswith("fim") else EPOCHS[dataset], "precision": "fp32"}
        settings |= {"plm": "auto"} | ({"tune_layers": 0} if plm == "plm" else {}) if plm else {}
        settings |= {"max_steps": 100} if name.startswith("fim") else {}
        with tempfile.TemporaryDirectory() as folder:
            trained = command("train", DATA / dataset, "--model", name, *sets(**settings), "-o", f"{folder}/model")
            scored = command("evaluate", f"{folder}/model", DATA / dataset)
        rate, metrics = trained["samples_per_second"], (scored[key] for key in ("auc", "mrr", "ndcg@5", "ndcg@10"))
        row(
            label,
            *metrics,
            rate or "",
            rate / usual or "",
            scored["pairs_per_second"],
            max(trained["gb"], scored["gb"]),
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
