"""The mean cosine between a candidate and the history, on a frozen language model's centred vectors. No training."""

import polars as pl
import torch.nn.functional as F
from torch import Tensor

from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.inputs import Text, language_model, training_sample
from newsrank.models.prepared import Prepared
from newsrank.models.settings import EncoderChoice, TextSettings
from newsrank.ops.packed import Packed, Table, gather_sum


class SimilaritySettings(EncoderChoice, TextSettings):
    pass


class Similarity(Model):
    centre: Tensor

    def __init__(self, settings: SimilaritySettings, prepared: Prepared) -> None:
        super().__init__(settings)
        self.text, self.model = Text(settings), language_model(settings, prepared, tune_layers=0)
        centre = prepared.tensor(
            "centre", lambda train: self.features(training_sample(train))["mean"].mean(0)
        )
        self.register_buffer("centre", centre)

    def features(self, articles: pl.DataFrame) -> Table:
        texts = self.text.of(articles)
        means = self.model.mean_states(self.model.tokens(texts, self.text.limit, special=True))
        return {"mean": means, "present": means.new_tensor([bool(text) for text in texts])}

    def encode(self, features: Table) -> Table:
        """An article with no text is like nothing."""
        return {
            "vector": F.normalize(features["mean"] - self.centre) * features["present"][:, None]
        }

    def score(self, encoded: Table, requests: Requests) -> Tensor:
        candidates = Packed.gathered(encoded["vector"], requests.candidates)
        reader = gather_sum(encoded["vector"], requests.histories, mode="mean")
        return (candidates.spread(reader) * candidates.values).sum(1)
