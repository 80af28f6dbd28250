"""How the kernels store images, of which there is one for each pair of history and candidate.

An image is a stack of slices [rows, columns, channels]. At first there is a slice for each click,
a row for each of its tokens, a column for each of the candidate's, and a channel for each level.

Between layers, images lie in one flat array, and `Images` says where their real parts are. To be
convolved, one image at a time is copied into a scratch array [slices, rows, columns, channels].
There every slice has the layer's full size, and a border of zeros as the convolution's padding.
"""

from typing import NamedTuple

import numpy as np

from newsrank.core.ragged import Array
from newsrank.models.neural.fim.head import pooled
from newsrank.ops.simd import subroutine, whole_vectors

# The winner of a pool is kept in one byte, as its (k, i, j) within the pool.
PLACE_BITS = 2
PLACE_MASK = (1 << PLACE_BITS) - 1


class Images(NamedTuple):
    """Where a batch of images lies in a flat array. All else in them is zero."""

    slice_offsets: Array  # [images + 1] into `starts` and `rows`
    starts: Array  # [slices]
    rows: Array  # [slices] how many are real
    columns: Array  # [images] how many are real
    steps: Array  # [images, 3] from one row, one column and one channel to the next

    @staticmethod
    def of(
        slice_offsets: Array, starts: Array, rows: Array, columns: Array, steps: Array
    ) -> "Images":
        """With one kind of array throughout, so that Numba compiles each kernel once."""
        arrays = (slice_offsets, starts, rows, columns, steps)
        return Images(*(np.ascontiguousarray(array, np.int64) for array in arrays))


class Layer(NamedTuple):
    """The sizes of one layer of convolution and pooling."""

    depth: int  # slices of a whole image, padding included
    size: int  # its rows, and its columns
    pooled_size: int
    channels: int
    filters: int  # rounded up to whole vectors
    window: int
    border: int  # how far a window reaches back from its position
    row_stride: int  # of the scratch image
    slice_stride: int
    base_step: int  # from one position to the next in `base`; 0 if they are all the same

    @staticmethod
    def of(
        depth: int, size: int, channels: int, filters: int, window: int, uniform_base: bool
    ) -> "Layer":
        size_with_border = size + window - 1
        row_stride = size_with_border * channels
        filters = whole_vectors(filters)
        return Layer(
            depth=depth,
            size=size,
            pooled_size=pooled(size),
            channels=channels,
            filters=filters,
            window=window,
            border=(window - 1) // 2,
            row_stride=row_stride,
            slice_stride=size_with_border * row_stride,
            base_step=0 if uniform_base else filters,
        )


class _Axis(NamedTuple):
    length: int
    step: int  # in the flat array
    stride: int  # in the scratch image


@subroutine
def copy_image(
    values: Array, images: Images, image: int, layer: Layer, scratch: Array, to_scratch: bool
) -> None:
    """Copies the real part of one image from `values` to `scratch`, or the other way."""
    row_step, column_step, channel_step = images.steps[image]
    columns = _Axis(images.columns[image], column_step, layer.channels)
    channels = _Axis(layer.channels, channel_step, 1)
    # The inner loop runs along whichever axis is contiguous in `values`.
    inner = channels if channel_step == 1 else columns
    outer = columns if channel_step == 1 else channels

    corner = layer.border * (layer.row_stride + layer.channels)
    first_slice = images.slice_offsets[image]
    for k in range(images.slice_offsets[image + 1] - first_slice):
        for i in range(images.rows[first_slice + k]):
            values_row = images.starts[first_slice + k] + i * row_step
            scratch_row = corner + k * layer.slice_stride + i * layer.row_stride
            for run in range(outer.length):
                values_start = np.uint64(values_row + run * outer.step)
                scratch_start = scratch_row + run * outer.stride
                for item in range(inner.length):
                    values_at = values_start + np.uint64(item)
                    scratch_at = np.uint64(scratch_start + item * inner.stride)
                    if to_scratch:
                        scratch[scratch_at] = values[values_at]
                    else:
                        values[values_at] = scratch[scratch_at]
