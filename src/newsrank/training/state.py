"""All that changes in the training loop, which is what a checkpoint holds."""

from dataclasses import asdict, dataclass, field

import numpy as np
import torch
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.models.base import Model
from newsrank.models.checkpoint import Checkpoint
from newsrank.models.report import CurvePoint
from newsrank.ops import distributed
from newsrank.training.optimizer import Adam
from newsrank.training.reuse import RecentEncodings

STEPS_BETWEEN_FETCHES = 20  # fetching a loss makes the host wait for a GPU


@dataclass
class Progress:
    """The fields' names are the keys in a checkpoint."""

    step: int = 0
    samples: int = 0
    seconds: float = 0
    best_step: int = 0
    losses: list[float] = field(default_factory=list)  # since the last check
    curve: list[CurvePoint] = field(default_factory=list)
    refit_from: int | None = None  # the step at which the epochs ended, once they have


class TrainingState:
    def __init__(self, model: Model, articles: int) -> None:
        self.progress = Progress()
        self.optimizer = Adam(model)
        self.recent_encodings = RecentEncodings(articles, model.settings.reuse_steps, model.device)
        self._best_weights: dict[str, Tensor] = {}
        self._unfetched_losses: list[Tensor] = []

    def count_step(self, loss: Tensor, samples: int) -> None:
        """`loss` is this process's part of the step's loss."""
        self._unfetched_losses.append(loss.detach())
        self.progress.step += 1
        self.progress.samples += samples
        if self.progress.step % STEPS_BETWEEN_FETCHES == 0:
            self.fetch_losses()

    def fetch_losses(self) -> None:
        """Brings `progress.losses` up to date. All processes must call it together."""
        if self._unfetched_losses:
            losses = distributed.add_up(torch.stack(self._unfetched_losses))
            self.progress.losses += losses.tolist()
            self._unfetched_losses.clear()
        newest_losses = self.progress.losses[-STEPS_BETWEEN_FETCHES:]
        if not np.isfinite(newest_losses).all():
            raise UserError(
                f"Training diverged by step {self.progress.step}. Lower the setting learning_rate."
            )

    def keep_as_best(self) -> None:
        self.progress.best_step = self.progress.step
        self._best_weights = {
            name: weight.detach().to("cpu", copy=True)
            for name, weight in self.optimizer.weights.items()
        }

    def return_to_best(self) -> None:
        """Does nothing if no weights were kept."""
        self._set_weights(self._best_weights)

    def save(self, checkpoint: Checkpoint) -> None:
        """All processes must call it together. The first writes the file."""
        self.fetch_losses()
        if distributed.rank() != 0:
            return
        groups = {
            "weights": self.optimizer.weights,
            "adam": self.optimizer.state,
            "best": self._best_weights,
            "reuse": self.recent_encodings.tensors(),
        }
        checkpoint.write(asdict(self.progress), groups)

    def resume(self, checkpoint: Checkpoint) -> None:
        """Goes on from the first process's file, if there is one. Other machines may lack it."""
        is_first = distributed.rank() == 0

        def read_group(name: str) -> dict[str, Tensor]:
            tensors = checkpoint.tensors(name) if is_first else {}
            return distributed.collect(tensors)[0]

        own_progress = checkpoint.progress() if is_first else None
        saved_progress = distributed.collect(own_progress)[0]
        if saved_progress is None:
            return
        self.progress = Progress(**saved_progress)
        self._best_weights = read_group("best")
        self._set_weights(read_group("weights"))
        for name, tensor in read_group("adam").items():
            self.optimizer.state[name].copy_(tensor)
        self.recent_encodings.restore(read_group("reuse"))
        log.info("Resuming from step %d of %s", self.progress.step, checkpoint.path)

    @torch.no_grad()
    def _set_weights(self, weights: dict[str, Tensor]) -> None:
        for name, saved in weights.items():
            self.optimizer.weights[name].copy_(saved)
