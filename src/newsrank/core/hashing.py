"""Chance that repeats: the same in every process, batch and release."""

import zlib
from collections.abc import Iterable

import numpy as np

from newsrank.core.ragged import Array


def hash_ids(ids: Iterable[str]) -> Array:
    return np.fromiter(map(hash_id, ids), np.int64)


def mix(a: Array, b: Array | int) -> Array:
    """A hash of both, by SplitMix64's finaliser."""
    x = a.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15) + np.asarray(b).astype(np.uint64)
    for shift, factor in (30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB):
        x = (x ^ x >> np.uint64(shift)) * np.uint64(factor)
    return (x ^ x >> np.uint64(31)).view(np.int64)


def hash_id(id: str) -> int:
    return zlib.crc32(id.encode())
