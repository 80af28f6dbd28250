"""Trains any registered model on a dataset."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.markets import concat_impressions
from newsrank.evaluation.scoring import impression_hashes
from newsrank.models.base import Model
from newsrank.models.live.model import FROZEN, RANKER_SHARE, Live
from newsrank.models.prepared import Prepared, TrainingData, last_share
from newsrank.models.registry import entry
from newsrank.models.settings import NeuralSettings, Settings
from newsrank.models.storage import Trained
from newsrank.ops import distributed
from newsrank.ops.hardware import pick_device, reuse_freed_memory
from newsrank.ranking.negatives import with_negatives
from newsrank.training.checkpoint import Checkpoint
from newsrank.training.live.rankers import fit_rankers
from newsrank.training.loop import Loop
from newsrank.training.samples import HELD_OUT_SHARE, Samples

MAX_HELD_OUT = (
    10_000  # impressions scored at each check; one standard error of AUC is then about 0.003
)
_NOT_OF_THE_RUN = {"memory_gb", "checkpoint_seconds", "device"}


def training_split(data: Dataset, refit: bool) -> Impressions:
    """`train` or, for a refit, every labelled split, with `train` first."""
    train = data.splits.get("train")
    if train is None or train.labels is None or not train.labels.any():
        found = (
            "has no clicks"
            if train is not None
            else f"is missing (there is only: {', '.join(data.splits)})"
        )
        raise UserError(
            f"The dataset's train split {found}. Give a dataset with labelled impressions in train."
        )
    labelled = [split for split in data.splits.values() if split.labels is not None]
    return concat_impressions("labelled", labelled) if refit and len(labelled) > 1 else train


def fit(
    data: Dataset, name: str, given: dict[str, Any], checkpoint_path: Path | None = None
) -> Trained:
    start, chosen = time.perf_counter(), entry(name)
    settings = chosen.settings.parse(given)
    device, split = pick_device(settings.device), training_split(data, settings.refit)
    checkpoint = None
    if checkpoint_path is not None:
        run = {"model": name, **settings.model_dump(exclude=_NOT_OF_THE_RUN)}
        checkpoint = Checkpoint(checkpoint_path, run | {"data": data.fingerprint})
        checkpoint.progress()
    reuse_freed_memory()
    prepared = Prepared(TrainingData(data, split, settings.history))
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        model = chosen.build(settings, prepared).to(device).eval()
        report = _learn(model, prepared, data, split, checkpoint)
    prepared.finish()
    details: dict[str, Any] = {
        "model": name,
        "fields": model.fields,
        "data": data.fingerprint,
        "device": device.type,
    }
    details |= {"processes": distributed.size(), "seconds": time.perf_counter() - start}
    return Trained(
        name, model, prepared, details | report, np.unique(impression_hashes(data, split))
    )


def _learn(
    model: Model,
    prepared: Prepared,
    data: Dataset,
    split: Impressions,
    checkpoint: Checkpoint | None,
) -> dict[str, Any]:
    settings: Settings = model.settings
    if isinstance(model, Live):
        assert model.of_content.train is not None
        early = model.of_content.train.impressions
        content = _learn(
            model.content,
            model.of_content,
            replace(data, splits=data.splits | {"train": early}),
            early,
            checkpoint,
        )
        model.of_content.finish()
        if model.settings.content == FROZEN:
            return fit_rankers(model, prepared, data, split)
        unseen = split.take(np.flatnonzero(last_share(split, RANKER_SHARE)))
        return fit_rankers(model, prepared, data, unseen) | {"content": content}
    if isinstance(settings, NeuralSettings):
        assert prepared.train is not None
        return _descend(
            model, data, with_negatives(data, split, settings.seed), prepared.train.rows, checkpoint
        )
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
