"""Chooses how a model learns: by its own trainer, by the training loop, or not at all."""

import pkgutil
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.base import Model
from newsrank.models.entries import Entry
from newsrank.models.prepared import last_share
from newsrank.models.settings import NeuralSettings
from newsrank.ranking.negatives import with_negatives
from newsrank.training.checkpoint import Checkpoint
from newsrank.training.job import TrainingJob
from newsrank.training.loop import Loop
from newsrank.training.samples import HELD_OUT_SHARE, Samples

MAX_HELD_OUT = (
    10_000  # impressions scored at each check; one standard error of AUC is then about 0.003
)


def run_trainer(entry: Entry, job: TrainingJob) -> dict[str, Any]:
    trainer = entry.trainer
    if isinstance(trainer, str):
        trainer = pkgutil.resolve_name(trainer)
    if callable(trainer):
        return trainer(job)
    settings = job.model.settings
    if isinstance(settings, NeuralSettings):
        assert job.prepared.train is not None
        split = with_negatives(job.data, job.impressions, settings.seed)
        return _descend(job.model, job.data, split, job.prepared.train.rows, job.checkpoint)
    return {"epochs": 0, "samples": 0, "samples_per_second": 0.0}


def _descend(
    model: Model, data: Dataset, split: Impressions, articles: Array, checkpoint: Checkpoint | None
) -> dict[str, Any]:
    settings, train = model.settings, data.splits["train"]
    late = np.ones(len(split), bool)
    late[: len(train)] = last_share(train, HELD_OUT_SHARE if settings.patience else 0)
    samples, newest = (
        Samples(data, split, np.flatnonzero(rows), settings)
        for rows in (~late, late & settings.refit)
    )
    if not len(samples):
        raise UserError(
            "No training impression has both a click and an unclicked article. Give a longer log."
        )
    held_out = np.random.default_rng(0).permutation(np.flatnonzero(late[: len(train)]))[
        :MAX_HELD_OUT
    ]
    return Loop(model, data, samples, split.take(np.sort(held_out)), checkpoint).run(
        articles, newest
    )
