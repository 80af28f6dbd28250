"""Keeping what a frozen language model made of each text."""

import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from newsrank.core.cache import BlobCache
from newsrank.core.ragged import Ragged

_KEY_BYTES = 20


def cached_per_text(
    cache: BlobCache, prefix: bytes, tokens: Ragged, compute: Callable[[Ragged], Sequence[Tensor]]
) -> list[Tensor]:
    """Each text's result, flattened. `compute` gets each text that the cache lacks, once.

    `prefix` must tell apart everything but the tokens that a result depends on.
    """
    keys = [_key(prefix + tokens[row].tobytes()) for row in range(len(tokens))]
    found: dict[bytes, bytes] = {}
    missing_rows: dict[bytes, int] = {}
    for row, (key, blob) in enumerate(zip(keys, cache.get(keys), strict=True)):
        if blob is None:
            missing_rows[key] = row
        else:
            found[key] = blob

    if missing_rows:
        results = compute(tokens.take(np.array(list(missing_rows.values()))))
        blobs = [result.cpu().numpy().tobytes() for result in results]
        computed = dict(zip(missing_rows, blobs, strict=True))
        cache.put(computed.items())
        found.update(computed)
    return [torch.tensor(np.frombuffer(found[key], np.float32)) for key in keys]


def _key(content: bytes) -> bytes:
    return hashlib.sha256(content).digest()[:_KEY_BYTES]
