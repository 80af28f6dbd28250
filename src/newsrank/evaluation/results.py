"""What evaluation returns. Users get these as plain dicts, and the commands print them as JSON."""

from typing import NotRequired, TypedDict

from newsrank.data.impressions import Protocol

# Means over the impressions that have both a click and an unclicked article; None without any.
Metrics = TypedDict(
    "Metrics",
    {
        "auc": float | None,
        "mrr": float | None,
        "ndcg@5": float | None,
        "ndcg@10": float | None,
        "impressions": int,
    },
)

# The keys hold k: hit@10, ndcg@10 and hit@10_in_pool. The others are reads, in_pool, in_shortlist,
# pool_size and those of `VarietyFigures`.
PoolFigures = dict[str, float]


_SplitMetrics = TypedDict(
    "_SplitMetrics",
    {"auc": float, "mrr": float, "ndcg@5": float, "ndcg@10": float, "impressions": int},
)


class Summary(_SplitMetrics):
    skipped: int
    auc_error: float  # one standard error
    slices: dict[str, Metrics]
    markets: dict[str, Metrics]


class VarietyFigures(TypedDict):
    diversity: float  # the share of pairs in a list that differ in category
    novelty: float  # the mean of -log2 of an article's share of the reads before the split
    coverage: float  # the share of the articles on offer that were ever at the top


class ChanceCheck(TypedDict, total=False):
    at_chance: bool
    baselines: dict[str, float]  # their AUC, if the model is at chance


class Evaluation(Summary, VarietyFigures, ChanceCheck):
    model: str
    note: str
    fields: list[str]
    split: str
    protocol: Protocol
    pool: NotRequired[PoolFigures]
    sampled: bool  # the unclicked articles were drawn, not shown
    trained_on: int  # how many of the impressions the model has learnt from
    clicks: int
    clicks_in_history: int  # those on an article that the history given to the model held already
    pairs_per_second: float


class Submission(TypedDict):
    path: str
    model: str
    split: str
    protocol: Protocol
    impressions: int
