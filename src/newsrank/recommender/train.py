"""Training, as the library and the command offer it."""

from pathlib import Path
from typing import Any

import numpy as np

from newsrank.core.output import StrPath
from newsrank.data.dataset import Dataset
from newsrank.data.load import as_dataset
from newsrank.data.markets import only_market
from newsrank.evaluation.results import ChanceCheck
from newsrank.models import DEFAULT_MODEL
from newsrank.models.prepared import last_share
from newsrank.ranking.negatives import with_negatives
from newsrank.recommender.evaluate import check_against_chance
from newsrank.recommender.recommender import Recommender
from newsrank.training.fit import fit
from newsrank.training.samples import HELD_OUT_SHARE
from newsrank.training.trainers import MAX_HELD_OUT

AUC_SPREAD = 0.3  # the standard deviation of one impression's AUC, at chance


def train(
    data: Dataset | StrPath,
    model: str = DEFAULT_MODEL,
    *,
    market: str | None = None,
    checkpoint: StrPath | None = None,
    **settings: Any,
) -> Recommender:
    """Trains a model on a dataset's `train` split.

    Args:
        data: A dataset, or its path.
        model: A model's name; `newsrank models` lists them.
        market: Learn from this market alone.
        checkpoint: A file to save progress to. The same call goes on from it, and it is yours to
            delete afterwards.
        **settings: The model's settings; `newsrank models NAME` lists them.

    Returns:
        The trained model. Its `report` says how training went.

    Raises:
        UserError: The model, a setting or the market is unknown; `train` has no clicks; the
            checkpoint is another run's; or training diverged.

    Example:
        >>> model = newsrank.train("mind", "nrms", plm="auto", seed=1)
        >>> model.save("nrms")
    """
    data = as_dataset(data)
    if market:
        data = only_market(data, market)
    checkpoint_path = None if checkpoint is None else Path(checkpoint)
    trained = fit(data, model, settings, checkpoint_path)
    curve = trained.report.get("curve")
    if curve:
        best_auc = max(point["auc"] for point in curve)
        trained.report.update(_check_on_end_of_train(data, best_auc))
    return Recommender(trained)


def _check_on_end_of_train(data: Dataset, auc: float) -> ChanceCheck:
    split = data.splits["train"]
    end_of_train = np.flatnonzero(last_share(split, HELD_OUT_SHARE))
    held_out = with_negatives(data, split.take(end_of_train[:MAX_HELD_OUT]))
    error = AUC_SPREAD / len(held_out) ** 0.5
    return check_against_chance(data, held_out, auc, error, "the end of train")
