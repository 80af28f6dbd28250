"""EBNR (Okura et al., KDD 2017), which the FIM paper calls "GRU".

A denoising autoencoder gives an article's vector, and a GRU over the clicks a reader's.

Deviations:
- Both are trained together.
- The encoder starts from word vectors, and shares them with the decoder.
- The decoder's softmax is over the words of the batch.
- The triplet loss over categories is left out.
"""

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import Tensor, nn

from newsrank.core.ragged import Ragged
from newsrank.models.article_text import Text
from newsrank.models.inputs import token_input
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Rate
from newsrank.models.text_encoders import TextEncoder
from newsrank.models.two_tower import NewsEncoder, PlmTowerSettings
from newsrank.ops.layers import Linear, linear
from newsrank.ops.packed import Table, gather, gather_sum, indices

RECONSTRUCTED_PER_BATCH = 256  # articles


class EbnrSettings(PlmTowerSettings):
    noise: Rate = 0.3
    """The share of an article's words that the autoencoder has to do without."""
    reconstruction: float = Field(0.1, ge=0)
    """The weight of the reconstruction loss."""


class Autoencoder(NewsEncoder):
    def __init__(self, settings: EbnrSettings, prepared: Prepared) -> None:
        super().__init__()
        self.text = Text(settings)
        self.input = token_input(settings, prepared)
        self.width = self.input.width
        self.noise = settings.noise
        self.loss_weight = settings.reconstruction
        self.encoder = Linear(self.width, self.width, bias=False)
        self.decoder = Linear(self.width, self.width)
        nn.init.eye_(self.encoder.weight)

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def forward(self, features: Table) -> Table:
        table, tokens = self.input(features)
        mean_words = gather_sum(table, self._with_noise(tokens), mode="mean")
        vectors = self.encoder(mean_words).tanh()  # [articles, width]
        encoded = {"vector": vectors}
        if self.training and self.loss_weight and len(tokens.values):
            encoded["loss"] = -self.loss_weight * self._log_likelihood(vectors, table, tokens)
        return encoded

    def _with_noise(self, tokens: Ragged) -> Ragged:
        if not self.training:
            return tokens
        is_kept = torch.rand(len(tokens.values)) >= self.noise
        return tokens.where(is_kept.numpy())

    def _log_likelihood(self, vectors: Tensor, table: Tensor, tokens: Ragged) -> Tensor:
        """Per token, of a sample of the articles given their vectors."""
        sample = torch.randperm(len(tokens))[:RECONSTRUCTED_PER_BATCH].numpy()
        targets = tokens.take(sample)
        words, word_of_token = np.unique(targets.values, return_inverse=True)

        decoded = self.decoder(gather(vectors, sample))  # [sample, width]
        log_chances = linear(decoded, gather(table, words)).float().log_softmax(1)  # of each word

        rows = indices(targets.rows, log_chances)
        columns = indices(word_of_token, log_chances)
        return log_chances[rows, columns].sum() / max(len(word_of_token), 1)


def news_encoder(settings: EbnrSettings, prepared: Prepared) -> NewsEncoder:
    """A language model takes the place of the whole autoencoder."""
    if settings.plm:
        return TextEncoder(settings, prepared)
    return Autoencoder(settings, prepared)
