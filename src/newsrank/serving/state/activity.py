"""What readers have done: their histories and the signals. It follows from the seed dataset and the store alone."""

import json
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.data.events import ANONYMOUS, SHOWN, Events
from newsrank.data.formats.tables.visits import RELOAD
from newsrank.serving.state.catalog import Catalog
from newsrank.signals.state import Signals

SNAPSHOT_FORMAT = 1
MAX_HISTORY = 1000
MAX_WAITING = 500_000  # instants; past it, the counters move on without a request to move them
STAND_INS = (
    1 << 16
)  # readers that anonymous reads are filed under, by request id, so that their repeats count once too
TIME, ARTICLE, RECEIVED = range(3)
_NO_READS = np.empty((0, 3), np.int64)


class Activity:
    """Readers are known by `key`, a salted hash, and articles by their rows in the catalog."""

    def __init__(
        self, catalog: Catalog, key: Callable[[str], int], signals: Iterable[Signals]
    ) -> None:
        self.catalog, self.key = catalog, key
        self.signals = {each.kind: each for each in signals}
        self.numbers: dict[int, int] = {}
        self.count = 0
        self.erased: set[int] = set()
        self.seeded = Ragged.of([])  # histories from the dataset, of the first readers
        self.reads: dict[int, Array] = {}
        self.last_received = 0

    def number(self, key: int) -> int:
        if key not in self.numbers:
            self.numbers[key], self.count = self.count, self.count + 1
        return self.numbers[key]

    def describe(self, rows: Array) -> None:
        for signals in self.signals.values():
            signals.describe(rows, self.catalog["market"][rows], self.catalog["born"][rows])

    def feed(self, events: Events, clock: int | None = None) -> None:
        for signals in self.signals.values():
            signals.feed(events)
            if clock is not None or signals.waiting > MAX_WAITING:
                signals.advance(int(events.time[0]) if clock is None else clock)

    def _reader(self, event: Any) -> int:
        if event.reader:
            return self.number(self.key(event.reader))
        if event.request_id and event.kind != SHOWN:
            return self.number(zlib.crc32(event.request_id.encode()) % STAND_INS)
        return ANONYMOUS

    def take(self, rows: Sequence[Any]) -> None:
        """Rows of the store's event table."""
        readers, articles = (
            [self._reader(row) for row in rows],
            self.catalog.add([row.article for row in rows]),
        )
        events = Events.of(
            [row.time for row in rows], readers, articles, [row.kind for row in rows]
        )
        self.feed(events.take(np.lexsort((events.user, events.time))))
        for row, reader, article in zip(rows, readers, articles, strict=True):
            if row.kind != SHOWN and row.reader:
                self._read(reader, row.time, article, row.received)
        self.last_received = rows[-1].received

    def _read(self, reader: int, time: int, article: int, received: int) -> None:
        reads = self.reads.get(reader, _NO_READS)
        same = (reads[:, ARTICLE] == article) & (np.abs(reads[:, TIME] - time) <= RELOAD)
        if same.any():
            if reads[same, TIME].min() <= time:
                return
            reads = reads[~same]
        at = np.searchsorted(reads[:, TIME], time, "right")
        self.reads[reader] = np.concatenate([reads[:at], [[time, article, received]], reads[at:]])[
            -MAX_HISTORY:
        ]

    def history(self, key: int, before: int) -> Array:
        reader = self.numbers.get(key, ANONYMOUS)
        reads = self.reads.get(reader, _NO_READS)
        own = reads[: np.searchsorted(reads[:, TIME], before), ARTICLE].astype(np.int32)
        return np.concatenate([self.seeded[reader], own]) if 0 <= reader < len(self.seeded) else own

    def erase(self, key: int) -> None:
        self.erased.add(key)
        if (reader := self.numbers.pop(key, None)) is not None:
            self.reads.pop(reader, None)
            if reader < len(self.seeded):
                self.seeded[reader][:] = 0
            for signals in self.signals.values():
                signals.erase(reader)

    def expire(self, before: int) -> bool:
        """Forgets reads received before then, and readers of whom nothing is left. Returns whether there were any."""
        if (
            np.concatenate([_NO_READS, *self.reads.values()])[:, RECEIVED].min(initial=before)
            >= before
        ):
            return False
        kept = (
            (reader, reads[reads[:, RECEIVED] >= before]) for reader, reads in self.reads.items()
        )
        self.reads = {reader: reads for reader, reads in kept if len(reads)}
        logged = set(next(iter(self.signals.values())).remembered_readers().tolist())
        self.numbers = {
            key: x
            for key, x in self.numbers.items()
            if x < len(self.seeded) or x in self.reads or x in logged
        }
        return True

    def snapshot(self) -> Callable[[], bytes]:
        """Copies the state now. The slow part, which it returns, can run in another thread."""
        numbers, reads, ids = self.numbers.copy(), self.reads.copy(), self.catalog.ids.copy()
        arrays = {
            f"{kind}/{name}": x
            for kind, signals in self.signals.items()
            for name, x in signals.arrays().items()
        }
        arrays |= {"seeded": self.seeded.values.copy(), "seeded offsets": self.seeded.offsets}
        arrays["counts"] = np.array([self.count, self.last_received])

        def pack() -> bytes:
            arrays["numbers"] = np.array(list(numbers.items()), np.int64).reshape(-1, 2)
            arrays["readers"] = np.array(
                [(reader, len(x)) for reader, x in reads.items()], np.int64
            ).reshape(-1, 2)
            arrays["reads"] = np.concatenate([_NO_READS, *reads.values()])
            return zlib.compress(
                save(arrays | {"ids": np.frombuffer(json.dumps(ids).encode(), np.uint8)}), 1
            )

        return pack

    def restore(self, content: bytes) -> None:
        """Into an empty catalog."""
        arrays = load(zlib.decompress(content))
        self.catalog.add(json.loads(arrays["ids"].tobytes()))
        for kind in self.signals:
            own = {
                name.removeprefix(f"{kind}/"): x
                for name, x in arrays.items()
                if name.startswith(f"{kind}/")
            }
            self.signals[kind] = Signals.restore(own)
        self.count, self.last_received = arrays["counts"].tolist()
        self.numbers = dict(arrays["numbers"].tolist())
        self.seeded = Ragged(arrays["seeded"].copy(), arrays["seeded offsets"])
        offsets = offsets_of(arrays["readers"][:, 1])
        self.reads = {
            reader: arrays["reads"][offsets[at] : offsets[at + 1]]
            for at, reader in enumerate(arrays["readers"][:, 0].tolist())
        }
