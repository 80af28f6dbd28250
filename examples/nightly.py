"""Retrains from a server's store, and swaps the new model in unless it is worse. Run it once a day.

Both models are scored on the last day, which neither was trained on. NEWSRANK_ADMIN_KEY must be set.
"""

import argparse
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

import httpx

import newsrank

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--store", default=os.environ.get("NEWSRANK_STORE", "newsrank.db"))
parser.add_argument("--url", default="http://127.0.0.1:8000")
parser.add_argument(
    "--folder", type=Path, default=Path("models"), help="where every worker can read"
)
parser.add_argument("--model", default="live")
parser.add_argument("--language")
options = parser.parse_args()

server = httpx.Client(
    base_url=options.url,
    headers={"authorization": f"Bearer {os.environ['NEWSRANK_ADMIN_KEY']}"},
    timeout=3600,
)
known = server.get("/v1/models").raise_for_status().json()
path = next(
    (model["path"] for model in known["models"] if model["version"] == known["serving"].get("")),
    None,
)
if path is None:
    sys.exit(
        "The default market is served by a baseline or by the site's own box. Use a flight to replace that."
    )

data = newsrank.load_store(options.store, language=options.language, test_days=1)
new = newsrank.train(data, options.model)
before, after = (model.evaluate(data, "test") for model in (newsrank.load_model(path), new))
if before["trained_on"]:
    sys.exit(
        "The served model was trained on part of the last day, so the two can't be compared yet. Nothing changed."
    )

if after["sampled"]:  # only clicks were reported
    measure, old_value, new_value = "hit@10", before["pool"]["hit@10"], after["pool"]["hit@10"]
    error = (old_value * (1 - old_value) / before["pool"]["reads"]) ** 0.5
else:
    measure, old_value, new_value, error = "AUC", before["auc"], after["auc"], before["auc_error"]
print(f"{measure} on the last day: served {old_value:.4f} ± {error:.4f}, new {new_value:.4f}")
if new_value < old_value - error:
    print("The new model is worse, so the served one stays.")
else:
    new.save(
        folder := options.folder.resolve() / f"{options.model}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    )
    server.post("/v1/models", json={"path": str(folder)}).raise_for_status()
    print(f"Now serving {folder}")
