"""DKN (Wang et al., WWW 2018): Kim's CNN over aligned word, entity and context channels; attention by candidate.

Deviation: where the data has no context vectors, an entity's context is the mean of the entities that it occurs with.
"""

from typing import Any

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged
from newsrank.models.inputs import Text, Words
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import Count, Several
from newsrank.models.two_tower import NewsEncoder, TowerSettings, UserEncoder
from newsrank.ops.layers import Convolution, Linear, SparseTable
from newsrank.ops.packed import Packed, Table, gather, gather_sum

ENTITY_WIDTH = 100
NO_ENTITY, UNKNOWN_ENTITY = 0, 1


class DknSettings(TowerSettings):
    filters: Count = 100
    """Filters for each window."""
    windows: Several[Count] = (1, 2, 3)
    """The convolutions' windows, in words."""


def _entity_ids(train: TrainingData) -> list[str]:
    seen = train.articles["entities"].explode(empty_as_null=False)
    given = seen.clear() if train.data.entities is None else train.data.entities["id"]
    return pl.concat([given, seen]).unique(maintain_order=True).to_list() if len(seen) else []


def _entity_table(train: TrainingData, numbers: dict[str, int]) -> Tensor:
    """[entities, 2 * width]: each one's vector, then its context's."""
    given = train.data.entities if numbers else None
    vectors = (
        torch.randn(
            len(numbers) + 2, ENTITY_WIDTH if given is None else given["vector"].arr.len()[0]
        )
        * 0.05
    )
    if given is not None:
        vectors[2 : 2 + len(given)] = given["vector"].to_torch()
    lists = Ragged.of(
        [list({numbers[id] for id in ids}) for ids in train.articles["entities"].to_list()]
    )
    entity = torch.tensor(lists.values).long()
    others = gather(gather_sum(vectors, lists), lists.rows) - vectors[entity]
    counts = np.bincount(lists.values, lists.lengths[lists.rows] - 1, len(vectors)).clip(1)
    contexts = (
        torch.zeros_like(vectors).index_add(0, entity, others)
        / torch.tensor(counts).float()[:, None]
    )
    if given is not None and "context" in given.columns:
        rows = 2 + given["context"].is_not_null().arg_true().to_torch().long()
        contexts[rows] = given["context"].drop_nulls().to_torch()
    return torch.cat([vectors, contexts], 1)


class KnowledgeCnn(NewsEncoder):
    def __init__(self, settings: DknSettings, prepared: Prepared) -> None:
        super().__init__()
        self.text = Text(
            settings, [name for name in settings.fields if name != "entities"] or ["entities"]
        )
        self.words = Words(settings, prepared)
        ids = prepared.value(
            "entities", lambda train: _entity_ids(train) if "entities" in settings.fields else []
        )
        self.numbers = {id: number for number, id in enumerate(ids, 2)}
        self.label = "" if ids else "words only"
        self.width, width = settings.filters * len(settings.windows), self.words.width
        self.over_words = nn.ModuleList(
            Convolution(width, settings.filters, size) for size in settings.windows
        )
        if ids:
            self.entities = SparseTable(
                prepared.tensor("entities", lambda train: _entity_table(train, self.numbers))
            )
            self.align = Linear(self.entities.embedding_dim // 2, width)
            self.over_entities = nn.ModuleList(
                Convolution(2 * width, settings.filters, n) for n in settings.windows
            )
            self.masked = settings.dropout / 4

    def features(self, articles: pl.DataFrame) -> Table:
        features = self.words.features(articles, self.text)
        if self.numbers:
            features["entities"] = Packed.of(Ragged.of(self._aligned(articles)))
        return features

    def _aligned(self, articles: pl.DataFrame) -> list[Any]:
        """For each token, the entity that it is part of a mention of."""
        aligned: list[Any] = [None] * len(articles)
        texts = self.text.of(articles)
        entities = articles["entities"].to_list()
        mentions = articles["mentions"].to_list()
        for row, encoding, _ in self.words.vocabulary.encodings(articles, self.text):
            spans = np.array(encoding.offsets).reshape(-1, 2)
            aligned[row] = np.full(len(spans), NO_ENTITY)
            for id, mention in zip(entities[row], mentions[row], strict=False):
                if mention and (at := texts[row].lower().find(mention.lower())) >= 0:
                    inside = (spans[:, 1] > at) & (spans[:, 0] < at + len(mention))
                    aligned[row][inside] = self.numbers.get(id, UNKNOWN_ENTITY)
        return aligned

    def forward(self, features: Table) -> Table:
        table, tokens = self.words(features)
        maps = [convolution(table, tokens) for convolution in self.over_words]
        if self.numbers:  # a convolution over three channels is the sum of one over each
            entities, rows = np.unique(features["entities"].values.numpy(), return_inverse=True)
            if self.training:
                hidden = (torch.rand(len(entities)) < self.masked).numpy() & (entities != NO_ENTITY)
                entities = np.where(hidden, UNKNOWN_ENTITY, entities)
            table = self.align(self.entities.rows(entities).unflatten(1, (2, -1))).tanh().flatten(1)
            maps = [
                x + over(table, tokens.with_values(rows))
                for x, over in zip(maps, self.over_entities, strict=True)
            ]
        return {
            "vector": torch.cat([Packed(x, tokens.offsets).max() for x in maps], 1).relu() / 4
        }  # maxima are large; this keeps the first scores small


class CandidateAttention(UserEncoder):
    """A small network over each (click, candidate) pair gives the click's weight."""

    def __init__(self, width: int, settings: DknSettings, prepared: Prepared) -> None:
        super().__init__()
        self.of_click, self.of_candidate, self.weigh = (
            Linear(width, 32),
            Linear(width, 32),
            nn.Linear(32, 1),
        )

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        lists = clicks.layout.take(
            candidates.layout.rows
        )  # for each candidate, its reader's clicks
        pairs = Packed.gathered(self.of_click(clicks.values), lists)
        logits = self.weigh(
            (pairs.values + pairs.spread(self.of_candidate(candidates.values))).relu()
        ).squeeze(1)
        return gather_sum(clicks.values, lists, pairs.softmax(logits))
