"""What training says about itself. Reports are dicts, and are saved with the model as JSON."""

from typing import Literal, NotRequired, TypedDict


class CurvePoint(TypedDict):
    """One check on the held-out end of `train`."""

    step: int
    epoch: float
    seconds: float  # spent on training so far, without the checks
    loss: float  # the mean since the check before
    auc: float


class TrainerReport(TypedDict, total=False):
    """What a trainer returns. It may leave out any key, and a subclass may add keys."""

    epochs: float
    steps: int
    best_step: int  # the step whose weights were kept
    samples: int  # clicks learnt from, counted once per epoch
    samples_per_second: float
    precision: Literal["fp32", "bf16"]
    curve: list[CurvePoint]


class TrainingReport(TrainerReport):
    """`Recommender.report`. `epochs`, `samples` and `samples_per_second` are always there."""

    model: str
    fields: list[str]
    data: str  # the dataset's fingerprint
    device: str
    processes: int
    seconds: float
    at_chance: NotRequired[bool]  # on the end of `train`, where there is a curve
    baselines: NotRequired[dict[str, float]]  # their AUCs there, if the model is at chance
