"""Trains any registered model on a dataset."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

from newsrank.core.errors import UserError
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.markets import concat_impressions
from newsrank.evaluation.scoring import impression_hashes
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.registry import entry
from newsrank.models.storage import Trained
from newsrank.ops import distributed
from newsrank.ops.hardware import pick_device
from newsrank.training.checkpoint import Checkpoint
from newsrank.training.job import TrainingJob
from newsrank.training.trainers import run_trainer

_NOT_OF_THE_RUN = {"memory_gb", "checkpoint_seconds", "device", "kernels"}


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
    prepared = Prepared(TrainingData(data, split, settings.history))
    with torch.random.fork_rng([]):
        torch.manual_seed(settings.seed)
        model = chosen.build(settings, prepared).to(device).eval()
        report = run_trainer(chosen, TrainingJob(model, prepared, data, split, checkpoint))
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
