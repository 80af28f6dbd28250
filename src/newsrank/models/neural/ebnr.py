"""EBNR (Okura et al., KDD 2017), the FIM paper's "GRU": a denoising autoencoder for articles, and a GRU for readers.

Deviations: both are trained together; the encoder starts from word vectors, and shares them with the decoder, whose
softmax is over the words of the batch; the paper's triplet loss over categories is left out.
"""

import numpy as np
import polars as pl
import torch
from pydantic import Field
from torch import nn

from newsrank.models.inputs import Text, token_input
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Rate
from newsrank.models.text_encoders import TextEncoder
from newsrank.models.two_tower import NewsEncoder, PlmTowerSettings
from newsrank.ops.layers import Linear, linear
from newsrank.ops.packed import Table, gather, gather_sum, indices

RECONSTRUCTED_PER_BATCH = 256


class EbnrSettings(PlmTowerSettings):
    noise: Rate = 0.3
    """The share of an article's words that the autoencoder has to do without."""
    reconstruction: float = Field(0.1, ge=0)
    """The weight of the reconstruction loss."""


class Autoencoder(NewsEncoder):
    def __init__(self, settings: EbnrSettings, prepared: Prepared) -> None:
        super().__init__()
        self.text, self.input = Text(settings), token_input(settings, prepared)
        self.width, self.noise, self.weight = (
            self.input.width,
            settings.noise,
            settings.reconstruction,
        )
        self.encoder, self.decoder = (
            Linear(self.width, self.width, bias=False),
            Linear(self.width, self.width),
        )
        nn.init.eye_(self.encoder.weight)

    def features(self, articles: pl.DataFrame) -> Table:
        return self.input.features(articles, self.text)

    def forward(self, features: Table) -> Table:
        table, tokens = self.input(features)
        noisy = (
            tokens.where((torch.rand(len(tokens.values)) >= self.noise).numpy())
            if self.training
            else tokens
        )
        vectors = self.encoder(gather_sum(table, noisy, mode="mean")).tanh()
        if not (self.training and self.weight and len(tokens.values)):
            return {"vector": vectors}
        chosen = torch.randperm(len(tokens))[:RECONSTRUCTED_PER_BATCH].numpy()
        clean = tokens.take(chosen)
        words, columns = np.unique(clean.values, return_inverse=True)
        logits = (
            linear(self.decoder(gather(vectors, chosen)), gather(table, words))
            .float()
            .log_softmax(1)
        )
        likelihood = logits[indices(clean.rows, logits), indices(columns, logits)].sum() / max(
            len(columns), 1
        )
        return {"vector": vectors, "loss": -self.weight * likelihood}


def news_encoder(settings: EbnrSettings, prepared: Prepared) -> NewsEncoder:
    return TextEncoder(settings, prepared) if settings.plm else Autoencoder(settings, prepared)
