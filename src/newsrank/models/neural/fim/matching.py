"""CPU kernel for FIM's matching matrices: dot products between real tokens only.

A tile is one history with a few of its candidates. Its matrices are stored [levels, history tokens, columns], where
the columns are the candidates' tokens, rounded up to whole vectors.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, for_kernel, offsets_of
from newsrank.ops.hardware import kernel_threads
from newsrank.ops.simd import BLOCK, LANES, block_of, load, multiply_block, store, zero_block

CANDIDATES_PER_TILE = 16


class Tiles(NamedTuple):
    tokens: Array  # per article: where its tokens start in the table of states
    read: Array
    read_offsets: Array
    shown: Array
    shown_offsets: Array
    rows: Array
    columns: Array
    starts: Array  # where each tile's matrices are
    order: Array  # largest first, so that threads finish together
    bounds: Array  # where each level starts in a token's state; multiples of LANES


def tile(tokens: Array, histories: Ragged, candidates: Ragged, widths: list[int]) -> Tiles:
    first = np.flatnonzero(candidates.positions % CANDIDATES_PER_TILE == 0)
    read = histories.take(candidates.rows[first])
    shown = Ragged(candidates.values, np.append(first, len(candidates.values)))
    rows, columns = (
        x.with_values(tokens[x.values + 1] - tokens[x.values]).sums() for x in (read, shown)
    )
    columns = -(-columns // LANES) * LANES
    starts, order = offsets_of(rows * columns * len(widths)), np.argsort(-rows * columns)
    arrays = (
        tokens,
        read.values,
        read.offsets,
        shown.values,
        shown.offsets,
        rows,
        columns,
        starts,
        order,
    )
    return Tiles(*(for_kernel(array, np.int64) for array in (*arrays, offsets_of(widths))))


class Match(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, tiles: Tiles) -> Tensor:
        matrices = states.new_empty(tiles.starts[-1])
        ctx.save_for_backward(states)
        ctx.tiles = tiles
        _forward(states.detach().numpy().ravel(), tiles, matrices.numpy(), kernel_threads())
        return matrices

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        (states,) = ctx.saved_tensors
        d_states = torch.zeros_like(states)
        _backward(
            states.detach().numpy().ravel(),
            ctx.tiles,
            grad.numpy(),
            d_states.numpy().ravel(),
            kernel_threads(),
        )
        return d_states, None


@njit(cache=True)
def _addresses(articles: Array, tokens: Array, width: int) -> tuple[Array, int]:
    """Where the states of these articles' tokens are, with spare zeros after them; and how many there are."""
    count = 0
    for article in articles:
        count += tokens[article + 1] - tokens[article]
    addresses, at = np.zeros(count + BLOCK + LANES, np.int64), 0
    for article in articles:
        for token in range(tokens[article], tokens[article + 1]):
            addresses[at] = token * width
            at += 1
    return addresses, count


@njit(cache=True)
def _match_tile(states: Array, tiles: Tiles, t: int, matrices: Array) -> None:
    width, columns = tiles.bounds[-1], tiles.columns[t]
    read, rows = _addresses(
        tiles.read[tiles.read_offsets[t] : tiles.read_offsets[t + 1]], tiles.tokens, width
    )
    shown, _ = _addresses(
        tiles.shown[tiles.shown_offsets[t] : tiles.shown_offsets[t + 1]], tiles.tokens, width
    )
    transposed = np.empty(width * LANES, np.float32)
    for level in range(len(tiles.bounds) - 1):
        low, size = tiles.bounds[level], tiles.bounds[level + 1] - tiles.bounds[level]
        for column in range(0, columns, LANES):
            for lane in range(LANES):
                state = states[shown[column + lane] + low :]
                for d in range(size):
                    transposed[np.uint64(d * LANES + lane)] = state[d]
            for row in range(0, rows, BLOCK):
                sums = multiply_block(
                    zero_block(), states, block_of(read, row), low, 1, transposed, 0, LANES, size
                )
                for r in range(BLOCK):
                    if row + r < rows:
                        store(
                            matrices,
                            tiles.starts[t] + (level * rows + row + r) * columns + column,
                            sums[r],
                        )


@njit(cache=True)
def _spread(
    states: Array,
    tiles: Tiles,
    targets: Array,
    sources: Array,
    grad: Array,
    steps: Any,
    span: Any,
    d_states: Array,
) -> None:
    """Adds, to each token of `targets`, the states of the tokens of `sources` weighted by the matrices' gradient."""
    level_step, target_step, source_step = steps
    width, tokens = tiles.bounds[-1], tiles.tokens
    addresses, count = _addresses(targets, tokens, width)
    places = np.minimum(np.arange(count + BLOCK), count - 1) * target_step
    for level in range(len(tiles.bounds) - 1):
        for row in range(0, count, BLOCK):
            block = block_of(places, row)
            for d in range(
                max(span[0], tiles.bounds[level]), min(span[1], tiles.bounds[level + 1]), LANES
            ):
                sums, at = zero_block(), level * level_step
                for article in sources:
                    first, n = tokens[article], tokens[article + 1] - tokens[article]
                    sums = multiply_block(
                        sums, grad, block, at, source_step, states, first * width + d, width, n
                    )
                    at += n * source_step
                for r in range(BLOCK):
                    if row + r < count:
                        store(
                            d_states,
                            addresses[row + r] + d,
                            load(d_states, addresses[row + r] + d) + sums[r],
                        )


@njit(cache=True, parallel=True, nogil=True)
def _forward(states: Array, tiles: Tiles, matrices: Array, threads: int) -> None:
    for thread in prange(threads):
        for at in range(thread, len(tiles.order), threads):
            if tiles.rows[tiles.order[at]]:
                _match_tile(states, tiles, tiles.order[at], matrices)


@njit(cache=True, parallel=True, nogil=True)
def _backward(states: Array, tiles: Tiles, grad: Array, d_states: Array, threads: int) -> None:
    vectors = tiles.bounds[-1] // LANES
    for thread in prange(
        threads
    ):  # tiles share articles, so threads divide the states' width instead
        span = (
            vectors * np.int64(thread) // threads * LANES,
            vectors * (np.int64(thread) + 1) // threads * LANES,
        )
        for t in range(len(tiles.order)):
            read = tiles.read[tiles.read_offsets[t] : tiles.read_offsets[t + 1]]
            shown = tiles.shown[tiles.shown_offsets[t] : tiles.shown_offsets[t + 1]]
            columns, matrices = tiles.columns[t], grad[tiles.starts[t] :]
            size = tiles.rows[t] * columns
            _spread(
                states, tiles, read, shown, matrices, (size, columns, np.int64(1)), span, d_states
            )
            _spread(
                states, tiles, shown, read, matrices, (size, np.int64(1), columns), span, d_states
            )
