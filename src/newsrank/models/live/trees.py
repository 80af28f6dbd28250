"""Scores with LightGBM's trees, from their text format.

Each tree is filled out to a complete one, so that a block of candidates walks it in step and without branches. That is
several times faster than LightGBM's own walk, and needs no second OpenMP runtime beside PyTorch's.
"""

import numpy as np
from numba import njit

from newsrank.core.ragged import Array
from newsrank.ops.hardware import in_parallel

DEPTH = 6
_LEAVES, _BLOCK = 1 << DEPTH, 64


class Trees:
    """Tree inputs are the `columns` of the table that is scored."""

    def __init__(self, text: str, columns: Array) -> None:
        self.text, self.columns = text, columns
        trees = text.partition("end of trees")[0].split("\nTree=")[1:]
        self.inputs = np.zeros(
            (len(trees), _LEAVES), np.uint32
        )  # node 1 is the root; n has the children 2n and 2n + 1
        self.thresholds = np.full((len(trees), _LEAVES), np.inf, np.float32)
        self.leaves = np.zeros((len(trees), _LEAVES), np.float32)
        for number, tree in enumerate(trees):
            lines = {
                key: values.split()
                for key, _, values in (line.partition("=") for line in tree.splitlines())
            }
            self._place(number, lines, 0 if lines["split_feature"] else -1, 1)

    def _place(self, number: int, lines: dict[str, list[str]], node: int, at: int) -> None:
        if node < 0:
            self.leaves[number, (at << DEPTH + 1 - at.bit_length()) - _LEAVES] = float(
                lines["leaf_value"][~node]
            )
            return
        if at >= _LEAVES:
            raise ValueError(f"a tree is more than {DEPTH} deep")
        exact = float(lines["threshold"][node])
        rounded = np.float32(exact)
        self.thresholds[number, at] = (
            np.nextafter(rounded, -np.inf) if float(rounded) > exact else rounded
        )
        self.inputs[number, at] = self.columns[int(lines["split_feature"][node])]
        self._place(number, lines, int(lines["left_child"][node]), 2 * at)
        self._place(number, lines, int(lines["right_child"][node]), 2 * at + 1)

    def __len__(self) -> int:
        return len(self.leaves)

    def __call__(self, table: Array) -> Array:
        scores = np.zeros(len(table), np.float32)
        in_parallel(
            lambda a, b: _walk(table[a:b], self.inputs, self.thresholds, self.leaves, scores[a:b]),
            len(table),
            2000,
        )
        return scores


@njit(cache=True, nogil=True)
def _walk(table: Array, inputs: Array, thresholds: Array, leaves: Array, scores: Array) -> None:
    nodes = np.empty(_BLOCK, np.uint32)
    for start in range(0, len(table), _BLOCK):
        rows, totals = table[start : start + _BLOCK], scores[start : start + _BLOCK]
        for tree in range(len(leaves)):
            columns, bars, values = inputs[tree], thresholds[tree], leaves[tree]
            nodes[:] = 1
            for _ in range(DEPTH):
                for r in range(np.uint64(len(rows))):
                    node = nodes[r]
                    nodes[r] = node + node + np.uint32(rows[r, columns[node]] > bars[node])
            for r in range(np.uint64(len(rows))):
                totals[r] += values[np.uint32(nodes[r] - _LEAVES)]
