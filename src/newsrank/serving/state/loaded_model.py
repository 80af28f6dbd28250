"""A model in a worker, with its encodings of the worker's articles."""

import asyncio
import math
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from newsrank.core.ragged import Array, grown
from newsrank.core.time import now
from newsrank.data.articles import as_articles
from newsrank.data.events import CLICK, Events
from newsrank.models.base import Model
from newsrank.models.scorer import Scorer, encode_articles
from newsrank.ranking.articles import ArticleColumns
from newsrank.ranking.eligibility import EligibleArticles, Restrictions
from newsrank.ranking.pipeline import make_list
from newsrank.ranking.query import Query
from newsrank.serving.logs import RepeatingFailure
from newsrank.serving.metrics import Metrics
from newsrank.serving.state.articles import UNKNOWN
from newsrank.serving.state.model_readers import ModelReaders
from newsrank.serving.state.readers import ReaderState
from newsrank.serving.state.versions import name_of

ENCODED_AT_ONCE = 128  # while serving; an article sent meanwhile waits for one such batch
FIRST_RETRY_SECONDS = 1  # the pause doubles with each round that fails
LAST_RETRY_SECONDS = 60


def _lower_thread_priority() -> None:
    """Answers come before encoding. Only Linux sets the priority of one thread."""
    if sys.platform == "linux":
        os.nice(10)


class LoadedModel:
    """Encodes articles in a thread of its own, so that answers don't wait for it.

    An article that can't be encoded is set aside and tried again later. Until then it keeps its
    earlier encoding or, if it has none, is not recommended.
    """

    def __init__(self, version: str, model: Model, readers: ReaderState, metrics: Metrics) -> None:
        articles = readers.articles
        self.version = version
        self.name = name_of(version)
        self.model = model
        self.articles = articles
        self.readers = ModelReaders(model, readers.key_of)
        self.signals_kind = model.new_signals().kind
        blank = np.array([UNKNOWN])
        self.scorer = Scorer(model, articles.frame(blank))
        self.scorer.require(blank)
        self.encoded_seq = np.zeros(1, np.int64)  # by row: which change is encoded, or 0
        self.revision = 0  # goes up whenever an encoding changes
        self._row_count = 1
        self._metrics = metrics
        self._failed_seq = np.zeros(1, np.int64)  # by row: which change could not be encoded
        self._retry_at = math.inf
        self._retry_seconds: float = FIRST_RETRY_SECONDS
        self._encoding_failure = RepeatingFailure()
        self._encoding = asyncio.Lock()
        self._thread = ThreadPoolExecutor(1, f"encode {self.name}", _lower_thread_priority)

    def add_new_rows(self) -> None:
        """Lets the index's new rows be scored, as blank articles until they are encoded."""
        row_count = len(self.articles)
        if row_count == self._row_count:
            return
        rows = np.arange(self._row_count, row_count)
        self.scorer.put(rows, self.articles.columns.hash[rows], None)
        self.encoded_seq = grown(self.encoded_seq, row_count)
        self._failed_seq = grown(self._failed_seq, row_count)
        self._row_count = row_count

    def _unencoded_rows(self, after_seq: int) -> Array:
        self.add_new_rows()
        seqs = self.articles.columns.seq
        rows = np.flatnonzero(self.encoded_seq[: len(seqs)] != seqs)
        return rows[seqs[rows] > after_seq]

    def outdated_rows(self, after_seq: int = 0) -> Array:
        """The articles whose last change is after `after_seq` and untried, the latest first."""
        rows = self._unencoded_rows(after_seq)
        seqs = self.articles.columns.seq
        rows = rows[self._failed_seq[rows] != seqs[rows]]
        return rows[np.argsort(-seqs[rows])]

    def failed_rows(self) -> Array:
        """The undeleted articles whose last change is set aside."""
        rows = self._unencoded_rows(after_seq=0)
        columns = self.articles.columns
        has_failed = self._failed_seq[rows] == columns.seq[rows]
        return rows[has_failed & (columns.deleted[rows] == 0)]

    async def encode_outdated(self, after_seq: int = 0, batch_size: int = ENCODED_AT_ONCE) -> None:
        while True:
            async with self._encoding:
                rows = self.outdated_rows(after_seq)[:batch_size]
                if not len(rows):
                    return
                # The error may be a passing one, or the fault of a few articles.
                if not await self._encode(rows) and not await self._encode_by_halves(rows):
                    self._retry_seconds = FIRST_RETRY_SECONDS
                    self._retry_at = min(self._retry_at, time.monotonic() + FIRST_RETRY_SECONDS)

    def is_due_for_retry(self) -> bool:
        return time.monotonic() >= self._retry_at

    async def retry_failed(self) -> None:
        """One at a time, so that new articles wait for no more than one."""
        self._retry_at = math.inf
        self._retry_seconds = min(2 * self._retry_seconds, LAST_RETRY_SECONDS)
        for row in self.failed_rows():
            async with self._encoding:
                await self._encode(np.array([row]))
        if len(self.failed_rows()):
            self._retry_at = min(self._retry_at, time.monotonic() + self._retry_seconds)

    async def _encode_by_halves(self, rows: Array) -> bool:
        """Sets aside each article that fails alone. Returns whether there was none."""
        all_encoded = True
        for half in np.array_split(rows, min(2, len(rows))):
            seqs = self.articles.columns.seq[half]
            if await self._encode(half):
                continue
            if len(half) == 1:
                self._failed_seq[half] = seqs
                all_encoded = False
            else:
                all_encoded &= await self._encode_by_halves(half)
        return all_encoded

    async def _encode(self, rows: Array) -> bool:
        """Returns whether it succeeded."""
        seqs = self.articles.columns.seq[rows]  # read first: they may change meanwhile
        frame = self.articles.frame(rows)
        loop = asyncio.get_running_loop()
        try:
            encoded = await loop.run_in_executor(self._thread, encode_articles, self.model, frame)
        except Exception as error:
            self._note_failure(len(rows), error)
            return False
        self.scorer.put(rows, self.articles.columns.hash[rows], encoded)
        self.encoded_seq[rows] = seqs
        self.revision += 1
        return True

    def _note_failure(self, count: int, error: Exception) -> None:
        self._metrics.encoding_failures.inc()
        message = f"{self.version} can't encode {count} articles, and will try again."
        self._encoding_failure.log(message, error)

    def warm_up(self) -> None:
        """Compiles the kernels, so that no reader waits for that."""
        blank = np.array([UNKNOWN], np.int32)
        query = Query(time=now(), history=blank)
        signals = self.model.new_signals()
        signals.feed(Events.of(query.time, 0, UNKNOWN, CLICK))
        signals.erase(0)
        # The index may be changing, so a table of one article stands in for it.
        articles = ArticleColumns.of(as_articles([{"id": "warm-up"}]))
        restrictions = Restrictions(articles, market="")
        births = np.minimum(signals.births(query.time), query.time)
        make_list(self.scorer, query, EligibleArticles(restrictions, signals, query.time, births))
