"""Answers on their way to the store. A reader never waits for one to be written."""

import asyncio
import math
from collections import deque
from itertools import islice

from newsrank.serving.metrics import Metrics
from newsrank.store.answers import AnswerRecord, add_answers
from newsrank.store.database import Database

MAX_WAITING = 100_000  # while the store is down
ANSWERS_PER_WRITE = 500


class AnswerBuffer:
    def __init__(self, store: Database, metrics: Metrics) -> None:
        self._store = store
        self._metrics = metrics
        self._waiting: deque[AnswerRecord] = deque()
        self._flushing = asyncio.Lock()

    def add(self, answer: AnswerRecord) -> None:
        if len(self._waiting) < MAX_WAITING:
            self._waiting.append(answer)
        else:
            self._metrics.unrecorded_answers.inc()

    async def flush(self) -> None:
        """Writes the answers that are waiting now. Each stays here until it is committed."""
        async with self._flushing:
            writes = math.ceil(len(self._waiting) / ANSWERS_PER_WRITE)
            for _ in range(writes):
                batch = list(islice(self._waiting, ANSWERS_PER_WRITE))
                await asyncio.to_thread(add_answers, self._store, batch)
                for _answer in batch:
                    self._waiting.popleft()
