"""A growing table of article states, which moves to disk past a memory budget."""

import mmap
import tempfile
import weakref
from typing import IO

import numpy as np
import torch

from newsrank.core.cache import cache_folder
from newsrank.core.ragged import Array
from newsrank.ops.packed import Packed, Table, take

GB = 1 << 30


class _Column:
    def __init__(self, first: Array) -> None:
        self.buffer, self.size = np.empty((0, *first.shape[1:]), first.dtype), 0
        self.file: IO[bytes] | None = None
        self.map: mmap.mmap | None = None

    def append(self, rows: Array, room: float) -> None:
        size = self.size + len(rows)
        if self.file is None and rows.nbytes > max(room, 0):
            cache_folder().mkdir(
                parents=True, exist_ok=True
            )  # the system's temporary folder is often in memory
            self.file = tempfile.TemporaryFile(dir=cache_folder())  # noqa: SIM115
            weakref.finalize(self, self.file.close)
            self.buffer[: self.size].tofile(self.file)
        if self.file:
            rows.tofile(self.file)
            self.file.flush()
            self.map = mmap.mmap(self.file.fileno(), 0)
            self.buffer = np.frombuffer(self.map, rows.dtype).reshape(size, *rows.shape[1:])
        else:
            if size > len(self.buffer):  # pages that are never touched cost nothing
                old, self.buffer = self.buffer, np.empty((4 * size, *rows.shape[1:]), rows.dtype)
                self.buffer[: self.size] = old[: self.size]
            self.buffer[self.size : size] = rows
        self.size = size

    @property
    def values(self) -> Array:
        return self.buffer[: self.size]


class States:
    def __init__(self, memory_gb: float) -> None:
        self.budget = memory_gb * GB
        self.table: Table = {}
        self.size = 0
        self._columns: dict[str, _Column] = {}
        self._offsets: dict[str, _Column] = {}

    def append(self, table: Table) -> None:
        grown = {}
        for name, column in table.items():
            values = (
                (column.values if isinstance(column, Packed) else column).detach().cpu().numpy()
            )
            held = sum(
                stored.values.nbytes for stored in self._columns.values() if stored.file is None
            )
            stored = self._columns.setdefault(name, _Column(values))
            start = stored.size
            stored.append(values, self.budget - held)
            grown[name] = torch.from_numpy(stored.values)
            if isinstance(column, Packed):
                offsets = self._offsets.setdefault(name, _Column(column.offsets))
                offsets.append(start + column.offsets[bool(offsets.size) :], np.inf)
                grown[name] = Packed(grown[name], offsets.values)  # type: ignore[assignment]
        self.table = grown
        self.size += len(column)

    def take(self, rows: Array) -> Table:
        taken = take(self.table, rows)
        self.release()
        return taken

    def release(self) -> None:
        """Lets go of the pages that reading `table` brought in from disk."""
        for column in self._columns.values():
            if column.map is not None and hasattr(mmap, "MADV_DONTNEED"):
                column.map.madvise(mmap.MADV_DONTNEED)
