"""What studies give. These are dicts, which `results.json` and `--json` hold as they are."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from newsrank.evaluation.results import Metrics

SettingValues = dict[str, Any]  # by name; only a model's settings class knows their types

# The keys of some metrics are not identifiers, which the class syntax needs.
RunMetrics = TypedDict(
    "RunMetrics", {"auc": float, "mrr": float, "ndcg@5": float, "ndcg@10": float}
)
MetricsOverSeeds = TypedDict(
    "MetricsOverSeeds",
    {
        "auc": float,
        "auc_sd": float | None,  # with one seed there is no standard deviation
        "mrr": float,
        "mrr_sd": float | None,
        "ndcg@5": float,
        "ndcg@5_sd": float | None,
        "ndcg@10": float,
        "ndcg@10_sd": float | None,
    },
    total=False,
)


class RunResult(RunMetrics):
    """One model, trained with one seed and evaluated."""

    model: str
    seed: int
    note: str
    fields: list[str]
    protocol: str
    settings: SettingValues
    data: str  # the dataset's fingerprint
    split: str
    impressions: int
    skipped: int
    auc_error: float
    slices: dict[str, Metrics]
    markets: dict[str, Metrics]
    diversity: NotRequired[float]  # a run with a model per market lacks these three
    novelty: NotRequired[float]
    coverage: NotRequired[float]
    seconds: float
    pairs_per_second: float
    training: list[Mapping[str, Any]]  # the trainer's report on each model
    versions: dict[str, str]


class RowName(TypedDict):
    """What a row of a table has even if none of its runs was made."""

    label: str
    model: str
    x: str  # its place on a sweep's axis
    problem: str | None  # why the row, or one of its seeds, was not run
    seeds: int  # how many were run
    published: float | None  # a paper's AUC on the same split


class RowResult(RowName, MetricsOverSeeds, total=False):
    """A row of a table: the means of its runs, and its tests against the reference."""

    note: str
    fields: list[str]
    protocol: str
    seconds: float
    pairs_per_second: float
    slices: dict[str, float]  # AUC
    markets: dict[str, float]  # AUC
    runs: list[RunResult]

    # The reference lacks these.
    difference: float  # its AUC less the reference's
    low: float
    high: float
    p: float
    t_test_p: float | None
    p_holm: float | None
    t_test_p_holm: float | None


class ArticleMap(TypedDict):
    """Article vectors, brought down to two dimensions."""

    points: list[list[float]]
    categories: list[str]


class TableResult(TypedDict):
    title: str
    reference: str | None  # the label of the row that the others are tested against
    sweep: bool
    rows: list[RowResult]
    maps: dict[str, ArticleMap]  # by the row's label


class Estimate(TypedDict):
    runs: int
    done_before: int
    estimated_seconds: int


class StudyResults(Estimate, total=False):
    """What `compare` returns. With `estimate_only`, it has only the keys of `Estimate`."""

    title: str
    scale: str  # "quick" or "full"
    split: str
    data: str  # the dataset's fingerprint
    known_split: str | None  # the official split that this is, if any
    sampled: bool  # whether clicks were set against drawn articles
    impressions: dict[str, int]  # of train, and of the evaluated split
    versions: dict[str, str]
    deviations: list[str]  # from the paper that the recipe follows
    overrides: SettingValues
    tables: list[TableResult]


class Trial(TypedDict):
    settings: SettingValues  # those that the search chose
    auc: float | None  # None if training failed


class Tuning(TypedDict):
    """What `tune` returns."""

    model: str
    settings: SettingValues  # the best trial's, with those that were fixed
    auc: float | None
    default_auc: float
    trials: list[Trial]
