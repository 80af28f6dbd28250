"""DKN (Wang et al., WWW 2018).

Kim's CNN reads three aligned channels: each word, the entity that it mentions, and that entity's
context. A reader is the mean of their clicks, weighted anew for each candidate.

Deviation: where the data has no context vectors, an entity's context is the mean of the entities
that it occurs with.
"""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged
from newsrank.models.article_text import Text
from newsrank.models.inputs import Words
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import Count, Several
from newsrank.models.two_tower import NewsEncoder, TowerSettings, UserEncoder
from newsrank.ops.layers import Convolution, Linear, SparseTable
from newsrank.ops.packed import Packed, Table, gather, gather_sum

# Rows of the entity table
NO_ENTITY = 0
UNKNOWN_ENTITY = 1
FIRST_ENTITY = 2

ENTITY_WIDTH = 100  # where the data has no vectors
ENTITY_SPREAD = 0.05
MASKING_PER_DROPOUT = 1 / 4  # of entities, which then train the unknown one's vector
VECTOR_SCALE = 1 / 4  # maxima are large; this keeps the first scores small
ATTENTION_WIDTH = 32


class DknSettings(TowerSettings):
    filters: Count = 100
    """Filters for each window."""
    windows: Several[Count] = (1, 2, 3)
    """The convolutions' windows, in words."""


class KnowledgeCnn(NewsEncoder):
    """Without entities in the data or in the setting `fields`, it reads the words alone."""

    def __init__(self, settings: DknSettings, prepared: Prepared) -> None:
        super().__init__()
        text_fields = [name for name in settings.fields if name != "entities"]
        self.text = Text(settings, text_fields or ["entities"])
        self.words = Words(settings, prepared)
        self.width = settings.filters * len(settings.windows)
        self.over_words = _convolutions(self.words.width, settings)

        ids = prepared.value("entities", lambda train: _entity_ids(settings, train))
        self.row_of_entity = {id: row for row, id in enumerate(ids, start=FIRST_ENTITY)}
        if not ids:
            self.label = "words only"
            return
        table = prepared.tensor("entities", lambda train: _entity_table(train, self.row_of_entity))
        self.entities = SparseTable(table)
        self.align = Linear(table.shape[1] // 2, self.words.width)
        self.over_entities = _convolutions(2 * self.words.width, settings)
        self.masking = settings.dropout * MASKING_PER_DROPOUT

    def features(self, articles: pl.DataFrame) -> Table:
        features = self.words.features(articles, self.text)
        if self.row_of_entity:
            features["entities"] = Packed.of(self._entity_of_each_token(articles))
        return features

    def forward(self, features: Table) -> Table:
        words, tokens = self.words(features)
        maps = [convolve(words, tokens) for convolve in self.over_words]  # each [tokens, filters]
        if self.row_of_entity:
            # A convolution over several channels is the sum of one over each.
            entities, entity_tokens = self._entity_channels(features["entities"])
            for window, convolve in enumerate(self.over_entities):
                maps[window] = maps[window] + convolve(entities, entity_tokens)
        maxima = [Packed(feature_map, tokens.offsets).max() for feature_map in maps]
        return {"vector": torch.cat(maxima, dim=1).relu() * VECTOR_SCALE}

    def _entity_channels(self, token_entities: Packed) -> tuple[Tensor, Ragged]:
        """[distinct entities, 2 * word width], and each article's tokens as rows of that."""
        tokens = token_entities.ragged()
        entities, rows = np.unique(tokens.values, return_inverse=True)
        if self.training:
            is_masked = (torch.rand(len(entities)) < self.masking).numpy()
            entities = np.where(is_masked & (entities != NO_ENTITY), UNKNOWN_ENTITY, entities)
        with_contexts = self.entities.rows(entities).unflatten(1, (2, -1))  # [entities, 2, width]
        aligned = self.align(with_contexts).tanh()  # in the words' space
        return aligned.flatten(1), tokens.with_values(rows)

    def _entity_of_each_token(self, articles: pl.DataFrame) -> Ragged:
        """A token stands for the entity whose first mention in the text it is part of."""
        texts = self.text.of(articles)
        entity_ids = articles["entities"].to_list()
        mentions = articles["mentions"].to_list()
        by_article = [np.empty(0, np.int64)] * len(articles)
        for row, encoding, _ in self.words.vocabulary.tokenize(articles, self.text):
            token_starts, token_ends = np.array(encoding.offsets).reshape(-1, 2).T
            entities = np.full(len(token_starts), NO_ENTITY)
            text = texts[row].lower()
            for id, mention in zip(entity_ids[row], mentions[row], strict=False):
                start = text.find(mention.lower()) if mention else -1
                if start >= 0:
                    in_mention = (token_ends > start) & (token_starts < start + len(mention))
                    entities[in_mention] = self.row_of_entity.get(id, UNKNOWN_ENTITY)
            by_article[row] = entities
        return Ragged.of(by_article)


class CandidateAttention(UserEncoder):
    """A small network over each pair of a click and a candidate gives the click's weight."""

    def __init__(self, width: int, settings: DknSettings, prepared: Prepared) -> None:
        super().__init__()
        # The first layer is in two halves, so that it runs per article and not per pair.
        self.of_click = Linear(width, ATTENTION_WIDTH)
        self.of_candidate = Linear(width, ATTENTION_WIDTH)
        self.weigh = nn.Linear(ATTENTION_WIDTH, 1)

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        clicks_by_candidate = clicks.layout.take(candidates.layout.rows)
        pairs = Packed.gathered(self.of_click(clicks.values), clicks_by_candidate)
        hidden = (pairs.values + pairs.spread(self.of_candidate(candidates.values))).relu()
        weights = pairs.softmax(self.weigh(hidden).squeeze(1))  # [pairs]
        return gather_sum(clicks.values, clicks_by_candidate, weights)


def _convolutions(width: int, settings: DknSettings) -> nn.ModuleList:
    return nn.ModuleList(
        Convolution(width, settings.filters, window) for window in settings.windows
    )


def _entity_ids(settings: DknSettings, train: TrainingData) -> list[str]:
    """Those that the dataset has vectors for, then the others of the training articles."""
    if "entities" not in settings.fields:
        return []
    ids = train.articles["entities"].explode(empty_as_null=False)
    if not len(ids):
        return []
    if train.data.entities is not None:
        ids = pl.concat([train.data.entities["id"], ids])
    return ids.unique(maintain_order=True).to_list()


def _entity_table(train: TrainingData, row_of_entity: dict[str, int]) -> Tensor:
    """[entities, 2 * width]: each one's vector, then its context's."""
    given = train.data.entities
    width = ENTITY_WIDTH if given is None else given["vector"].arr.len()[0]
    vectors = torch.randn(FIRST_ENTITY + len(row_of_entity), width) * ENTITY_SPREAD
    if given is not None:
        vectors[FIRST_ENTITY : FIRST_ENTITY + len(given)] = given["vector"].to_torch()

    by_article = []
    for ids in train.articles["entities"].to_list():
        distinct_rows = {row_of_entity[id] for id in ids}
        by_article.append(list(distinct_rows))
    contexts = _mean_neighbours(vectors, Ragged.of(by_article))
    if given is not None and "context" in given.columns:
        with_context = given["context"].is_not_null().arg_true().to_torch().long()
        contexts[FIRST_ENTITY + with_context] = given["context"].drop_nulls().to_torch()
    return torch.cat([vectors, contexts], dim=1)


def _mean_neighbours(vectors: Tensor, by_article: Ragged) -> Tensor:
    """For each entity, the mean vector of the other entities in the articles that have it."""
    entity = torch.tensor(by_article.values).long()  # [occurrences]
    article = by_article.rows  # [occurrences]
    article_sums = gather_sum(vectors, by_article)
    neighbour_sums = gather(article_sums, article) - vectors[entity]
    neighbour_counts = by_article.lengths[article] - 1

    sums = torch.zeros_like(vectors).index_add(0, entity, neighbour_sums)
    counts = np.bincount(by_article.values, neighbour_counts, minlength=len(vectors))
    return sums / torch.tensor(counts.clip(min=1)).float()[:, None]
