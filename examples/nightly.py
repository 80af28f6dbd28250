"""Retrains from a server's store, and swaps the new model in unless it is worse. Run it once a day.

Both models are scored on the last day, which neither was trained on.
NEWSRANK_ADMIN_KEY must be set.
"""

import argparse
import math
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import httpx

import newsrank

LOADING_SECONDS = 3600  # the server answers once the new model is ready


class Score(NamedTuple):
    measure: str
    value: float
    standard_error: float


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", default=os.environ.get("NEWSRANK_STORE", "newsrank.db"))
    parser.add_argument("--url", default="http://127.0.0.1:8000")
    parser.add_argument(
        "--folder", type=Path, default=Path("models"), help="where the server can read"
    )
    parser.add_argument("--model", default="live")
    parser.add_argument("--language")
    return parser.parse_args()


def score_of(evaluation):
    only_clicks_were_reported = evaluation["sampled"]
    if not only_clicks_were_reported:
        return Score("AUC", evaluation["auc"], evaluation["auc_error"])
    hit_rate = evaluation["pool"]["hit@10"]
    variance = hit_rate * (1 - hit_rate) / evaluation["pool"]["reads"]
    return Score("hit@10", hit_rate, math.sqrt(variance))


def main():
    options = parse_options()
    headers = {"authorization": f"Bearer {os.environ['NEWSRANK_ADMIN_KEY']}"}
    server = httpx.Client(base_url=options.url, headers=headers, timeout=LOADING_SECONDS)
    try:
        served_model = newsrank.load_served_model(options.store)
    except newsrank.UserError as error:
        sys.exit(str(error))

    data = newsrank.load_store(options.store, language=options.language, test_days=1)
    served_evaluation = served_model.evaluate(data, "test")
    if served_evaluation["trained_on"]:
        sys.exit(
            "The served model was trained on part of the last day, "
            "so the two can't be compared yet. Nothing changed."
        )
    new_model = newsrank.train(data, options.model)

    served = score_of(served_evaluation)
    new = score_of(new_model.evaluate(data, "test"))
    print(
        f"{served.measure} on the last day: "
        f"served {served.value:.4f} ± {served.standard_error:.4f}, new {new.value:.4f}"
    )
    if new.value < served.value - served.standard_error:
        print("The new model is worse, so the served one stays.")
        return

    folder = options.folder.resolve() / f"{options.model}-{datetime.now(UTC):%Y%m%d-%H%M%S}"
    new_model.save(folder)
    server.post("/v1/models", json={"path": str(folder)}).raise_for_status()
    print(f"Now serving {folder}")


if __name__ == "__main__":
    main()
