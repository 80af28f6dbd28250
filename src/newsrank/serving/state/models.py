"""Which models a worker has loaded: at its start, and as swaps and flights call for others."""

import asyncio
from collections import deque
from collections.abc import Callable, Collection
from pathlib import Path

import numpy as np

from newsrank.core.errors import Conflict, UserError
from newsrank.core.progress import log
from newsrank.models.base import Model
from newsrank.models.scorer import ARTICLES_PER_BATCH
from newsrank.serving.logs import log_failure
from newsrank.serving.metrics import Metrics
from newsrank.serving.state.copies import CopiedModel, copy_folder, hold_copy, open_version
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.serving.state.readers import ReaderState
from newsrank.serving.state.tasks import Tasks
from newsrank.serving.state.versions import BASELINES, EXTERNAL
from newsrank.store import copies
from newsrank.store.control import Control
from newsrank.store.database import OUTAGE_ERRORS, Database
from newsrank.store.models import StoredModel

RESERVED_VERSIONS = 10  # the most arms that a flight has
OUTAGE_PAUSE = 1  # seconds between attempts to read a copy
NAMED_ARTICLES = 10  # in the answer to a PUT whose articles can't be encoded


class ModelManager:
    def __init__(
        self,
        store: Database,
        readers: ReaderState,
        get_control: Callable[[], Control],
        tasks: Tasks,
        metrics: Metrics,
        device: str,
    ) -> None:
        self.ready: dict[str, LoadedModel] = {}  # by version
        self.failures: dict[str, str] = {}  # by version: why it can't be loaded
        self._store = store
        self._readers = readers
        self._articles = readers.articles
        self._get_control = get_control
        self._tasks = tasks
        self._metrics = metrics
        self._device = device
        self._loading: dict[str, asyncio.Task[None]] = {}
        self._settled = get_control()  # as it was when no served version was still loading
        # Not in use yet, but about to be, as the arms of a flight that is being started are.
        self._reserved: deque[str] = deque(maxlen=RESERVED_VERSIONS)
        # One at a time each, so that they leave threads for the writes of requests.
        self._copying = asyncio.Lock()
        self._pruning = asyncio.Lock()

    def version_for(self, market: str) -> str:
        """The market's version or, while that is still loading, the one that it had before."""
        versions = self._get_control().versions_for(market)
        if versions[-1] in self._loading:
            before = self._settled.versions_for(market)[-1]
            for version in (before, *reversed(versions)):
                if version in self.ready:
                    return version
        return versions[-1]

    def versions_in_use(self) -> set[str]:
        """Those that are served, or are in a running flight."""
        return self._get_control().versions_in_use - {EXTERNAL}

    def _ready_in_use(self) -> list[LoadedModel]:
        in_use = self.versions_in_use()
        return [model for version, model in self.ready.items() if version in in_use]

    def open_others_in_use(self, opened: set[str]) -> dict[str, Model]:
        """At the start: the models in use besides `opened`. One that fails stops nothing."""
        models = {}
        for version in self.versions_in_use() - opened:
            stored = self._get_control().models[version]
            try:
                models[version] = open_version(self._store, stored, self._device)
            except (UserError, OSError) as error:
                self._note_failure(version, error)
        return models

    async def start(self, models: dict[str, Model]) -> None:
        """Makes opened models ready, before the worker takes any request."""
        for version, model in models.items():
            loaded = self._as_loaded(version, model)
            self._make_ready(loaded)
            if version not in BASELINES:
                count = len(loaded.outdated_rows())
                log.info("%s is encoding %s articles", loaded.name, f"{count:,}")
            await loaded.encode_outdated(batch_size=ARTICLES_PER_BATCH)
            loaded.warm_up()
        self._settled = self._get_control()

    def _as_loaded(self, version: str, model: Model) -> LoadedModel:
        return LoadedModel(version, model, self._readers, self._metrics)

    def _make_ready(self, loaded: LoadedModel) -> None:
        loaded.readers.erase(self._readers.erased_keys)
        self.ready[loaded.version] = loaded

    def erase_readers(self, keys: Collection[int]) -> None:
        for model in self.ready.values():
            model.readers.erase(keys)

    def start_encoding(self, after_seq: int) -> asyncio.Task[None]:
        """Has every model encode the articles that changed after `after_seq`."""
        return self._tasks.spawn("Encoding articles", self._encode(after_seq))

    async def _encode(self, after_seq: int) -> None:
        encodings = [model.encode_outdated(after_seq) for model in self.ready.values()]
        await asyncio.gather(*encodings)

    async def encode_changes(self, after_seq: int, ids: Collection[str]) -> None:
        """Waits until a PUT's articles are encoded.

        Args:
            after_seq: Where the log stood before the PUT.
            ids: The PUT's.

        Raises:
            Conflict: A model in use can't encode some of them.
        """
        seqs = self._articles.columns.seq
        rows = self._articles.find(ids)
        for model in self._ready_in_use():
            # An article that is sent again keeps its seq, and may still be waiting.
            waiting = np.intersect1d(model.outdated_rows(), rows)
            after_seq = int(seqs[waiting].min(initial=after_seq + 1)) - 1
        await asyncio.shield(self.start_encoding(after_seq))
        for model in self._ready_in_use():
            failed = np.intersect1d(model.failed_rows(), rows)
            if len(failed):
                some = ", ".join(repr(self._articles.ids[row]) for row in failed[:NAMED_ARTICLES])
                raise Conflict(
                    f"All of the articles are stored, but {model.version} can't encode "
                    f"{len(failed):,} of them ({some}). It keeps trying, and until then leaves "
                    "them out, or ranks them by their earlier text. The server's log has the error."
                )

    def count_unencoded(self) -> int:
        """The articles that some model in use has failed to encode."""
        rows = set()
        for model in self._ready_in_use():
            rows.update(model.failed_rows().tolist())
        return len(rows)

    def retry_encoding(self) -> None:
        for model in self.ready.values():
            if model.is_due_for_retry():
                self._tasks.spawn("Encoding articles again", model.retry_failed())

    def load_missing(self) -> None:
        """Starts to load the models in use that are not ready, also those that failed before."""
        self.failures.clear()
        for version in self.versions_in_use() - self.ready.keys():
            self._start_loading(self._get_control().models[version])
        self._note_if_settled()

    def _note_if_settled(self) -> None:
        control = self._get_control()
        if self._loading.keys().isdisjoint(control.served.values()):
            self._settled = control

    async def load_folder(self, folder: Path) -> StoredModel:
        """Copies a folder's model into the store, and waits until it is ready.

        Raises:
            UserError: It can't be loaded.
        """
        try:
            async with self._copying:
                copied = await asyncio.to_thread(copy_folder, self._store, folder, self._device)
        except OUTAGE_ERRORS:
            raise
        except Exception as error:  # a plug-in may raise anything
            log_failure(f"{folder.name} can't be served. The request's answer says why.", error)
            raise UserError(f"{folder.name} can't be served: {error}") from error
        await self._require(copied)
        return copied.stored

    async def require(self, version: str) -> None:
        """Waits until a known version is ready here, and can be loaded by every other worker.

        Raises:
            UserError: It can't be loaded.
        """
        if version != EXTERNAL and version not in BASELINES:
            await self._require(CopiedModel(self._get_control().models[version], opened=None))

    async def _require(self, model: CopiedModel) -> None:
        version = model.stored.version
        self._reserved.append(version)
        if version not in self.ready:
            await asyncio.shield(self._start_loading(model.stored, model.opened))
        if version not in self.ready:
            raise UserError(f"{version} can't be served: {self.failures.get(version)}")
        await asyncio.to_thread(hold_copy, self._store, model.stored)

    async def prune_copies(self) -> None:
        async with self._pruning:
            await asyncio.to_thread(copies.prune, self._store)

    def _start_loading(
        self, stored: StoredModel, opened: Model | None = None
    ) -> asyncio.Task[None]:
        if stored.version not in self._loading:
            loading = self._load(stored, opened)
            self._loading[stored.version] = self._tasks.spawn("Loading a model", loading)
        return self._loading[stored.version]

    async def _load(self, stored: StoredModel, opened: Model | None) -> None:
        try:
            model = await self._open(stored) if opened is None else opened
            loaded = await self._encode_all(stored.version, model)
            self._unload_unused()
            self._make_ready(loaded)
        except Exception as error:  # the model that was being served goes on
            self._note_failure(stored.version, error)
        finally:
            del self._loading[stored.version]
            self._note_if_settled()

    async def _open(self, stored: StoredModel) -> Model:
        """For a version in use, it waits out an outage of the store."""
        while True:
            try:
                return await asyncio.to_thread(open_version, self._store, stored, self._device)
            except OUTAGE_ERRORS:
                if stored.version not in self.versions_in_use():
                    raise
            await asyncio.sleep(OUTAGE_PAUSE)

    async def _encode_all(self, version: str, model: Model) -> LoadedModel:
        if model.new_signals().kind not in self._readers.signals:
            raise Conflict(
                "Its delay or half_life needs counters that aren't kept. Restart the server "
                "with its folder on the command line, and then choose it again."
            )
        loaded = await asyncio.to_thread(self._as_loaded, version, model)
        await loaded.encode_outdated()
        fails_on_most = 2 * len(loaded.failed_rows()) > self._articles.count_undeleted()
        if fails_on_most and version not in self.versions_in_use():
            raise Conflict("It can't encode most of the articles. The server's log has the error.")
        await asyncio.to_thread(loaded.warm_up)
        await loaded.encode_outdated()  # the articles that came during the warm-up
        return loaded

    def _unload_unused(self) -> None:
        kept = self.versions_in_use() | set(BASELINES) | set(self._reserved)
        kept.update(self._settled.served.values())
        for versions in self._get_control().deployments.values():
            kept.update(versions[-2:])  # the one before too, so that a rollback is quick
        self.ready = {version: model for version, model in self.ready.items() if version in kept}

    def _note_failure(self, version: str, error: Exception) -> None:
        self.failures[version] = str(error)
        # A message that quotes another error might name one of the model's readers.
        is_own_message = isinstance(error, UserError) and error.__cause__ is None
        reason = str(error) if is_own_message else "GET /v1/models says why."
        log_failure(f"{version} can't be served: {reason}", error)
