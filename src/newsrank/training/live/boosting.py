"""Fits one of `live`'s rankers with LightGBM, under the softmax loss over each list."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, NotRequired, TypedDict

from scipy.optimize import minimize_scalar

from newsrank.core.ragged import Array
from newsrank.evaluation.metrics import per_impression
from newsrank.models.live.inputs import Input
from newsrank.models.live.ranker import ListKind, Ranker, ranker_name
from newsrank.models.live.regimes import Regime
from newsrank.models.live.settings import LiveSettings
from newsrank.models.live.trees import DEPTH, Trees
from newsrank.training.live.lists import Lists
from newsrank.training.live.loss import softmax_loss

if TYPE_CHECKING:
    import lightgbm

PATIENCE = 50  # trees with no gain on the held-out lists
# With fewer lists, trees are held back more, and a second fit includes the held-out lists.
FEW_LISTS = 10_000
# The standard errors by which trees have to beat the content score on the held-out lists. The
# fewer the signals, the surer a gain has to be.
MARGINS = {Regime.ALL: 0, Regime.READS: 0, Regime.EXPOSURES: 1, Regime.NONE: 2}
# For scores with a standard deviation of 1. Never zero, so that a ranker with no trees orders as
# the content model does.
CONTENT_WEIGHT_BOUNDS = (0.01, 5)
CONTENT_WEIGHT_TOLERANCE = 0.01

Parameters = dict[str, object]  # LightGBM's
PARAMETERS: Parameters = {
    "num_leaves": 31,
    "max_depth": DEPTH,
    "min_data_in_leaf": 100,
    "feature_fraction": 0.3,
    "lambda_l2": 10,
    "max_bin": 63,
    "use_missing": False,
    "feature_pre_filter": False,
    "metric": "None",
    "deterministic": True,
    "force_col_wise": True,
    "verbosity": -1,
    # On a busy machine LightGBM's threads wait for each other and run thirty times slower, and on
    # macOS they crash beside PyTorch's OpenMP runtime. Rankers are fitted side by side instead.
    "num_threads": 1,
}
FOR_FEW_LISTS: Parameters = {"extra_trees": True, "min_data_in_leaf": 300, "lambda_l2": 100}


@dataclass(frozen=True)
class RankerTask:
    kind: ListKind
    regime: Regime
    lists: Lists
    columns: Array  # the inputs that its trees may use

    @property
    def name(self) -> str:
        return ranker_name(self.kind, self.regime)

    @property
    def usable(self) -> Array:
        """Marks the lists at whose time the regime's signals were fresh."""
        return self.lists.regimes[:, self.regime]


class RankerReport(TypedDict):
    lists: int
    trees: int
    auc: NotRequired[float]  # on the held-out lists, if trees were tried


class FittedRanker(NamedTuple):
    ranker: Ranker
    report: RankerReport


def fit_ranker(task: RankerTask, settings: LiveSettings) -> FittedRanker:
    """The weighted content score, and trees if they improve on it."""
    list_count = int(task.usable.sum())
    early = task.usable & ~task.lists.held_out
    late = task.usable & task.lists.held_out

    weight = _content_weight(task) if "history" in settings.signals else 0.0
    plain = Ranker({Input.CONTENT_SCORE: weight}, Trees("", task.columns))
    can_judge_trees = early.any() and late.sum() > 1
    if not (can_judge_trees and len(task.columns) and settings.trees):
        return FittedRanker(plain, RankerReport(lists=list_count, trees=0))

    trees = _grow(task, settings, weight, settings.trees, learn_from=early, stop_on=late)
    plain_aucs, boosted_aucs = _aucs(task.lists, late, [plain, replace(plain, trees=trees)])
    gains = boosted_aucs - plain_aucs
    standard_error = gains.std() / len(gains) ** 0.5
    if gains.mean() <= MARGINS[task.regime] * standard_error:
        report = RankerReport(lists=list_count, trees=0, auc=float(plain_aucs.mean()))
        return FittedRanker(plain, report)

    if settings.refit or list_count < FEW_LISTS:
        trees = _grow(task, settings, weight, len(trees), learn_from=task.usable)
    report = RankerReport(lists=list_count, trees=len(trees), auc=float(boosted_aucs.mean()))
    return FittedRanker(replace(plain, trees=trees), report)


def _content_weight(task: RankerTask) -> float:
    """The factor on the content score that gives the least loss."""
    scores = task.lists.content_scores_of(task.usable)
    labels = task.lists.labels_of(task.usable)
    spread = float(scores.std()) or 1.0

    def loss(weight: float) -> float:
        return softmax_loss(scores * (weight / spread), labels).mean

    options = {"xatol": CONTENT_WEIGHT_TOLERANCE}
    best = minimize_scalar(loss, bounds=CONTENT_WEIGHT_BOUNDS, options=options)
    return float(best.x) / spread


def _aucs(lists: Lists, chosen: Array, rankers: list[Ranker]) -> list[Array]:
    """Per ranker, the AUC of each chosen list."""
    labels = lists.labels_of(chosen)
    inputs = lists.inputs_of(chosen)
    return [per_impression(labels, ranker(inputs))[:, 0] for ranker in rankers]


def _grow(
    task: RankerTask,
    settings: LiveSettings,
    content_weight: float,
    max_trees: int,
    learn_from: Array,
    stop_on: Array | None = None,
) -> Trees:
    """Boosts from the content score on. The two masks mark lists."""
    import lightgbm  # slow to import

    parameters = _parameters(settings, int(learn_from.sum()))
    training = _binned(task, learn_from, content_weight, parameters)
    labels = task.lists.labels_of(learn_from)

    def objective(scores: Array, _: lightgbm.Dataset) -> tuple[Array, Array]:
        loss = softmax_loss(scores, labels)
        return loss.gradient, loss.hessian

    with_objective = parameters | {"objective": objective}
    if stop_on is None:
        booster = lightgbm.train(with_objective, training, max_trees)
        return Trees(booster.model_to_string(), task.columns)

    held_out = _binned(task, stop_on, content_weight, parameters, bins_of=training)
    held_out_labels = task.lists.labels_of(stop_on)

    def held_out_loss(scores: Array, _: lightgbm.Dataset) -> tuple[str, float, bool]:
        higher_is_better = False
        return "loss", softmax_loss(scores, held_out_labels).mean, higher_is_better

    booster = lightgbm.train(
        with_objective,
        training,
        max_trees,
        valid_sets=[held_out],
        feval=held_out_loss,
        callbacks=[lightgbm.early_stopping(PATIENCE, verbose=False)],
    )
    return Trees(booster.model_to_string(), task.columns)


def _parameters(settings: LiveSettings, list_count: int) -> Parameters:
    parameters = PARAMETERS | {"learning_rate": settings.shrinkage, "seed": settings.seed}
    if list_count < FEW_LISTS:
        parameters |= FOR_FEW_LISTS | {"learning_rate": settings.shrinkage / 2}
    return parameters


def _binned(
    task: RankerTask,
    chosen: Array,
    content_weight: float,
    parameters: Parameters,
    bins_of: "lightgbm.Dataset | None" = None,
) -> "lightgbm.Dataset":
    """The chosen lists in LightGBM's bins. It is built at once, to let go of the copied inputs."""
    import lightgbm

    dataset = lightgbm.Dataset(
        task.lists.some_inputs_of(chosen, task.columns),
        task.lists.labels_of(chosen).values,
        init_score=task.lists.content_scores_of(chosen) * content_weight,
        params=parameters,
        reference=bins_of,
    )
    return dataset.construct()
