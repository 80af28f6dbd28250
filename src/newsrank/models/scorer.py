"""A model with an article table: encodes each article when it is first needed, and scores requests of any size."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch

from newsrank.core.hashing import hash_ids
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, grown
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.ops.packed import Table, to_device
from newsrank.ops.states import States

ARTICLES_PER_BATCH = 2048


@torch.no_grad()
def encode_articles(model: Model, articles: pl.DataFrame) -> Table:
    """The articles' encodings, on the model's device and without gradients."""
    features = to_device(model.features(articles), model.device)
    return model.encode(features)


class ArticleStates:
    """Articles' features, or with `encode` their encodings, within the model's memory budget."""

    def __init__(self, model: Model, articles: pl.DataFrame, encode: bool) -> None:
        self.model, self.articles, self.encode = model, articles, encode
        self.states = States(model.settings.memory_gb)
        self.slots = np.full(len(articles), -1, np.int32)

    def require(self, rows: Array) -> Array:
        """Where these articles are in `states`."""
        slots = self.slots[rows]
        if slots.min(initial=0) >= 0:
            return slots
        missing = np.unique(rows[slots < 0])
        with torch.no_grad(), progress("Encoding", len(missing), "articles") as advance:
            for start in range(0, len(missing), ARTICLES_PER_BATCH):
                part = missing[start : start + ARTICLES_PER_BATCH]
                self.append(part, self.compute(part))
                advance(len(part))
        return self.slots[rows]

    def compute(self, rows: Array) -> Table:
        articles = self.articles[rows]
        if self.encode:
            return encode_articles(self.model, articles)
        return self.model.features(articles)

    def append(self, rows: Array, table: Table) -> None:
        first = self.states.size
        self.states.append(table)
        self.slots[rows] = np.arange(first, first + len(rows))

    def take(self, rows: Array) -> Table:
        slots = self.require(rows)
        return to_device(self.states.take(slots), self.model.device)


class Scorer(ArticleStates):
    def __init__(self, model: Model, articles: pl.DataFrame) -> None:
        super().__init__(model, articles, encode=True)
        self.hashes = hash_ids(articles["id"])
        self._vectors: Array | None = None
        self._has_vector = np.zeros(len(articles), bool)

    def put(self, rows: Array, hashes: Array, encoded: Table | None) -> None:
        """Adds or replaces articles that were encoded elsewhere. With no encodings, they share row 0's."""
        size = int(rows.max(initial=-1)) + 1
        self.slots, self.hashes = grown(self.slots, size, -1), grown(self.hashes, size)
        self._has_vector = grown(self._has_vector, size)
        self.hashes[rows], self._has_vector[rows] = hashes, False
        if encoded is None:
            self.slots[rows] = self.slots[0]
        else:
            self.append(rows, encoded)

    def vectors(self, rows: Array) -> Array | None:
        """A table with a row per article, in which at least `rows` hold their vectors. None if the model has none."""
        known = self._has_vector[rows]
        missing = rows[:0] if known.all() else np.unique(rows[~known])
        for start in range(0, len(missing), ARTICLES_PER_BATCH):
            part = missing[start : start + ARTICLES_PER_BATCH]
            with torch.no_grad():
                vectors = self.model.vectors(self.take(part))
            self._has_vector[part] = True
            if vectors is not None:
                table = (
                    np.zeros((len(self.slots), vectors.shape[1]), np.float32)
                    if self._vectors is None
                    else self._vectors
                )
                self._vectors = grown(table, len(self.slots))
                self._vectors[part] = vectors.cpu().numpy()
        return self._vectors

    def located(self, requests: Requests) -> Requests:
        """The same requests in rows of `states`, with histories cut to the model's length."""
        histories, candidates = requests.histories, requests.candidates
        if histories.lengths.max(initial=0) > self.model.settings.history:
            histories = histories.last(self.model.settings.history)
        slots = self.require(np.concatenate([histories.values, candidates.values]))
        read, shown = slots[: len(histories.values)], slots[len(histories.values) :]
        return replace(
            requests,
            histories=histories.with_values(read),
            candidates=candidates.with_values(shown),
        )

    def on_device(self, located: Requests) -> tuple[Table, Requests]:
        if self.model.device.type == "cpu":
            return self.states.table, located
        rows, compact = located.compact()
        return to_device(self.states.take(rows), self.model.device), compact

    def __call__(self, requests: Requests) -> Array:
        requests, budget = self.located(requests), self.model.pairs_per_batch
        scores = [np.empty(0, np.float32)]
        if (
            self.model.protocol == "live"
        ):  # it may compare a request's candidates, so lists stay whole
            budget = max(budget, int(requests.candidates.lengths.max(initial=0)))
        with torch.inference_mode():
            for batch in requests.in_batches(budget):
                if len(batch.candidates.values):
                    scores.append(self.model.score(*self.on_device(batch)).float().cpu().numpy())
                    self.states.release()
        return np.concatenate(scores)
