"""Checks the model on the held-out end of `train`, and says when it has stopped getting better."""

import math

import numpy as np

from newsrank.core.progress import log
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.evaluation.scoring import auc_of
from newsrank.models.report import CurvePoint
from newsrank.models.scorer import ArticleStates, Scorer
from newsrank.ops.packed import Table
from newsrank.training.state import TrainingState

MIN_STEPS_BETWEEN_CHECKS = 10


class _ScorerFromFeatures(Scorer):
    """Encodes from the features that training has already worked out."""

    def __init__(self, features: ArticleStates) -> None:
        super().__init__(features.model, features.articles)
        self.features = features

    def compute(self, rows: Array) -> Table:
        return self.model.encode(self.features.take(rows))


class EarlyStopping:
    def __init__(
        self,
        state: TrainingState,
        features: ArticleStates,
        data: Dataset,
        held_out: Impressions,
        steps_per_epoch: int,
    ) -> None:
        self.state = state
        self.features = features
        self.data = data
        self.held_out = held_out
        self.steps_per_epoch = steps_per_epoch
        settings = features.model.settings
        self.patience: int = settings.patience
        wanted_interval = math.ceil(steps_per_epoch / settings.checks_per_epoch)
        self.steps_between_checks = max(wanted_interval, MIN_STEPS_BETWEEN_CHECKS)

    def has_stalled(self) -> bool:
        progress = self.state.progress
        checks_since_best = sum(point["step"] > progress.best_step for point in progress.curve)
        return self.patience > 0 and checks_since_best >= self.patience

    def check_if_due(self, last_step: int) -> None:
        if not self.patience or not len(self.held_out):
            return
        step = self.state.progress.step
        if step % self.steps_between_checks == 0 or step == last_step:
            self._check()

    def _check(self) -> None:
        """Adds a point to the curve, and keeps the weights if they are the best so far."""
        self.state.fetch_losses()
        progress = self.state.progress
        auc = self._held_out_auc()
        if all(auc > earlier["auc"] for earlier in progress.curve):
            self.state.keep_as_best()
        epoch = progress.step / self.steps_per_epoch
        loss = float(np.mean(progress.losses))
        progress.curve.append(
            CurvePoint(
                step=progress.step, epoch=epoch, seconds=progress.seconds, loss=loss, auc=auc
            )
        )
        progress.losses.clear()
        log.info("Epoch %.2f: loss %.4f, AUC %.4f on the end of train", epoch, loss, auc)

    def _held_out_auc(self) -> float:
        self.features.model.eval()
        return auc_of(_ScorerFromFeatures(self.features), self.data, self.held_out, "static")
