"""Trains any registered model on a dataset."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from newsrank.core.errors import UserError
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.markets import concat_impressions
from newsrank.evaluation.scoring import impression_hashes
from newsrank.models.base import apply_kernel_setting
from newsrank.models.checkpoint import Checkpoint
from newsrank.models.job import TrainingJob
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.registry import entry
from newsrank.models.report import TrainingReport
from newsrank.models.settings import Settings
from newsrank.models.storage import Trained
from newsrank.ops import distributed
from newsrank.ops.arithmetic import repeatable_fp32, seeded
from newsrank.ops.hardware import pick_device
from newsrank.training.trainers import run_trainer

_MAY_CHANGE_ON_RESUMING = {"memory_gb", "checkpoint_seconds", "device", "kernels"}
_NEEDS_CLICKS = "Give a dataset with labelled impressions in train."


def training_split(data: Dataset, refit: bool) -> Impressions:
    """`train` or, for a refit, every labelled split, with `train` first."""
    if "train" not in data.splits:
        names = ", ".join(data.splits)
        raise UserError(
            f"The dataset's train split is missing (there is only: {names}). {_NEEDS_CLICKS}"
        )
    train = data.splits["train"]
    if train.labels is None or not train.labels.any():
        raise UserError(f"The dataset's train split has no clicks. {_NEEDS_CLICKS}")
    labelled = [split for split in data.splits.values() if split.labels is not None]
    if refit and len(labelled) > 1:
        return concat_impressions("labelled", labelled)
    return train


def fit(
    data: Dataset, name: str, given: dict[str, Any], checkpoint_path: Path | None = None
) -> Trained:
    """Builds the model registered under `name` with the `given` settings, and trains it."""
    start = time.perf_counter()
    model_entry = entry(name)
    settings = model_entry.settings.parse(given)
    device = pick_device(settings.device)
    impressions = training_split(data, settings.refit)
    checkpoint = None
    if checkpoint_path is not None:
        checkpoint = _open_checkpoint(checkpoint_path, name, settings, data)

    prepared = Prepared(TrainingData(data, impressions, settings.history))
    with seeded(settings.seed, device), repeatable_fp32(device):
        model = model_entry.build(settings, prepared).to(device).eval()
        apply_kernel_setting(model)
        job = TrainingJob(model, prepared, data, impressions, checkpoint)
        trainer_report = run_trainer(model_entry, job)
    prepared.finish()

    report: TrainingReport = {
        "model": name,
        "fields": model.fields,
        "data": data.fingerprint,
        "device": device.type,
        "processes": distributed.size(),
        "seconds": time.perf_counter() - start,
        **trainer_report,
    }
    learnt_from = np.unique(impression_hashes(data, impressions))
    return Trained(name, model, prepared, report, learnt_from)


def _open_checkpoint(path: Path, name: str, settings: Settings, data: Dataset) -> Checkpoint:
    fixed_settings = settings.model_dump(exclude=_MAY_CHANGE_ON_RESUMING)
    checkpoint = Checkpoint(path, run={"model": name, **fixed_settings, "data": data.fingerprint})
    checkpoint.progress()  # refuses another run's file before any time is spent
    return checkpoint
