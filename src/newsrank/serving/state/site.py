"""One worker's view of the store. Only the event loop's thread changes it."""

import asyncio
import time
from collections import deque
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy.exc import SQLAlchemyError

from newsrank.core.errors import Conflict, UserError
from newsrank.core.progress import log
from newsrank.data.load import load, split_market
from newsrank.models.registry import load_plugin
from newsrank.ranking.pool import Pool
from newsrank.serving.metrics import Metrics
from newsrank.serving.options import Options
from newsrank.serving.state.activity import SNAPSHOT_FORMAT, Activity
from newsrank.serving.state.catalog import Catalog
from newsrank.serving.state.engines import BASELINES, EXTERNAL, Engine, open_version, version_of
from newsrank.serving.state.seeding import archive, seed_activity
from newsrank.store import control
from newsrank.store.articles import seed_articles
from newsrank.store.changes import Changes, changes_after
from newsrank.store.control import Control, read_control
from newsrank.store.database import Database
from newsrank.store.readers import load_snapshot

CHANGES_AT_ONCE, CHANGES_AT_START = 500, 50_000
PATIENCE = 0.25  # seconds that an answer waits for the store, or for a few new articles
FEW_ARTICLES = 16


class Site:
    def __init__(self, options: Options) -> None:
        self.options, self.store, self.metrics = options, Database(options.store), Metrics()
        self.catalog, self.control = Catalog(), Control()
        self.engines: dict[str, Engine] = {}  # by version, once they are ready
        self.loading: dict[str, asyncio.Task[None]] = {}
        self.failures: dict[str, str] = {}
        self.archive: Pool | None = None
        self.seq, self.is_up = 0, True
        self._tasks: set[asyncio.Task[Any]] = set()
        self._required: deque[str] = deque(
            maxlen=10
        )  # about to be put to use, as the arms of a flight are
        self._thread = ThreadPoolExecutor(1, "follow")
        self._polling: asyncio.Task[None] | None = None
        self._wait_until = np.inf  # past this moment, the poll under way is not worth waiting for
        self._next_poll: asyncio.Task[None] | None = None
        self._encoding: asyncio.Future[Any] | None = None

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def start(self) -> None:
        for plugin in self.options.plugins:
            load_plugin(plugin)
        models = self._open_models()
        self.activity = Activity(
            self.catalog, self.store.key, (model.new_signals() for model in models.values())
        )
        data = load(self.options.dataset) if self.options.dataset else None
        self.snapshot_kind = (
            f"{SNAPSHOT_FORMAT}; {sorted(self.activity.signals)}; {data and data.fingerprint}"
        )
        if data:
            seed_articles(self.store, data)
        self.snapshot_seq, content = load_snapshot(self.store, self.snapshot_kind) or (0, b"")
        if content:
            self.activity.restore(content)
        elif data and data.report.get("store") != self.store.key(
            ""
        ):  # the store's own export would count twice
            seed_activity(self.activity, data)
        restored, more = self.snapshot_seq, True
        while more:
            changes = changes_after(self.store, self.seq, CHANGES_AT_START, restored)
            self._apply(changes, restored)
            more = changes.more
        log.info(
            "Took %s changes from the store%s",
            f"{self.seq - restored:,}",
            " after its snapshot" if content else "",
        )
        self.archive = archive(data, self.catalog, self.options.max_age) if data else None
        for version, model in models.items():
            self.engines[version] = Engine(version, model, self.catalog)
            await self.engines[version].start()
            self.engines[version].warm_up()

    def _open_models(self) -> dict[str, Any]:
        """Those of the command line, which must open, and those that the store has in use."""
        models, markets = {name: open_version(name, "", "cpu") for name in BASELINES}, set()
        for market, folder in map(split_market, self.options.models):
            path = Path(folder).expanduser().resolve()
            version = version_of(path)
            models[version] = open_version(version, str(path), self.options.device)
            control.add_model(self.store, path.name, str(path), version)
            if market not in markets:
                markets.add(market)
                control.deploy(self.store, market, version, at_start=True)
        with self.store.engine.connect() as db:
            self.control = read_control(db)
        for version in self.in_use() - models.keys():
            try:
                models[version] = open_version(
                    version, self.control.models[version].path, self.options.device
                )
            except (UserError, OSError) as error:
                self._failed(version, error)
        return models

    def _failed(self, version: str, error: Exception) -> None:
        self.failures[version] = str(error)
        log.error("%s can't be served: %s", version, error)

    def in_use(self, earlier: int = 0) -> set[str]:
        """The versions that are served or in a flight, and `earlier` ones before each market's."""
        served = {
            version
            for versions in self.control.deployments.values()
            for version in versions[-1 - earlier :]
        }
        return (
            served | {arm["version"] for flight in self.control.flights for arm in flight.arms}
        ) - {EXTERNAL}

    def _apply(self, changes: Changes, restored: int = 0) -> None:
        if changes.articles:
            self.activity.describe(self.catalog.update(changes.articles))
        for erasure in changes.erasures:  # first: the events that are left came after it
            if erasure.seq > restored:
                self.activity.erase(erasure.key)
            self.activity.erased.add(erasure.key)
        if changes.events:
            self.activity.take(changes.events)
        self.control, self.seq = changes.control or self.control, changes.seq

    async def _poll(self) -> None:
        """Polls run one at a time, and all who ask meanwhile share the next."""
        if self._polling:
            await asyncio.wait([self._polling])
        self._polling, self._next_poll = self._next_poll, None
        run, self._wait_until = (
            asyncio.get_running_loop().run_in_executor,
            time.monotonic() + PATIENCE,
        )
        try:
            more = self.store.is_local or await run(self._thread, self.store.head) > self.seq
            while more:
                changes = await run(
                    self._thread, changes_after, self.store, self.seq, CHANGES_AT_ONCE
                )
                if changes.seq > self.seq:
                    self._apply(changes)
                    self._tend_engines(changes)
                if more := changes.more:
                    self._wait_until = 0
        except SQLAlchemyError as error:
            if self.is_up:
                log.error(
                    "The store can't be reached (%s). Answers go on; writes get 503.",
                    type(error).__name__,
                )
            self.is_up = False
        else:
            if not self.is_up:
                log.info("The store is back.")
            self.is_up = True
        finally:
            self._polling, self._wait_until = None, np.inf

    def follow(self) -> asyncio.Task[None]:
        """Ends when all that was committed before this call has been taken in."""
        self._next_poll = self._next_poll or self.spawn(self._poll())
        return self._next_poll

    def _is_current(self) -> bool:
        with suppress(SQLAlchemyError):  # an SQLite read never waits, so it needs no thread
            return self.store.is_local and self.store.head() == self.seq
        return False

    async def fresh(self) -> None:
        """Before an answer. Neither a store that is slow or down nor a bulk upload holds it up."""
        if self.is_up and time.monotonic() < self._wait_until and not self._is_current():
            await asyncio.wait([self.follow()], timeout=PATIENCE)
        else:
            await asyncio.sleep(0)  # lets the requests behind this one be counted
        if self._encoding and not self._encoding.done():
            await asyncio.wait([self._encoding], timeout=PATIENCE)

    def _tend_engines(self, changes: Changes) -> None:
        if changes.articles:
            encoding = self.spawn(self.encode(changes.articles[0].seq - 1))
            self._encoding = (
                encoding if len(changes.articles) <= FEW_ARTICLES and not changes.more else None
            )
        if changes.control:
            self.failures.clear()
            for version in self.in_use() - self.engines.keys():
                self.load(version, self.control.models[version].path)

    async def encode(self, since: int) -> None:
        await asyncio.gather(*(engine.catch_up(since) for engine in list(self.engines.values())))

    def load(self, version: str, path: str) -> asyncio.Task[None]:
        if version not in self.loading:
            self.loading[version] = self.spawn(self._load(version, path))
        return self.loading[version]

    async def _load(self, version: str, path: str) -> None:
        try:
            model = await asyncio.to_thread(open_version, version, path, self.options.device)
            if model.new_signals().kind not in self.activity.signals:
                raise Conflict(
                    "Its delay or half_life needs counters that aren't kept. Restart the server with it."
                )
            engine = await asyncio.to_thread(Engine, version, model, self.catalog)
            await engine.catch_up()
            await asyncio.to_thread(engine.warm_up)
            await engine.catch_up()
            kept = self.in_use(earlier=1) | set(BASELINES)
            self.engines = {
                name: other
                for name, other in self.engines.items()
                if name in kept or name in self._required
            }
            self.engines[version] = engine
        except Exception as error:  # the model that was being served goes on
            self._failed(version, error)
        finally:
            del self.loading[version]

    async def require(self, version: str, path: str) -> None:
        self._required.append(version)
        if version not in self.engines:
            await asyncio.shield(self.load(version, path))
            if version not in self.engines:
                raise UserError(f"{version} can't be served: {self.failures.get(version)}")

    def gauges(self, now: int) -> dict[str, tuple[str, float]]:
        last = self.activity.last_received
        return {
            "last_event_age_seconds": (
                "Since the last event was received",
                (now - last) / 1e6 if last else np.inf,
            ),
            "store_up": ("Whether the store answers", self.is_up),
            "articles": (
                "Articles known and not deleted",
                int(np.sum((self.catalog["seq"] > 0) > self.catalog["deleted"])),
            ),
            "models_failed": (
                "Models in use that can't be loaded",
                len(self.in_use() & self.failures.keys()),
            ),
        }

    async def stop(self) -> None:
        for task in list(self._tasks):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._thread.shutdown()
        self.store.close()
