"""Training, as the library and the command offer it."""

from pathlib import Path
from typing import Any

import numpy as np

from newsrank.core.output import StrPath
from newsrank.data.dataset import Dataset
from newsrank.data.load import as_dataset
from newsrank.data.markets import only_market
from newsrank.models.prepared import last_share
from newsrank.ranking.negatives import with_negatives
from newsrank.recommender.evaluate import chance
from newsrank.recommender.recommender import Recommender
from newsrank.training.fit import fit
from newsrank.training.samples import HELD_OUT_SHARE
from newsrank.training.trainers import MAX_HELD_OUT

AUC_SPREAD = 0.3  # of one impression's AUC, at chance


def train(
    data: Dataset | StrPath,
    model: str = "live",
    *,
    market: str | None = None,
    checkpoint: StrPath | None = None,
    **settings: Any,
) -> Recommender:
    """Trains a model on a dataset's train split, or on one `market` of it. `newsrank models NAME` lists the settings.

    With `checkpoint`, progress is saved to that file, and the same call goes on from it. The caller deletes it.
    """
    data = as_dataset(data)
    data = only_market(data, market) if market else data
    trained = fit(data, model, settings, None if checkpoint is None else Path(checkpoint))
    if aucs := [point["auc"] for point in trained.report.get("curve", ())]:
        split = data.splits["train"]
        held_out = split.take(np.flatnonzero(last_share(split, HELD_OUT_SHARE))[:MAX_HELD_OUT])
        error = AUC_SPREAD / len(held_out) ** 0.5
        trained.report |= chance(
            data, with_negatives(data, held_out), max(aucs), error, "the end of train"
        )
    return Recommender(trained)
