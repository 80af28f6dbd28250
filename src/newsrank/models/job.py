"""What a trainer is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.base import Model
from newsrank.models.checkpoint import Checkpoint
from newsrank.models.prepared import Prepared
from newsrank.models.report import TrainerReport

ModelT = TypeVar("ModelT", bound=Model)


@dataclass(frozen=True)
class TrainingJob(Generic[ModelT]):
    """All that a trainer needs. It fits `model` in place, and returns a `TrainerReport` or None.

    What it learns must go into the model's parameters or buffers, or into `prepared.values`, from
    where the constructor reads it back. PyTorch is seeded. With `--processes`, each process calls
    the trainer, and the first one's model is saved.

    Attributes:
        model: Newly built, on its device and in evaluation mode.
        prepared: What the model was built with. Its values are saved with the model.
        data: The dataset, for its articles and events. It holds the evaluated splits too.
        impressions: All that may be learnt from: `train` or, with `refit`, every labelled split.
            For a log of clicks only, their candidates are the clicks alone.
        checkpoint: Where a long run may keep its progress, if the caller gave a place.

    Example:
        >>> def train_and_shrink(job):
        ...     report = run_training_loop(job)
        ...     with torch.no_grad():
        ...         job.model.output.weight *= 0.9
        ...     return report
    """

    model: ModelT
    prepared: Prepared
    data: Dataset
    impressions: Impressions
    checkpoint: Checkpoint | None


Trainer = Callable[[TrainingJob[ModelT]], TrainerReport | None]
