"""All that one worker knows. Only the event loop's thread changes it."""

import asyncio
import math
from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from newsrank.core.progress import log
from newsrank.core.time import DAY, SECOND, now
from newsrank.data.dataset import Dataset
from newsrank.data.load import load
from newsrank.models.base import Model
from newsrank.models.registry import load_plugin
from newsrank.ranking.pool import Pool
from newsrank.serving.metrics import Gauge, Metrics
from newsrank.serving.options import Options
from newsrank.serving.state.answers import AnswerBuffer
from newsrank.serving.state.articles import ArticleIndex
from newsrank.serving.state.command_line import open_named_models
from newsrank.serving.state.copies import signals_of_needed_versions
from newsrank.serving.state.follower import PATIENCE, StoreFollower
from newsrank.serving.state.models import ModelManager
from newsrank.serving.state.readers import ReaderState
from newsrank.serving.state.seeding import archive, keep_events, seed_readers
from newsrank.serving.state.snapshots import Snapshots
from newsrank.serving.state.tasks import Tasks
from newsrank.serving.state.versions import BASELINES, open_baseline
from newsrank.store.articles import seed_articles
from newsrank.store.changes import Changes
from newsrank.store.control import Control, read_control
from newsrank.store.database import Database
from newsrank.store.retention import delete_expired

WRITE_SECONDS = 15  # a database that hangs counts as down after this
FEW_ARTICLES = 16  # answers wait for so many new ones to be encoded
RETRY_CHECK_SECONDS = 0.5

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class ServerState:
    """The articles, readers, rules and models of one worker, which follow from the store's log.

    Nothing changes them directly. A change is written to the store, and comes back through the
    follower, to this worker as to all others.
    """

    _snapshots: Snapshots  # made by `start`

    def __init__(self, options: Options) -> None:
        self.options = options
        self.store = Database(options.store)
        self.metrics = Metrics()
        self.tasks = Tasks()
        self.control = Control()
        self.articles = ArticleIndex()
        self.readers = ReaderState(self.articles, self.store.reader_key)
        self.models = ModelManager(
            self.store, self.readers, lambda: self.control, self.tasks, self.metrics, options.device
        )
        self.follower = StoreFollower(self.store, self.tasks, self._apply_while_serving)
        self.answers = AnswerBuffer(self.store, self.metrics)
        self.archive: Pool | None = None
        self.has_started = False
        self._short_encoding: asyncio.Task[None] | None = None

    async def start(self) -> None:
        for plugin in self.options.plugins:
            load_plugin(plugin)
        models = self._open_models()
        for model in models.values():
            self.readers.keep_signals(model.new_signals())
        for signals in signals_of_needed_versions(self.store):
            self.readers.keep_signals(signals)
        seed = load(self.options.dataset) if self.options.dataset else None
        self._rebuild(seed)
        if seed:
            self.archive = archive(seed, self.articles, self.options.max_age)
        await self.models.start(models)
        self.tasks.spawn("Trying writes", self.follower.writes.keep_trying())
        self.tasks.spawn("Retrying articles", self._keep_retrying_articles())
        self.has_started = True

    async def _keep_retrying_articles(self) -> None:
        while True:
            await asyncio.sleep(RETRY_CHECK_SECONDS)
            self.models.retry_encoding()

    def _open_models(self) -> dict[str, Model]:
        """By version: the baselines, the command line's, and the others that the store uses."""
        models = {name: open_baseline(name) for name in BASELINES}
        models |= open_named_models(self.store, self.options)
        with self.store.engine.connect() as db:
            self.control = read_control(db)
        return models | self.models.open_others_in_use(set(models))

    def _rebuild(self, seed: Dataset | None) -> None:
        """Starts from a snapshot, or else from the seeded events, and applies the log."""
        if seed:
            seed_articles(self.store, seed)
            keep_events(self.store, seed)
        self._snapshots = Snapshots(self.store, self.readers)
        is_restored = self._snapshots.restore()
        if not is_restored:
            seed_readers(self.readers, self.store, seed)
        snapshot_seq = self._snapshots.seq
        for changes in self.follower.backlog(snapshot_seq):
            self._apply(changes, snapshot_seq)
        log.info(
            "Took %s changes from the store%s",
            f"{self.follower.seq - snapshot_seq:,}",
            " after its snapshot" if is_restored else "",
        )

    def _apply(self, changes: Changes, snapshot_seq: int = 0) -> None:
        if changes.articles:
            rows = self.articles.update(changes.articles)
            self.readers.describe_articles(rows)
        # Erasures go first: what events an erased reader still has came after the erasure.
        for erasure in changes.erasures:
            if erasure.seq > snapshot_seq:
                self.readers.erase(erasure.key)
            else:
                self.readers.erased_keys.add(erasure.key)
        if changes.events:
            self.readers.add_events(changes.events)
        if changes.control:
            self.control = changes.control
            # With a row of its own, an article obeys its rule even if it was never described.
            rules = [stored.rule for stored in self.control.rules]
            self.articles.add([rule.article for rule in rules if rule.article])

    def _apply_while_serving(self, changes: Changes) -> None:
        self._apply(changes)
        if changes.erasures:
            self.models.erase_readers([erasure.key for erasure in changes.erasures])
        if changes.articles:
            encoding = self.models.start_encoding(after_seq=changes.articles[0].seq - 1)
            is_short = len(changes.articles) <= FEW_ARTICLES and not changes.more
            self._short_encoding = encoding if is_short else None
        if changes.control:
            self.models.load_missing()

    async def refresh(self) -> None:
        """Before an answer: takes in other workers' writes, as far as that is quick."""
        await self.follower.catch_up_if_quick()
        if self._short_encoding and not self._short_encoding.done():
            await asyncio.wait([self._short_encoding], timeout=PATIENCE)

    async def commit(
        self,
        write: Callable[Concatenate[Database, Arguments], Result],
        *args: Arguments.args,
        **kwargs: Arguments.kwargs,
    ) -> Result:
        """Calls `write(store, ...)` in a thread, and catches up, so the next answer reflects it."""
        writing = asyncio.to_thread(write, self.store, *args, **kwargs)
        with self.follower.writes.noting_failure():
            result = await asyncio.wait_for(writing, WRITE_SECONDS)
        self.follower.writes.note_success()
        await self.follower.catch_up(WRITE_SECONDS)
        return result

    async def record_answers(self) -> None:
        if self.follower.store_is_up:
            with self.follower.writes.noting_failure():
                await self.answers.flush()

    async def save_snapshot(self) -> None:
        if self.follower.store_is_up:
            with self.follower.writes.noting_failure():
                await self._snapshots.save(self.follower.seq)

    async def expire(self) -> None:
        """Forgets what is older than the retention period, and the copies that nothing needs."""
        before = now() - int(self.options.retention_days * DAY)
        if self.readers.expire(before):
            self._snapshots.mark_outdated()
        await asyncio.to_thread(delete_expired, self.store, before)
        await self.models.prune_copies()

    def seconds_since_last_event(self) -> float:
        """Infinite if there has been none."""
        if not self.readers.last_received:
            return math.inf
        return (now() - self.readers.last_received) / SECOND

    def gauges(self) -> list[Gauge]:
        event_age = self.seconds_since_last_event()
        failed_models = self.models.versions_in_use() & self.models.failures.keys()
        unencoded = self.models.count_unencoded()
        return [
            Gauge("last_event_age_seconds", "Since the last event was received", event_age),
            Gauge("store_up", "Whether the store reads and writes", self.follower.store_is_up),
            Gauge("articles", "Articles known and not deleted", self.articles.count_undeleted()),
            Gauge("models_failed", "Models in use that can't be loaded", len(failed_models)),
            Gauge("articles_unencoded", "Articles that a model in use can't encode", unencoded),
        ]

    async def stop(self) -> None:
        await self.tasks.cancel_all()
        self.follower.close()
        self.store.close()
