"""A growing table of article states, which moves to disk past a memory budget."""

import math
import mmap
import tempfile
import weakref
from typing import IO

import numpy as np
import torch
from torch import Tensor

from newsrank.core.cache import writable_cache_folder
from newsrank.core.ragged import Array
from newsrank.ops.packed import Packed, Table, take

_GB = 1 << 30
_GROWTH = 4  # generous, since pages that are never touched cost nothing


class _GrowingArray:
    """Lives in memory until some rows don't fit there, and in a mapped file from then on."""

    def __init__(self, like: Array) -> None:
        self.size = 0
        self._buffer = np.empty((0, *like.shape[1:]), like.dtype)
        self._file: IO[bytes] | None = None
        self._map: mmap.mmap | None = None

    @property
    def values(self) -> Array:
        return self._buffer[: self.size]

    @property
    def bytes_in_memory(self) -> int:
        return self.values.nbytes if self._file is None else 0

    def append(self, rows: Array, free_bytes: float = math.inf) -> None:
        if self._file is None and rows.nbytes > max(free_bytes, 0):
            self._move_to_disk()
        if self._file is None:
            self._append_in_memory(rows)
        else:
            self._append_on_disk(rows, self._file)
        self.size += len(rows)

    def release(self) -> None:
        if self._map is not None and hasattr(mmap, "MADV_DONTNEED"):
            self._map.madvise(mmap.MADV_DONTNEED)

    def _move_to_disk(self) -> None:
        folder = writable_cache_folder()  # the system's temporary folder is often in memory
        folder.mkdir(parents=True, exist_ok=True)
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self.values.tofile(self._file)

    def _append_in_memory(self, rows: Array) -> None:
        new_size = self.size + len(rows)
        if new_size > len(self._buffer):
            larger = np.empty((_GROWTH * new_size, *rows.shape[1:]), rows.dtype)
            larger[: self.size] = self.values
            self._buffer = larger
        self._buffer[self.size : new_size] = rows

    def _append_on_disk(self, rows: Array, file: IO[bytes]) -> None:
        rows.tofile(file)
        file.flush()
        self._map = mmap.mmap(file.fileno(), 0)
        shape = (self.size + len(rows), *rows.shape[1:])
        self._buffer = np.frombuffer(self._map, rows.dtype).reshape(shape)


class States:
    """`table` has all `size` rows that were appended, on the CPU."""

    def __init__(self, memory_gb: float) -> None:
        self.table: Table = {}
        self.size = 0
        self._budget = memory_gb * _GB
        self._values: dict[str, _GrowingArray] = {}
        self._offsets: dict[str, _GrowingArray] = {}  # of the packed columns

    def append(self, table: Table) -> None:
        grown: Table = {}
        for name, column in table.items():
            if isinstance(column, Packed):
                values = self._append_values(name, column.values)
                grown[name] = Packed(values, self._append_offsets(name, column.offsets))
            else:
                grown[name] = self._append_values(name, column)
        self.table = grown
        self.size += len(column)

    def take(self, rows: Array) -> Table:
        taken = take(self.table, rows)
        self.release()
        return taken

    def release(self) -> None:
        """Lets go of the pages that reading `table` brought in from disk."""
        for stored in self._values.values():
            stored.release()

    def _append_values(self, name: str, values: Tensor) -> Tensor:
        rows = values.detach().cpu().numpy()
        used_bytes = sum(stored.bytes_in_memory for stored in self._values.values())
        stored = self._values.setdefault(name, _GrowingArray(like=rows))
        stored.append(rows, free_bytes=self._budget - used_bytes)
        return torch.from_numpy(stored.values)

    def _append_offsets(self, name: str, offsets: Array) -> Array:
        stored = self._offsets.setdefault(name, _GrowingArray(like=offsets))
        if stored.size == 0:
            stored.append(offsets)
        else:
            items_before = stored.values[-1]
            stored.append(items_before + offsets[1:])
        return stored.values
