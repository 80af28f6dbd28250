"""The models that a worker has loaded, each with its encodings of the catalog."""

import asyncio
import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import torch

from newsrank.core.errors import UserError
from newsrank.core.output import read_manifest
from newsrank.core.progress import log
from newsrank.core.ragged import Array, grown
from newsrank.core.time import now
from newsrank.data.events import ANONYMOUS, CLICK, Events
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.registry import entry
from newsrank.models.scorer import ARTICLES_PER_BATCH, Scorer
from newsrank.models.storage import FORMAT, load_model_folder
from newsrank.ops.packed import Table, to_device
from newsrank.ranking.choose import Visit, offer
from newsrank.ranking.pool import Pool
from newsrank.serving.state.catalog import UNKNOWN, Catalog

# A server has no training split, so its `popular` is the most read of the last days.
BASELINES: dict[str, tuple[str, dict[str, Any]]] = {
    name: (name, {}) for name in ("trending", "recent", "random")
}
BASELINES["popular"] = "trending", {"half_life": 48}
FALLBACK, EXTERNAL = "trending", "external"
ENCODED_AT_ONCE = 128  # while serving; an article sent meanwhile waits for one such batch


def version_of(folder: Path) -> str:
    """The folder's name and a hash of its files."""
    digest = hashlib.sha256()
    for name in read_manifest(folder, "model", FORMAT)["files"]:
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return f"{folder.name}@{digest.hexdigest()[:10]}"


def open_version(version: str, path: str, device: str) -> Model:
    if version in BASELINES:
        name, settings = BASELINES[version]
        return entry(name).build(entry(name).settings.parse(settings), Prepared(None))
    if version_of(Path(path)) != version:
        raise UserError(
            f"{path} no longer holds {version}. Put that model back, or swap in another."
        )
    return load_model_folder(path, device).model


def _give_way() -> None:
    """Answers come before encoding. Only Linux sets the priority of one thread."""
    if sys.platform == "linux":
        os.nice(10)


class Engine:
    """An article can be ranked once it is encoded. That happens in the engine's own thread, so answers don't wait."""

    def __init__(self, version: str, model: Model, catalog: Catalog) -> None:
        self.version = version
        self.name = version.rpartition("@")[0] or version
        self.model = model
        self.catalog = catalog
        self.signals = model.new_signals().kind
        self.scorer = Scorer(model, catalog.frame(np.array([UNKNOWN])))
        self.scorer.require(np.array([UNKNOWN]))
        self.encoded = np.zeros(1, np.int64)  # the seq of each article's encoding
        self.changes = 0
        self._placed = 1
        self._turn = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, f"encode {self.name}", _give_way)

    def place(self) -> None:
        """Lets new rows of the catalog be scored, as blank articles, until they are encoded."""
        if self._placed < len(self.catalog):
            rows = np.arange(self._placed, len(self.catalog))
            self.scorer.put(rows, self.catalog["hash"][rows], None)
            self.encoded, self._placed = grown(self.encoded, len(self.catalog)), len(self.catalog)

    def waiting(self) -> Array:
        """The articles to encode, the latest change first."""
        self.place()
        rows = np.flatnonzero(self.encoded[: len(self.catalog)] != self.catalog["seq"])
        return rows[np.argsort(-self.catalog["seq"][rows])]

    def _encode(self, articles: pl.DataFrame) -> Table:
        with torch.no_grad():
            return self.model.encode(to_device(self.model.features(articles), self.model.device))

    async def catch_up(self, since: int = 0, batch: int = ENCODED_AT_ONCE) -> None:
        """Encodes the articles that changed after the seq `since`."""
        while True:
            async with self._turn:
                rows = self.waiting()[:batch]
                if not len(rows := rows[self.catalog["seq"][rows] > since]):
                    return
                seqs, articles = self.catalog["seq"][rows], self.catalog.frame(rows)
                table = None
                try:
                    table = await asyncio.get_running_loop().run_in_executor(
                        self._thread, self._encode, articles
                    )
                except Exception as error:  # they are ranked as blank articles, and the rest go on
                    log.error(
                        "%s can't encode %d articles: %s",
                        self.version,
                        len(rows),
                        type(error).__name__,
                    )
                self.scorer.put(rows, self.catalog["hash"][rows], table)
                self.encoded[rows], self.changes = seqs, self.changes + 1

    async def start(self) -> None:
        if self.version not in BASELINES:
            log.info("%s is encoding %s articles", self.name, f"{len(self.waiting()):,}")
        await self.catch_up(batch=ARTICLES_PER_BATCH)

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reader waits for that."""
        rows, signals = np.array([UNKNOWN]), self.model.new_signals()
        visit = Visit("", ANONYMOUS, now(), rows.astype(np.int32))
        signals.feed(Events.of(visit.time, 0, UNKNOWN, CLICK))
        signals.erase(0)
        self.scorer(
            offer(self.scorer, signals, Pool.of(signals, rows, signals.births(visit.time)), visit)
        )
