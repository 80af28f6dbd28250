"""Saving and restoring the readers' state, as compressed arrays."""

import asyncio
import json
import zlib
from dataclasses import dataclass

import numpy as np
import safetensors.numpy

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.serving.state.readers import NO_READS, ReaderState
from newsrank.signals.state import Signals
from newsrank.store.database import Database
from newsrank.store.seeded_events import kept_seeds
from newsrank.store.snapshots import Snapshot, load_snapshot, save_snapshot

FORMAT = 2  # a worker that finds another format works the state out from the log again


class Snapshots:
    """A worker uses only a snapshot with the same format, kinds of signals and seed datasets."""

    def __init__(self, store: Database, readers: ReaderState) -> None:
        self._store = store
        self._readers = readers
        self._kind = f"{FORMAT}; {sorted(readers.signals)}; {kept_seeds(store)}"
        self.seq = 0  # of the last one that this worker restored or saved

    def restore(self) -> bool:
        """Returns whether the store had one. The article index must still be empty."""
        snapshot = load_snapshot(self._store, self._kind)
        if snapshot is None:
            return False
        _restore(self._readers, snapshot.content)
        self.seq = snapshot.seq
        return True

    async def save(self, seq: int) -> None:
        """Saves the state as it is now, after the change `seq`, unless that is saved already."""
        if seq <= self.seq:
            return
        content = await asyncio.to_thread(_copy(self._readers).pack)
        snapshot = Snapshot(self._kind, seq, content)
        if await asyncio.to_thread(save_snapshot, self._store, snapshot):
            self.seq = seq

    def mark_outdated(self) -> None:
        """The next `save` replaces the stored snapshot, even if the log has not moved."""
        self.seq = 0


@dataclass(frozen=True)
class _Copy:
    """Copying is quick. Packing is slow, and runs in another thread while the state moves on."""

    arrays: dict[str, Array]
    numbers: dict[int, int]
    reads: dict[int, Array]
    article_ids: list[str]

    def pack(self) -> bytes:
        read_counts = [(number, len(reads)) for number, reads in self.reads.items()]
        arrays = self.arrays | {
            "numbers": _pairs(list(self.numbers.items())),
            "readers": _pairs(read_counts),
            "reads": np.concatenate([NO_READS, *self.reads.values()]),
            "ids": np.frombuffer(json.dumps(self.article_ids).encode(), np.uint8),
        }
        return zlib.compress(safetensors.numpy.save(arrays), level=1)


def _pairs(pairs: list[tuple[int, int]]) -> Array:
    return np.array(pairs, np.int64).reshape(-1, 2)


def _copy(readers: ReaderState) -> _Copy:
    arrays = {
        "seeded": readers.seeded_histories.values.copy(),
        "seeded times": readers.seeded_times.copy(),
        "seeded offsets": readers.seeded_histories.offsets,
        "counts": np.array([readers.next_number, readers.last_received]),
    }
    for kind, signals in readers.signals.items():
        for name, array in signals.arrays().items():
            arrays[f"{kind}/{name}"] = array
    return _Copy(arrays, readers.numbers.copy(), readers.reads.copy(), readers.articles.ids.copy())


def _restore(readers: ReaderState, content: bytes) -> None:
    arrays = safetensors.numpy.load(zlib.decompress(content))
    readers.articles.add(json.loads(arrays["ids"].tobytes()))
    for kind in readers.signals:
        readers.signals[kind] = Signals.restore(_with_prefix(arrays, f"{kind}/"))
    readers.next_number, readers.last_received = arrays["counts"].tolist()
    readers.numbers = dict(arrays["numbers"].tolist())
    readers.seeded_histories = Ragged(arrays["seeded"].copy(), arrays["seeded offsets"])
    readers.seeded_times = arrays["seeded times"].copy()
    numbers, read_counts = arrays["readers"].T
    reads = Ragged(arrays["reads"], offsets_of(read_counts))
    readers.reads = {number: reads[i] for i, number in enumerate(numbers.tolist())}


def _with_prefix(arrays: dict[str, Array], prefix: str) -> dict[str, Array]:
    names = [name for name in arrays if name.startswith(prefix)]
    return {name.removeprefix(prefix): arrays[name] for name in names}
