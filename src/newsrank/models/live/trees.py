"""Scores with LightGBM's trees, from their text format.

Each tree is filled out to a complete one, so that a block of candidates walks it in step and
without branches. That is several times faster than LightGBM's own walk, and needs no second OpenMP
runtime beside PyTorch's. Node 1 is the root, and node n has the children 2n and 2n + 1.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from newsrank.core.ragged import Array
from newsrank.ops.hardware import in_parallel

DEPTH = 6
ROWS_PER_THREAD = 2000  # fewer are not worth a thread
_LEAVES = 1 << DEPTH  # and the number of the first leaf's node
_ROOT = 1
_ROWS_PER_BLOCK = 64


class _TextTree(NamedTuple):
    """One tree's lines in LightGBM's format. A child of 0 or more is a split; leaf n is ~n."""

    split_feature: list[str]
    threshold: list[str]
    left_child: list[str]
    right_child: list[str]
    leaf_value: list[str]


class Trees:
    """The sum of boosted trees.

    Args:
        text: From LightGBM's `model_to_string`; empty for no trees.
        columns: For each of LightGBM's features, its column in the tables that will be scored.
    """

    def __init__(self, text: str, columns: Array) -> None:
        self.text = text
        self.columns = columns
        trees = _parse(text)
        shape = (len(trees), _LEAVES)
        self.split_columns = np.zeros(shape, np.uint32)
        self.thresholds = np.full(shape, np.inf, np.float32)  # an added node sends all rows left
        self.leaves = np.zeros(shape, np.float32)
        for number, tree in enumerate(trees):
            top = 0 if tree.split_feature else ~0
            self._place(number, tree, top, _ROOT)

    def __len__(self) -> int:
        return len(self.leaves)

    def __call__(self, table: Array) -> Array:
        scores = np.zeros(len(table), np.float32)

        def walk(start: int, stop: int) -> None:
            rows = table[start:stop]
            _walk(rows, self.split_columns, self.thresholds, self.leaves, scores[start:stop])

        in_parallel(walk, len(table), ROWS_PER_THREAD)
        return scores

    def shap_values(self, row: Array) -> tuple[Array, float]:
        """One row's score as a part for each of `columns`, and what any row starts from."""
        import lightgbm  # slow to import

        booster = lightgbm.Booster(model_str=self.text)
        features = row[np.newaxis, self.columns]
        (parts,) = np.asarray(booster.predict(features, pred_contrib=True, num_threads=1))
        return parts[:-1], float(parts[-1])

    def _place(self, number: int, tree: _TextTree, child: int, node: int) -> None:
        """Puts LightGBM's `child`, and all below it, at `node` of the complete tree."""
        if child < 0:
            levels_below = DEPTH + 1 - node.bit_length()
            leftmost_leaf = (node << levels_below) - _LEAVES
            self.leaves[number, leftmost_leaf] = float(tree.leaf_value[~child])
            return
        if node >= _LEAVES:
            raise ValueError(f"a tree is more than {DEPTH} deep")
        self.thresholds[number, node] = _rounded_down(float(tree.threshold[child]))
        self.split_columns[number, node] = self.columns[int(tree.split_feature[child])]
        self._place(number, tree, int(tree.left_child[child]), 2 * node)
        self._place(number, tree, int(tree.right_child[child]), 2 * node + 1)


def _parse(text: str) -> list[_TextTree]:
    before_footer = text.partition("end of trees")[0]
    _header, *blocks = before_footer.split("\nTree=")
    trees = []
    for block in blocks:
        lines = {}
        for line in block.splitlines():
            key, _, values = line.partition("=")
            lines[key] = values
        trees.append(_TextTree(*(lines[key].split() for key in _TextTree._fields)))
    return trees


def _rounded_down(threshold: float) -> np.float32:
    """So that a float32 is over it exactly when it is over the float64."""
    nearest = np.float32(threshold)
    return np.nextafter(nearest, -np.inf) if float(nearest) > threshold else nearest


@njit(cache=True, nogil=True)
def _walk(
    table: Array, split_columns: Array, thresholds: Array, leaves: Array, scores: Array
) -> None:
    # The indices are unsigned, which spares Numba's check for negative ones.
    nodes = np.empty(_ROWS_PER_BLOCK, np.uint32)
    for start in range(0, len(table), _ROWS_PER_BLOCK):
        rows = table[start : start + _ROWS_PER_BLOCK]
        totals = scores[start : start + _ROWS_PER_BLOCK]
        for tree in range(len(leaves)):
            column_at = split_columns[tree]
            threshold_at = thresholds[tree]
            leaf_values = leaves[tree]
            nodes[:] = _ROOT
            for _ in range(DEPTH):
                for i in range(np.uint64(len(rows))):
                    node = nodes[i]
                    goes_right = rows[i, column_at[node]] > threshold_at[node]
                    nodes[i] = node + node + np.uint32(goes_right)
            for i in range(np.uint64(len(rows))):
                totals[i] += leaf_values[np.uint32(nodes[i] - _LEAVES)]
