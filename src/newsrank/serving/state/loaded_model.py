"""A model in a worker, with its encodings of the worker's articles."""

import asyncio
import os
import sys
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
from newsrank.serving.logs import log_failure
from newsrank.serving.state.articles import UNKNOWN, ArticleIndex
from newsrank.serving.state.versions import name_of

ENCODED_AT_ONCE = 128  # while serving; an article sent meanwhile waits for one such batch


def _lower_thread_priority() -> None:
    """Answers come before encoding. Only Linux sets the priority of one thread."""
    if sys.platform == "linux":
        os.nice(10)


class LoadedModel:
    """Encodes articles in a thread of its own, so that answers don't wait for it."""

    def __init__(self, version: str, model: Model, articles: ArticleIndex) -> None:
        self.version = version
        self.name = name_of(version)
        self.model = model
        self.articles = articles
        self.signals_kind = model.new_signals().kind
        blank = np.array([UNKNOWN])
        self.scorer = Scorer(model, articles.frame(blank))
        self.scorer.require(blank)
        self.encoded_seq = np.zeros(1, np.int64)  # by row: which change is encoded, or 0
        self.revision = 0  # goes up whenever an encoding changes
        self._row_count = 1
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
        self._row_count = row_count

    def outdated_rows(self, after_seq: int = 0) -> Array:
        """The articles whose last change is after `after_seq` and unencoded, the latest first."""
        self.add_new_rows()
        seqs = self.articles.columns.seq
        rows = np.flatnonzero(self.encoded_seq[: len(seqs)] != seqs)
        rows = rows[seqs[rows] > after_seq]
        return rows[np.argsort(-seqs[rows])]

    async def encode_outdated(self, after_seq: int = 0, batch_size: int = ENCODED_AT_ONCE) -> None:
        while True:
            async with self._encoding:
                rows = self.outdated_rows(after_seq)[:batch_size]
                if not len(rows):
                    return
                await self._encode(rows)

    async def _encode(self, rows: Array) -> None:
        seqs = self.articles.columns.seq[rows]  # read first: they may change meanwhile
        frame = self.articles.frame(rows)
        loop = asyncio.get_running_loop()
        try:
            encoded = await loop.run_in_executor(self._thread, encode_articles, self.model, frame)
        except Exception as error:  # they are ranked as blank articles, and the rest go on
            log_failure(f"{self.version} can't encode {len(rows)} articles.", error)
            encoded = None
        self.scorer.put(rows, self.articles.columns.hash[rows], encoded)
        self.encoded_seq[rows] = seqs
        self.revision += 1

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
