"""Chooses how a model learns: by its own trainer, by the training loop, or not at all."""

import pkgutil
import time

import numpy as np

from newsrank.core.errors import UserError
from newsrank.models.entries import Entry
from newsrank.models.job import Trainer, TrainingJob
from newsrank.models.prepared import last_share
from newsrank.models.report import TrainerReport
from newsrank.models.settings import NeuralSettings
from newsrank.ranking.negatives import with_negatives
from newsrank.training.loop import Loop
from newsrank.training.samples import HELD_OUT_SHARE, NOTHING_TO_LEARN, Samples

# Impressions scored at each check. One standard error of AUC is then about 0.003.
MAX_HELD_OUT = 10_000


def run_trainer(entry: Entry, job: TrainingJob) -> TrainerReport:
    """Fits the job's model. The report always has `epochs`, `samples` and `samples_per_second`."""
    trainer = _trainer_of(entry)
    start = time.perf_counter()
    report = TrainerReport()
    if trainer is not None:
        report.update(trainer(job) or {})
    seconds = max(time.perf_counter() - start, 1e-9)
    job.model.eval()
    report.setdefault("epochs", 0)
    report.setdefault("samples", 0)
    report.setdefault("samples_per_second", report["samples"] / seconds)
    return report


def _trainer_of(entry: Entry) -> Trainer | None:
    if isinstance(entry.trainer, str):
        return pkgutil.resolve_name(entry.trainer)
    if entry.trainer is None and issubclass(entry.settings, NeuralSettings):
        return run_training_loop
    return entry.trainer


def run_training_loop(job: TrainingJob) -> TrainerReport:
    """The usual trainer: Adam on `Model.forward`, with early stopping and checkpoints.

    Args:
        job: Its model needs `NeuralSettings`.

    Returns:
        A report with every key of `TrainerReport`.

    Raises:
        UserError: The model has other settings, no impression has both a click and an unclicked
            article, or training diverged.

    Example:
        >>> def start_from_zero(job):
        ...     nn.init.zeros_(job.model.output.weight)
        ...     return run_training_loop(job)
    """
    settings = job.model.settings
    if not isinstance(settings, NeuralSettings):
        raise UserError(
            f"The training loop can't run with {type(settings).__name__}. "
            "Derive that class from NeuralSettings."
        )
    assert job.prepared.train is not None
    impressions = with_negatives(job.data, job.impressions, settings.seed)

    # The impressions are those of `train`, followed in a refit by the later splits'.
    train = job.data.splits["train"]
    is_held_out = last_share(train, HELD_OUT_SHARE if settings.patience else 0)
    is_late = np.ones(len(impressions), bool)
    is_late[: len(train)] = is_held_out

    samples = Samples(job.data, impressions, np.flatnonzero(~is_late), settings)
    if not len(samples):
        raise UserError(NOTHING_TO_LEARN)
    refit_samples = None
    if settings.refit:
        refit_samples = Samples(job.data, impressions, np.flatnonzero(is_late), settings)
    shuffled_rows = np.random.default_rng(0).permutation(np.flatnonzero(is_held_out))
    held_out = impressions.take(np.sort(shuffled_rows[:MAX_HELD_OUT]))

    loop = Loop(job.model, job.data, samples, held_out, job.checkpoint)
    return loop.run(job.prepared.train.rows, refit_samples)
