"""A ranker: a weighted sum of a few inputs, plus boosted trees over many."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from newsrank.core.ragged import Array
from newsrank.models.explanation import Contribution
from newsrank.models.live.inputs import INPUT_COLUMNS
from newsrank.models.live.regimes import Regime
from newsrank.models.live.trees import Trees

ListKind = Literal["shown", "pool"]  # a list that is given, or a shortlist from the whole pool


def ranker_name(kind: ListKind, regime: Regime) -> str:
    """Such as "shown-all": what a ranker is called in a model's folder and in its report."""
    return f"{kind}-{regime.name.lower()}"


@dataclass(frozen=True)
class Ranker:
    weights: dict[int, float]  # by column of the input table
    trees: Trees

    def __call__(self, table: Array) -> Array:
        scores = self.trees(table)
        for column, weight in self.weights.items():
            scores += np.float32(weight) * table[:, column]
        return scores

    def with_weight(self, column: int, weight: float) -> "Ranker":
        return replace(self, weights=self.weights | {column: weight})

    def contributions(self, row: Array) -> list[Contribution]:
        """The score of one row of inputs, in parts that add up to it."""
        parts = [_part(column, weight * row[column]) for column, weight in self.weights.items()]
        if len(self.trees):
            shares, start = self.trees.shap_values(row)
            for column, share in zip(self.trees.columns, shares, strict=True):
                parts.append(_part(column, share))
            parts.append(Contribution("any article's starting score", "base", start))
        return parts


def _part(column: int, share: float) -> Contribution:
    declared = INPUT_COLUMNS[column]
    return Contribution(declared.label, declared.group, float(share))
