"""The one training loop."""

import time

import numpy as np
import torch
from torch import Tensor

from newsrank.core.progress import progress as progress_bar
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.checkpoint import Checkpoint
from newsrank.models.report import TrainerReport
from newsrank.models.scorer import ArticleStates
from newsrank.models.settings import NeuralSettings
from newsrank.ops import distributed
from newsrank.ops.arithmetic import repeatable_attention, set_seed
from newsrank.ops.hardware import has_fast_bf16
from newsrank.text.language_model import LanguageModel
from newsrank.training.early_stopping import EarlyStopping
from newsrank.training.gradients import share_gradients
from newsrank.training.interruptions import Checkpointer
from newsrank.training.samples import Samples
from newsrank.training.state import TrainingState


def uses_bf16(model: Model[NeuralSettings]) -> bool:
    if model.settings.precision != "auto":
        return model.settings.precision == "bf16"
    # On a CPU only a language model's large products repay the conversions.
    tunes_language_model = any(
        isinstance(module, LanguageModel) and module.tuned for module in model.modules()
    )
    would_gain = model.device.type == "cuda" or tunes_language_model
    return would_gain and has_fast_bf16(model.device)


class Loop:
    """A step depends only on the seed, its number and `state`, so a run can stop at any step."""

    def __init__(
        self,
        model: Model[NeuralSettings],
        data: Dataset,
        samples: Samples,
        held_out: Impressions,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model = model
        self.settings = model.settings
        self.samples = samples
        self.bf16 = uses_bf16(model)
        self.features = ArticleStates(model, data.articles, encode=False)

        self.steps_per_epoch = samples.steps_per_epoch(self.settings.batch_size)
        self.last_step = self.settings.epochs * self.steps_per_epoch
        if self.settings.max_steps is not None:
            self.last_step = min(self.last_step, self.settings.max_steps)

        self.state = TrainingState(model, len(data.articles))
        if checkpoint is not None:
            self.state.resume(checkpoint)
        self.progress = self.state.progress
        self.checkpointer = Checkpointer(checkpoint, self.state, self.settings.checkpoint_seconds)
        self.early_stopping = EarlyStopping(
            self.state, self.features, data, held_out, self.steps_per_epoch
        )

    def run(self, articles: Array, refit_samples: Samples | None) -> TrainerReport:
        """Trains with early stopping, and then for one pass over `refit_samples`.

        `articles` are the rows of all that the samples show or have in a history.
        """
        self._prepare_features(articles)
        with self.checkpointer.deferring_signals():
            if self.progress.refit_from is None:
                self._run_epochs()
                self.state.return_to_best()
                self.progress.refit_from = self.progress.step
            if refit_samples is not None:
                self._refit(refit_samples, self.progress.refit_from)
        self.state.fetch_losses()
        self.model.eval()
        return self._report(epochs=self.progress.refit_from / self.steps_per_epoch)

    def _prepare_features(self, articles: Array) -> None:
        """A short run, or one process of several, works out only the features that it meets."""
        steps_left = self.last_step - self.progress.step
        if steps_left < self.steps_per_epoch or distributed.size() > 1:
            return
        start = time.perf_counter()
        self.features.require(articles)
        self.progress.seconds += time.perf_counter() - start

    def _run_epochs(self) -> None:
        all_samples = min(
            self.last_step * self.settings.batch_size,
            self.settings.epochs * len(self.samples),
        )
        with progress_bar("Training", all_samples - self.progress.samples, "samples") as advance:
            while self.progress.step < self.last_step and not self.early_stopping.has_stalled():
                batch_size = self._step(self.samples, self.progress.step)
                advance(batch_size)
                self.early_stopping.check_if_due(self.last_step)
                self.checkpointer.after_step()

    def _refit(self, samples: Samples, first_step: int) -> None:
        batches_done = self.progress.step - first_step
        for number in range(batches_done, samples.steps_per_epoch(self.settings.batch_size)):
            self._step(samples, number)
            self.checkpointer.after_step()

    def _step(self, samples: Samples, batch_number: int) -> int:
        """One update of the weights. Returns the size of its batch."""
        start = time.perf_counter()
        self.model.train()
        batch = samples.batch(batch_number, self.settings.batch_size)
        self._seed_step()
        torch.clear_autocast_cache()  # inside a caller's autocast, it would keep the old weights
        loss = self._backward(batch)
        if distributed.size() > 1:
            share_gradients(self.state.optimizer)
        self.state.optimizer.step()
        self.state.count_step(loss, len(batch))
        self.progress.seconds += time.perf_counter() - start
        return len(batch)

    def _seed_step(self) -> None:
        entropy = [self.settings.seed, self.progress.step, distributed.rank()]
        (seed,) = np.random.SeedSequence(entropy).generate_state(1)
        set_seed(int(seed), self.model.device)

    def _backward(self, batch: Requests) -> Tensor:
        """Works out this process's part of the batch's loss, and its gradients."""
        step = self.progress.step
        recent_encodings = self.state.recent_encodings
        own = _own_part(batch)
        if not len(own):
            recent_encodings.keep(np.empty(0, np.int64), {}, step)  # the others wait for this
            return torch.zeros((), device=self.model.device)

        plan = recent_encodings.plan(own, batch.candidates.values, step)
        features = self.features.take(plan.to_encode)
        device = self.model.device
        precision = torch.autocast(device.type, torch.bfloat16, enabled=self.bf16)
        with precision, repeatable_attention(device):
            mean_loss, encoded = self.model(features, plan.requests, plan.reused)
        loss = mean_loss * (len(own) / len(batch))
        loss.backward()
        recent_encodings.keep(plan.to_encode, encoded, step)
        return loss

    def _report(self, epochs: float) -> TrainerReport:
        progress = self.progress
        return TrainerReport(
            epochs=int(epochs) if epochs.is_integer() else round(epochs, 3),
            steps=progress.step,
            best_step=progress.best_step if progress.curve else progress.step,
            samples=progress.samples,
            samples_per_second=progress.samples / max(progress.seconds, 1e-9),
            precision="bf16" if self.bf16 else "fp32",
            curve=progress.curve,
        )


def _own_part(batch: Requests) -> Requests:
    """The processes take the requests in turn."""
    if distributed.size() == 1:
        return batch
    return batch.take(np.arange(distributed.rank(), len(batch), distributed.size()))
