"""The CPU kernels behind FIM's head. `fast_head` says how they fit together.

`images` says how they store their data, `matching` makes the matching images, and `convolution` is
one layer over them. All through:

- Arrays are flat, and a variable that ends in `at` or `start` is an index into one.
- (k, i, j) is a position in an image, as in the paper: click, its token, and candidate's token.
- `d_x` is the gradient of the loss with respect to `x`.
- An index is cast to `np.uint64` in an inner loop to spare Numba's test for negative indices,
  which would keep the loop from being vectorised.

Numba's cache notices edits to a kernel's own file only. After changing `images`, delete this
folder's `__pycache__`.
"""
