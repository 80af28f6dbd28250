"""The mean cosine between a candidate and the history, on a frozen language model's vectors.

The vectors are centred on the training articles' mean. Nothing is trained.
"""

import polars as pl
import torch.nn.functional as F
from torch import Tensor

from newsrank.data.requests import Requests
from newsrank.models.article_text import Text
from newsrank.models.base import Model
from newsrank.models.language_models import language_model, sample_for_centre
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import EncoderChoice, TextSettings
from newsrank.ops.packed import Packed, Table, gather_sum


class SimilaritySettings(EncoderChoice, TextSettings):
    pass


class Similarity(Model[SimilaritySettings]):
    centre: Tensor  # [width]

    def __init__(self, settings: SimilaritySettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.text = Text(settings)
        self.model = language_model(settings, prepared, self.text.limit, tune_layers=0)
        self.register_buffer("centre", prepared.tensor("centre", self._mean_vector))

    def _mean_vector(self, train: TrainingData) -> Tensor:
        return self.features(sample_for_centre(train))["mean"].mean(0)

    def features(self, articles: pl.DataFrame) -> Table:
        texts = self.text.of(articles)
        tokens = self.model.tokens(texts, self.text.limit, special=True)
        means = self.model.mean_states(tokens)  # [articles, width]
        has_text = means.new_tensor([bool(text) for text in texts])
        return {"mean": means, "present": has_text}

    def encode(self, features: Table) -> Table:
        """An article with no text gets zeros, and so is like no other."""
        directions = F.normalize(features["mean"] - self.centre)
        return {"vector": directions * features["present"][:, None]}

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        readers = gather_sum(encoded["vector"], requests.histories, mode="mean")
        return (candidates.spread(readers) * candidates.values).sum(1)
