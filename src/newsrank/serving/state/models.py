"""Which models a worker has loaded: at its start, and as swaps and flights call for others."""

import asyncio
from collections import deque
from collections.abc import Callable

from newsrank.core.errors import Conflict, UserError
from newsrank.core.progress import log
from newsrank.models.base import Model
from newsrank.models.scorer import ARTICLES_PER_BATCH
from newsrank.serving.logs import log_failure
from newsrank.serving.state.loaded_model import LoadedModel
from newsrank.serving.state.readers import ReaderState
from newsrank.serving.state.tasks import Tasks
from newsrank.serving.state.versions import BASELINES, EXTERNAL, open_stored
from newsrank.store.control import Control
from newsrank.store.models import StoredModel

RESERVED_VERSIONS = 10  # the most arms that a flight has


class ModelManager:
    def __init__(
        self, readers: ReaderState, get_control: Callable[[], Control], tasks: Tasks, device: str
    ) -> None:
        self.ready: dict[str, LoadedModel] = {}  # by version
        self.failures: dict[str, str] = {}  # by version: why it can't be loaded
        self._readers = readers
        self._articles = readers.articles
        self._get_control = get_control
        self._tasks = tasks
        self._device = device
        self._loading: dict[str, asyncio.Task[None]] = {}
        # Not in use yet, but about to be, as the arms of a flight that is being started are.
        self._reserved: deque[str] = deque(maxlen=RESERVED_VERSIONS)

    def version_for(self, market: str) -> str:
        """The market's version or, while that is still loading, the last one that is ready."""
        versions = self._get_control().versions_for(market)
        if versions[-1] in self._loading:
            for version in reversed(versions):
                if version in self.ready:
                    return version
        return versions[-1]

    def versions_in_use(self) -> set[str]:
        """Those that are served, or are in a running flight."""
        control = self._get_control()
        versions = set(control.served.values())
        for flight in control.flights:
            versions.update(arm.version for arm in flight.arms)
        return versions - {EXTERNAL}

    def open_others_in_use(self, opened: set[str]) -> dict[str, Model]:
        """At the start: the models in use besides `opened`. One that fails stops nothing."""
        models = {}
        for version in self.versions_in_use() - opened:
            try:
                models[version] = open_stored(self._get_control().models[version], self._device)
            except (UserError, OSError) as error:
                self._note_failure(version, error)
        return models

    async def start(self, models: dict[str, Model]) -> None:
        """Makes opened models ready, before the worker takes any request."""
        for version, model in models.items():
            loaded = LoadedModel(version, model, self._articles)
            self.ready[version] = loaded
            if version not in BASELINES:
                count = len(loaded.outdated_rows())
                log.info("%s is encoding %s articles", loaded.name, f"{count:,}")
            await loaded.encode_outdated(batch_size=ARTICLES_PER_BATCH)
            loaded.warm_up()

    def encode_changes(self, after_seq: int) -> asyncio.Task[None]:
        """Has every model encode the articles that changed after `after_seq`."""
        return self._tasks.spawn("Encoding articles", self._encode_changes(after_seq))

    async def _encode_changes(self, after_seq: int) -> None:
        encodings = [model.encode_outdated(after_seq) for model in self.ready.values()]
        await asyncio.gather(*encodings)

    def load_missing(self) -> None:
        """Starts to load the models in use that are not ready, also those that failed before."""
        self.failures.clear()
        for version in self.versions_in_use() - self.ready.keys():
            self._start_loading(self._get_control().models[version])

    async def require(self, version: str, new: StoredModel | None = None) -> None:
        """Waits until a version is ready. `new` describes one that the store may not know yet.

        Raises:
            UserError: It can't be loaded.
        """
        if version == EXTERNAL:
            return
        self._reserved.append(version)
        if version in self.ready:
            return
        await asyncio.shield(self._start_loading(new or self._get_control().models[version]))
        if version not in self.ready:
            raise UserError(f"{version} can't be served: {self.failures.get(version)}")

    def _start_loading(self, stored: StoredModel) -> asyncio.Task[None]:
        if stored.version not in self._loading:
            self._loading[stored.version] = self._tasks.spawn("Loading a model", self._load(stored))
        return self._loading[stored.version]

    async def _load(self, stored: StoredModel) -> None:
        try:
            loaded = await self._open_and_encode(stored)
            self._unload_unused()
            self.ready[stored.version] = loaded
        except Exception as error:  # the model that was being served goes on
            self._note_failure(stored.version, error)
        finally:
            del self._loading[stored.version]

    async def _open_and_encode(self, stored: StoredModel) -> LoadedModel:
        model = await asyncio.to_thread(open_stored, stored, self._device)
        if model.new_signals().kind not in self._readers.signals:
            raise Conflict(
                "Its delay or half_life needs counters that aren't kept. "
                "Restart the server with it."
            )
        loaded = await asyncio.to_thread(LoadedModel, stored.version, model, self._articles)
        await loaded.encode_outdated()
        await asyncio.to_thread(loaded.warm_up)
        await loaded.encode_outdated()  # the articles that came during the warm-up
        return loaded

    def _unload_unused(self) -> None:
        kept = self.versions_in_use() | set(BASELINES) | set(self._reserved)
        for versions in self._get_control().deployments.values():
            kept.update(versions[-2:])  # the one before too, so that a rollback is quick
        self.ready = {version: model for version, model in self.ready.items() if version in kept}

    def _note_failure(self, version: str, error: Exception) -> None:
        self.failures[version] = str(error)
        # A message that quotes another error might name one of the model's readers.
        is_own_message = isinstance(error, UserError) and error.__cause__ is None
        reason = str(error) if is_own_message else "GET /v1/models says why."
        log_failure(f"{version} can't be served: {reason}", error)
