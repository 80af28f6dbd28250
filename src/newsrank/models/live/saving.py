"""Rankers in a model's folder: `rankers.json`, and each one's trees as `NAME.txt`.

Inputs are saved by name, so a saved model does not depend on where their columns are.
"""

from collections.abc import Collection
from typing import TypedDict

import numpy as np

from newsrank.core.errors import UserError
from newsrank.models.live.inputs import INPUT_COLUMNS, Group, Input
from newsrank.models.live.ranker import Ranker
from newsrank.models.live.released import NUMBERED_INPUTS
from newsrank.models.live.trees import Trees
from newsrank.models.prepared import Prepared

_COLUMN_BY_NAME = {column.name: number for number, column in enumerate(INPUT_COLUMNS)}
_UNSAVED_AGE_WEIGHT = 0.5  # that models with numbered inputs have in `pool-none`


class SavedRanker(TypedDict):
    weights: dict[str, float]  # by input
    inputs: list[str]  # the trees' features, in LightGBM's order


class NumberedRanker(TypedDict):
    """As the first release saved it, with places in `NUMBERED_INPUTS` for names."""

    linear: list[tuple[int, float]]
    columns: list[int]


def save_rankers(rankers: dict[str, Ranker], prepared: Prepared) -> None:
    prepared.values["rankers"] = {name: _saved(ranker) for name, ranker in rankers.items()}
    for name, ranker in rankers.items():
        prepared.values[f"{name}.txt"] = ranker.trees.text


def load_rankers(prepared: Prepared, groups: Collection[Group]) -> dict[str, Ranker]:
    """The rankers of a model that may use these `groups`; none before it is trained."""
    saved = prepared.values.get("rankers", {})
    is_numbered = any("columns" in ranker for ranker in saved.values())
    if is_numbered:
        saved = {name: _named(ranker) for name, ranker in saved.items()}
    rankers = {name: _loaded(saved[name], prepared.values[f"{name}.txt"]) for name in saved}
    if is_numbered and "age" in groups:
        rankers["pool-none"] = rankers["shown-none"].with_weight(Input.AGE, _UNSAVED_AGE_WEIGHT)
    return rankers


def _saved(ranker: Ranker) -> SavedRanker:
    weights = {INPUT_COLUMNS[column].name: weight for column, weight in ranker.weights.items()}
    inputs = [INPUT_COLUMNS[column].name for column in ranker.trees.columns]
    return SavedRanker(weights=weights, inputs=inputs)


def _named(ranker: NumberedRanker) -> SavedRanker:
    weights = {NUMBERED_INPUTS[number]: weight for number, weight in ranker["linear"]}
    inputs = [NUMBERED_INPUTS[number] for number in ranker["columns"]]
    return SavedRanker(weights=weights, inputs=inputs)


def _loaded(ranker: SavedRanker, trees_text: str) -> Ranker:
    weights = {_column_of(name): weight for name, weight in ranker["weights"].items()}
    columns = np.array([_column_of(name) for name in ranker["inputs"]], np.int64)
    return Ranker(weights, Trees(trees_text, columns))


def _column_of(name: str) -> int:
    if name not in _COLUMN_BY_NAME:
        raise UserError(
            f"The model was trained with the input {name!r}, which this release does not have. "
            "Upgrade newsrank, or train the model again."
        )
    return _COLUMN_BY_NAME[name]
