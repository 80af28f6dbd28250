"""Chance that repeats: the same in every process, batch and release."""

import zlib
from collections.abc import Iterable

import numpy as np

from newsrank.core.ragged import Array

# The constants of SplitMix64.
_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_FIRST_FACTOR = np.uint64(0xBF58476D1CE4E5B9)
_SECOND_FACTOR = np.uint64(0x94D049BB133111EB)

_FRACTION_BITS = 53  # all that a float64 holds


def hash_id(id: str) -> int:
    return zlib.crc32(id.encode())


def hash_ids(ids: Iterable[str]) -> Array:
    return np.fromiter(map(hash_id, ids), np.int64)


def mix(a: Array, b: Array | int) -> Array:
    """A hash of both, by SplitMix64's finaliser."""
    bits = a.astype(np.uint64) * _GOLDEN_GAMMA + np.asarray(b).astype(np.uint64)
    bits = _xor_shift(bits, 30) * _FIRST_FACTOR
    bits = _xor_shift(bits, 27) * _SECOND_FACTOR
    return _xor_shift(bits, 31).view(np.int64)


def as_fractions(hashes: Array) -> Array:
    """The hashes that `mix` gave, as numbers spread evenly from 0 to 1."""
    top_bits = hashes.view(np.uint64) >> np.uint64(64 - _FRACTION_BITS)
    return top_bits / 2.0**_FRACTION_BITS


def _xor_shift(bits: Array, places: int) -> Array:
    return bits ^ (bits >> np.uint64(places))
