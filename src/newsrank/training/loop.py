"""The one training loop."""

import time
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
import torch

from newsrank.core.errors import Interrupted, UserError
from newsrank.core.progress import log, progress
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.evaluation.metrics import means, per_impression
from newsrank.evaluation.scoring import score_split
from newsrank.models.base import Model
from newsrank.models.scorer import ArticleStates, Scorer
from newsrank.ops import distributed
from newsrank.ops.hardware import has_fast_bf16
from newsrank.ops.packed import Table
from newsrank.text.language_model import LanguageModel
from newsrank.training.checkpoint import Checkpoint, deferred_signals
from newsrank.training.gradients import share_gradients
from newsrank.training.optimizer import Adam
from newsrank.training.reuse import Reuse
from newsrank.training.samples import Samples

STEPS_BETWEEN_SYNCS = 20  # a GPU's loss is fetched this often
MIN_STEPS_BETWEEN_CHECKS = 10


@dataclass
class Progress:
    step: int = 0
    samples: int = 0
    seconds: float = 0
    best_step: int = 0
    losses: list[float] = field(default_factory=list)  # since the last check
    curve: list[dict[str, Any]] = field(default_factory=list)
    refit_from: int | None = None  # the step at which learning from the newest days began


def uses_bf16(model: Model) -> bool:
    """On a CPU only a language model's large products repay the conversions."""
    if model.settings.precision != "auto":
        return model.settings.precision == "bf16"
    gains = model.device.type == "cuda" or any(
        isinstance(x, LanguageModel) and x.tuned for x in model.modules()
    )
    return gains and has_fast_bf16(model.device)


class _HeldOut(Scorer):
    """Encodes from the features that training has already worked out."""

    def __init__(self, features: ArticleStates) -> None:
        super().__init__(features.model, features.articles)
        self.features = features

    def compute(self, rows: Array) -> Table:
        return self.model.encode(self.features.take(rows))


class Loop:
    def __init__(
        self,
        model: Model,
        data: Dataset,
        samples: Samples,
        held_out: Impressions,
        checkpoint: Checkpoint | None,
    ) -> None:
        self.model = model
        self.settings = model.settings
        self.data = data
        self.samples = samples
        self.checkpoint = checkpoint
        self.held_out = held_out
        self.features = ArticleStates(model, data.articles, encode=False)
        self.optimizer = Adam(model)
        self.reuse = Reuse(len(data.articles), self.settings.reuse_steps, model.device)
        self.bf16 = uses_bf16(model)
        self.progress = Progress()
        self.best: dict[str, torch.Tensor] = {}
        self._pending: list[torch.Tensor] = []
        if checkpoint and (
            saved := distributed.collect(
                checkpoint.progress() if distributed.rank() == 0 else None
            )[0]
        ):
            self._resume(checkpoint, saved)
        self._saved_at = (
            time.monotonic() if distributed.size() == 1 else -np.inf
        )  # a team is likelier to lose a member

    def run(self, articles: Array, newest: Samples | None) -> dict[str, Any]:
        """Trains with early stopping, and then for one pass over `newest`. `articles` are those of the samples."""
        settings, state = self.settings, self.progress
        per_epoch = self.samples.steps_per_epoch(settings.batch_size)
        steps = min(
            settings.epochs * per_epoch,
            np.inf if settings.max_steps is None else settings.max_steps,
        )
        between = max(-(-per_epoch // settings.checks_per_epoch), MIN_STEPS_BETWEEN_CHECKS)
        checking = settings.patience > 0 and len(self.held_out) > 0
        if (
            steps - state.step >= per_epoch and distributed.size() == 1
        ):  # a short run works out only the features it meets
            start = time.perf_counter()
            self.features.require(articles)
            state.seconds += time.perf_counter() - start
        total = (
            min(int(steps) * settings.batch_size, settings.epochs * len(self.samples))
            - state.samples
        )
        with (
            deferred_signals(self.checkpoint is not None) as caught,
            progress("Training", total, "samples") as advance,
        ):
            while state.refit_from is None and state.step < steps and not self._has_stalled():
                advance(self._step(self.samples, state.step))
                if checking and (state.step % between == 0 or state.step == steps):
                    self._check(per_epoch)
                self._keep_safe(caught)
            if state.refit_from is None:
                self._load(self.best)
                state.refit_from = state.step
            while newest and state.step - state.refit_from < newest.steps_per_epoch(
                settings.batch_size
            ):
                self._step(newest, state.step - state.refit_from)
                self._keep_safe(caught)
        self._fetch_losses()
        self.model.eval()
        epochs = state.refit_from / per_epoch
        return {
            "epochs": int(epochs) if epochs.is_integer() else round(epochs, 3),
            "steps": state.step,
            "best_step": state.best_step if state.curve else state.step,
            "samples": state.samples,
            "samples_per_second": state.samples / max(state.seconds, 1e-9),
            "precision": "bf16" if self.bf16 else "fp32",
            "curve": state.curve,
        }

    def _step(self, samples: Samples, number: int) -> int:
        start, state, model = time.perf_counter(), self.progress, self.model.train()
        batch = samples.batch(number, self.settings.batch_size)
        own = (
            batch.take(np.arange(distributed.rank(), len(batch), distributed.size()))
            if distributed.size() > 1
            else batch
        )
        torch.manual_seed(
            int(
                np.random.SeedSequence(
                    [self.settings.seed, state.step, distributed.rank()]
                ).generate_state(1)[0]
            )
        )
        loss, fresh, encoded = torch.zeros((), device=model.device), np.empty(0, np.int64), {}
        if len(own):
            fresh, reused, requests = self.reuse.plan(own, batch.candidates.values, state.step)
            features = self.features.take(fresh)
            with torch.autocast(model.device.type, torch.bfloat16, enabled=self.bf16):
                loss, encoded = model(features, requests, reused)
            loss = loss * (len(own) / len(batch))
            loss.backward()
        self.reuse.keep(fresh, encoded, state.step)
        if distributed.size() > 1:
            share_gradients(self.optimizer)
        self.optimizer.step()
        self._pending.append(loss.detach())
        state.step, state.samples = state.step + 1, state.samples + len(batch)
        if state.step % STEPS_BETWEEN_SYNCS == 0:
            self._fetch_losses()
        state.seconds += time.perf_counter() - start
        return len(batch)

    def _fetch_losses(self) -> None:
        if self._pending:
            self.progress.losses += distributed.add_up(torch.stack(self._pending)).tolist()
            self._pending.clear()
        if not np.isfinite(self.progress.losses[-STEPS_BETWEEN_SYNCS:]).all():
            raise UserError(
                f"Training diverged by step {self.progress.step}. Lower the setting learning_rate."
            )

    def _check(self, per_epoch: int) -> None:
        self._fetch_losses()
        self.model.eval()
        state, split = self.progress, self.held_out
        scores = score_split(_HeldOut(self.features), self.data, split, "static")
        auc = means(per_impression(split.clicked, scores))["auc"] or 0.5
        if all(auc > point["auc"] for point in state.curve):
            state.best_step = state.step
            self.best = {
                name: weight.detach().to("cpu", copy=True)
                for name, weight in self.optimizer.weights.items()
            }
        point = {"step": state.step, "epoch": state.step / per_epoch, "seconds": state.seconds}
        state.curve.append(point | {"loss": float(np.mean(state.losses)), "auc": auc})
        state.losses.clear()
        log.info(
            "Epoch %.2f: loss %.4f, AUC %.4f on the end of train",
            point["epoch"],
            state.curve[-1]["loss"],
            auc,
        )

    def _has_stalled(self) -> bool:
        since_best = sum(point["step"] > self.progress.best_step for point in self.progress.curve)
        return 0 < self.settings.patience <= since_best

    @torch.no_grad()
    def _load(self, weights: dict[str, torch.Tensor]) -> None:
        for name, saved in weights.items():
            self.optimizer.weights[name].copy_(saved)

    def _keep_safe(self, caught: list[int]) -> None:
        """Writes a checkpoint when one is due, and stops on a signal."""
        if self.checkpoint is None:
            return
        due = time.monotonic() - self._saved_at > self.settings.checkpoint_seconds
        wishes = distributed.collect((due, caught[:1]))
        signals = [number for _, numbers in wishes for number in numbers]
        if wishes[0][0] or signals:
            self._fetch_losses()
            if distributed.rank() == 0:
                groups: dict[str, Any] = {
                    "weights": self.optimizer.weights,
                    "adam": self.optimizer.state,
                    "best": self.best,
                }
                self.checkpoint.write(
                    asdict(self.progress), groups | {"reuse": self.reuse.tensors()}
                )
            self._saved_at = time.monotonic()
        if signals:
            raise Interrupted(
                f"Stopped at step {self.progress.step}. Run the same command to go on.", signals[0]
            )

    def _resume(self, checkpoint: Checkpoint, saved: dict[str, Any]) -> None:
        def group(name: str) -> dict[str, torch.Tensor]:
            return distributed.collect(checkpoint.tensors(name) if distributed.rank() == 0 else {})[
                0
            ]

        self.progress, self.best = Progress(**saved), group("best")
        self._load(group("weights"))
        for name, tensor in group("adam").items():
            self.optimizer.state[name].copy_(tensor)
        self.reuse.restore(group("reuse"))
        log.info("Resuming from step %d of %s", self.progress.step, checkpoint.path)
