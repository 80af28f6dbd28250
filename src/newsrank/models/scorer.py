"""A model with an article table. It encodes each article when that is first needed."""

from dataclasses import replace

import numpy as np
import polars as pl
import torch

from newsrank.core.hashing import hash_ids
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, grown
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.ops.arithmetic import repeatable_fp32
from newsrank.ops.packed import Table, to_device
from newsrank.ops.states import States

ARTICLES_PER_BATCH = 2048
_NO_SLOT = -1


@torch.no_grad()
def encode_articles(model: Model, articles: pl.DataFrame) -> Table:
    """The articles' encodings, on the model's device and without gradients."""
    with repeatable_fp32(model.device):
        features = to_device(model.features(articles), model.device)
        return model.encode(features)


def _in_batches(rows: Array) -> list[Array]:
    starts = range(0, len(rows), ARTICLES_PER_BATCH)
    return [rows[start : start + ARTICLES_PER_BATCH] for start in starts]


class ArticleStates:
    """Articles' features, or with `encode` their encodings, within the model's memory budget.

    An article's row is its place in `articles`, and its slot is its place in `states`.
    """

    def __init__(self, model: Model, articles: pl.DataFrame, encode: bool) -> None:
        self.model = model
        self.articles = articles
        self.encode = encode
        self.states = States(model.settings.memory_gb)
        self.slots = np.full(len(articles), _NO_SLOT, np.int32)

    def require(self, rows: Array) -> Array:
        """The slots of these articles. Those that have none yet are computed now."""
        slots = self.slots[rows]
        if slots.min(initial=0) != _NO_SLOT:
            return slots
        missing = np.unique(rows[slots == _NO_SLOT])
        with torch.no_grad(), progress("Encoding", len(missing), "articles") as advance:
            for batch in _in_batches(missing):
                self.append(batch, self.compute(batch))
                advance(len(batch))
        return self.slots[rows]

    def compute(self, rows: Array) -> Table:
        articles = self.articles[rows]
        if self.encode:
            return encode_articles(self.model, articles)
        return self.model.features(articles)

    def append(self, rows: Array, table: Table) -> None:
        first_slot = self.states.size
        self.states.append(table)
        self.slots[rows] = np.arange(first_slot, first_slot + len(rows))

    def take(self, rows: Array) -> Table:
        """The states of these articles, on the model's device."""
        slots = self.require(rows)
        return to_device(self.states.take(slots), self.model.device)


class Scorer(ArticleStates):
    """Call it with requests of any size, in rows of `articles`, to get a score per candidate."""

    def __init__(self, model: Model, articles: pl.DataFrame) -> None:
        super().__init__(model, articles, encode=True)
        self.hashes = hash_ids(articles["id"])
        self._vectors: Array | None = None
        self._has_vector = np.zeros(len(articles), bool)

    def __call__(self, requests: Requests) -> Array:
        located = self.located(requests)
        budget = self.model.pairs_per_batch
        if self.model.protocol == "live":
            # Such a model may compare a request's candidates, so lists stay whole.
            longest_list = int(located.candidates.lengths.max(initial=0))
            budget = max(budget, longest_list)
        scores = [np.empty(0, np.float32)]
        with torch.inference_mode(), repeatable_fp32(self.model.device):
            for batch in located.in_batches(budget):
                if len(batch.candidates.values):
                    scores.append(self._score_batch(batch))
                    self.states.release()
        return np.concatenate(scores)

    def put(self, rows: Array, hashes: Array, encoded: Table | None) -> None:
        """Adds or replaces articles that were encoded elsewhere. With None they share row 0's."""
        size = int(rows.max(initial=-1)) + 1
        self.slots = grown(self.slots, size, _NO_SLOT)
        self.hashes = grown(self.hashes, size)
        self._has_vector = grown(self._has_vector, size)
        self.hashes[rows] = hashes
        self._has_vector[rows] = False
        if encoded is None:
            self.slots[rows] = self.slots[0]
        else:
            self.append(rows, encoded)

    def vectors(self, rows: Array) -> Array | None:
        """[articles, width], with at least `rows` filled in. None if the model has no vectors."""
        has_vector = self._has_vector[rows]
        if not has_vector.all():
            for batch in _in_batches(np.unique(rows[~has_vector])):
                self._add_vectors(batch)
        return self._vectors

    def located(self, requests: Requests) -> Requests:
        """The same requests with slots for rows, and with histories cut to the model's length."""
        histories = requests.histories
        candidates = requests.candidates
        limit = self.model.settings.history
        if histories.lengths.max(initial=0) > limit:
            histories = histories.last(limit)
        slots = self.require(np.concatenate([histories.values, candidates.values]))
        clicks = len(histories.values)
        return replace(
            requests,
            histories=histories.with_values(slots[:clicks]),
            candidates=candidates.with_values(slots[clicks:]),
        )

    def on_device(self, located: Requests) -> tuple[Table, Requests]:
        """The arguments of `Model.score`. A GPU is sent only the articles that it needs."""
        if self.model.device.type == "cpu":
            return self.states.table, located
        slots, compact = located.compact()
        return to_device(self.states.take(slots), self.model.device), compact

    def _score_batch(self, located: Requests) -> Array:
        encoded, requests = self.on_device(located)
        return self.model.score(encoded, requests).float().cpu().numpy()

    @torch.no_grad()
    def _add_vectors(self, rows: Array) -> None:
        vectors = self.model.vectors(self.take(rows))
        self._has_vector[rows] = True
        if vectors is None:
            return
        if self._vectors is None:
            self._vectors = np.zeros((len(self.slots), vectors.shape[1]), np.float32)
        self._vectors = grown(self._vectors, len(self.slots))
        self._vectors[rows] = vectors.cpu().numpy()
