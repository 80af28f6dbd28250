"""The matching matrices (equation 2, unscaled), as dot products between real tokens only.

The work is cut into tiles. A tile is one history with a few of its candidates, and for each level
it is one matrix product: all the history's tokens (rows) by all those candidates' tokens (columns).
Its result is stored [levels, rows, columns], with the columns rounded up to whole vectors. The
matrix of one click and one candidate is a rectangle within that:

                 candidate 0   candidate 1
    click 0    | . . . . . . | . . . . |
               | . . . . . . | . . . . |
    click 1    | . . . . . . | . . . . |

`states` is [tokens, width]: each token's vectors of all levels, side by side.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from numba import njit, prange
from torch import Tensor

from newsrank.core.ragged import Array, Ragged, for_kernel, offsets_of
from newsrank.models.neural.fim.kernels.images import Images
from newsrank.ops.hardware import flat_array, kernel_threads
from newsrank.ops.packed import Packed
from newsrank.ops.simd import (
    BLOCK,
    LANES,
    block_of,
    inlined,
    load,
    multiply_block,
    store,
    subroutine,
    whole_vectors,
    zero_block,
)

CANDIDATES_PER_TILE = 16


class Tiles(NamedTuple):
    token_offsets: Array  # [articles + 1] into the rows of `states`
    level_offsets: Array  # [levels + 1] into its columns; multiples of LANES
    clicks: Array  # articles
    click_offsets: Array  # [tiles + 1] into `clicks`
    candidates: Array  # articles
    candidate_offsets: Array  # [tiles + 1] into `candidates`
    rows: Array  # [tiles]
    columns: Array  # [tiles]
    starts: Array  # [tiles + 1] into the flat array of matrices
    order: Array  # [tiles] largest first, so that threads finish together


def match(
    levels: Packed, histories: Ragged, candidates: Ragged, widths: list[int]
) -> tuple[Tensor, Images]:
    """The matching image of each candidate with its history: a flat tensor, and its layout."""
    tiles = _cut_into_tiles(levels.offsets, histories, candidates, widths)
    matrices = _Match.apply(levels.values.float().contiguous(), tiles)
    return matrices, _images_within(tiles)


def _token_counts(articles: Ragged, token_offsets: Array) -> Ragged:
    counts = token_offsets[articles.values + 1] - token_offsets[articles.values]
    return articles.with_values(counts)


def _cut_into_tiles(
    token_offsets: Array, histories: Ragged, candidates: Ragged, widths: list[int]
) -> Tiles:
    first_candidates = np.flatnonzero(candidates.positions % CANDIDATES_PER_TILE == 0)
    candidate_offsets = np.append(first_candidates, len(candidates.values))
    tile_candidates = Ragged(candidates.values, candidate_offsets)
    tile_clicks = histories.take(candidates.rows[first_candidates])
    rows = _token_counts(tile_clicks, token_offsets).sums()
    columns = whole_vectors(_token_counts(tile_candidates, token_offsets).sums())
    tiles = Tiles(
        token_offsets=token_offsets,
        level_offsets=offsets_of(widths),
        clicks=tile_clicks.values,
        click_offsets=tile_clicks.offsets,
        candidates=tile_candidates.values,
        candidate_offsets=tile_candidates.offsets,
        rows=rows,
        columns=columns,
        starts=offsets_of(len(widths) * rows * columns),
        order=np.argsort(-rows * columns),
    )
    return Tiles(*(for_kernel(array, np.int64) for array in tiles))


def _sums_before(counts: Ragged) -> Array:
    """For each count, the sum of those before it in its list."""
    running = offsets_of(counts.values)
    return running[:-1] - running[counts.offsets[counts.rows]]


def _images_within(tiles: Tiles) -> Images:
    """Finds each image's rectangles in its tile's matrices, so that nothing need be copied."""
    clicks = Ragged(tiles.clicks, tiles.click_offsets)
    candidates = Ragged(tiles.candidates, tiles.candidate_offsets)
    heights = _token_counts(clicks, tiles.token_offsets)
    widths = _token_counts(candidates, tiles.token_offsets)
    top_rows = _sums_before(heights)
    left_columns = _sums_before(widths)

    tile = candidates.rows  # [images]
    row_steps = tiles.columns[tile]
    column_steps = np.ones_like(tile)
    channel_steps = tiles.rows[tile] * tiles.columns[tile]
    image_starts = tiles.starts[tile] + left_columns

    slices = Ragged(clicks.indices(tile), offsets_of(clicks.lengths[tile]))
    image = slices.rows  # [slices]
    click = slices.values  # [slices]
    return Images.of(
        slice_offsets=slices.offsets,
        starts=image_starts[image] + top_rows[click] * row_steps[image],
        rows=heights.values[click],
        columns=widths.values,
        steps=np.stack([row_steps, column_steps, channel_steps], 1),
    )


class _Match(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, tiles: Tiles) -> Tensor:
        matrices = states.new_empty(tiles.starts[-1])
        with kernel_threads() as threads:
            _match_tiles(flat_array(states), tiles, flat_array(matrices), threads)
        ctx.save_for_backward(states)
        ctx.tiles = tiles
        return matrices

    @staticmethod
    def backward(ctx: Any, d_matrices: Tensor) -> tuple[Tensor, None]:
        (states,) = ctx.saved_tensors
        d_states = torch.zeros_like(states)
        with kernel_threads() as threads:
            _state_gradients(
                flat_array(states), ctx.tiles, flat_array(d_matrices), flat_array(d_states), threads
            )
        return d_states, None


@inlined
def _articles_of(tiles: Tiles, tile: int) -> tuple[Array, Array]:
    clicks = tiles.clicks[tiles.click_offsets[tile] : tiles.click_offsets[tile + 1]]
    candidates = tiles.candidates[tiles.candidate_offsets[tile] : tiles.candidate_offsets[tile + 1]]
    return clicks, candidates


@subroutine
def _state_starts(articles: Array, token_offsets: Array, width: int) -> tuple[Array, int]:
    """Where each token of these articles starts in `states`, and how many tokens there are.

    Spare zeros follow, so that a last block or vector that is not full still reads real memory.
    """
    count = 0
    for article in articles:
        count += token_offsets[article + 1] - token_offsets[article]
    starts = np.zeros(count + BLOCK + LANES, np.int64)
    filled = 0
    for article in articles:
        for token in range(token_offsets[article], token_offsets[article + 1]):
            starts[filled] = token * width
            filled += 1
    return starts, count


# Forward


@njit(cache=True, parallel=True, nogil=True)
def _match_tiles(states: Array, tiles: Tiles, matrices: Array, threads: int) -> None:
    for thread in prange(threads):
        for turn in range(thread, len(tiles.order), threads):
            tile = tiles.order[turn]
            if tiles.rows[tile] > 0:
                _match_tile(states, tiles, tile, matrices)


@subroutine
def _match_tile(states: Array, tiles: Tiles, tile: int, matrices: Array) -> None:
    width = tiles.level_offsets[-1]
    clicks, candidates = _articles_of(tiles, tile)
    row_states, rows = _state_starts(clicks, tiles.token_offsets, width)
    column_states, _ = _state_starts(candidates, tiles.token_offsets, width)
    columns = tiles.columns[tile]
    transposed = np.empty(width * LANES, np.float32)  # [level's width, LANES columns]
    for level in range(len(tiles.level_offsets) - 1):
        level_start = tiles.level_offsets[level]
        level_width = tiles.level_offsets[level + 1] - level_start
        matrix_start = tiles.starts[tile] + level * rows * columns
        for first_column in range(0, columns, LANES):
            for lane in range(LANES):
                state = states[column_states[first_column + lane] + level_start :]
                for feature in range(level_width):
                    transposed[np.uint64(feature * LANES + lane)] = state[feature]
            for first_row in range(0, rows, BLOCK):
                sums = multiply_block(
                    zero_block(),
                    left=states,
                    left_rows=block_of(row_states, first_row),
                    left_start=level_start,
                    left_step=1,
                    right=transposed,
                    right_start=0,
                    right_step=LANES,
                    terms=level_width,
                )
                for in_block in range(BLOCK):
                    row = first_row + in_block
                    if row < rows:
                        store(matrices, matrix_start + row * columns + first_column, sums[in_block])


# Backward


class _Side(NamedTuple):
    """The rows of a tile's matrices, or their columns."""

    articles: Array
    step: int  # in a matrix, from one of their tokens to the next


@njit(cache=True, parallel=True, nogil=True)
def _state_gradients(
    states: Array, tiles: Tiles, d_matrices: Array, d_states: Array, threads: int
) -> None:
    # Tiles share articles, so the threads divide the states' width instead of the tiles.
    vectors = tiles.level_offsets[-1] // LANES
    for thread in prange(threads):
        first_feature = vectors * np.int64(thread) // threads * LANES
        end_feature = vectors * (np.int64(thread) + 1) // threads * LANES
        _feature_gradients(states, tiles, d_matrices, d_states, first_feature, end_feature)


@subroutine
def _feature_gradients(
    states: Array,
    tiles: Tiles,
    d_matrices: Array,
    d_states: Array,
    first_feature: int,
    end_feature: int,
) -> None:
    features = range(first_feature, end_feature)
    for tile in range(len(tiles.order)):
        clicks, candidates = _articles_of(tiles, tile)
        rows = _Side(clicks, tiles.columns[tile])
        columns = _Side(candidates, 1)
        _add_gradients(states, tiles, tile, d_matrices, rows, columns, features, d_states)
        _add_gradients(states, tiles, tile, d_matrices, columns, rows, features, d_states)


@subroutine
def _add_gradients(
    states: Array,
    tiles: Tiles,
    tile: int,
    d_matrices: Array,
    side: _Side,
    other: _Side,
    features: range,
    d_states: Array,
) -> None:
    """d_states[side's tokens] += d_matrix[side's tokens, other's tokens] @ states[other's]"""
    token_offsets = tiles.token_offsets
    width = tiles.level_offsets[-1]
    targets, count = _state_starts(side.articles, token_offsets, width)
    # A last block that is not full repeats the last token.
    places = np.minimum(np.arange(count + BLOCK), count - 1) * side.step
    for level in range(len(tiles.level_offsets) - 1):
        matrix_start = tiles.starts[tile] + level * tiles.rows[tile] * tiles.columns[tile]
        first_feature = max(features.start, tiles.level_offsets[level])
        end_feature = min(features.stop, tiles.level_offsets[level + 1])
        for first_token in range(0, count, BLOCK):
            block_places = block_of(places, first_token)
            for feature in range(first_feature, end_feature, LANES):
                sums = zero_block()
                article_start = matrix_start
                for article in other.articles:
                    length = token_offsets[article + 1] - token_offsets[article]
                    sums = multiply_block(
                        sums,
                        left=d_matrices,
                        left_rows=block_places,
                        left_start=article_start,
                        left_step=other.step,
                        right=states,
                        right_start=token_offsets[article] * width + feature,
                        right_step=width,
                        terms=length,
                    )
                    article_start += length * other.step
                for in_block in range(BLOCK):
                    if first_token + in_block < count:
                        at = targets[first_token + in_block] + feature
                        store(d_states, at, load(d_states, at) + sums[in_block])
