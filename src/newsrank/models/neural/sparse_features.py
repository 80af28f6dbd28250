"""Articles as sparse vectors of weighted terms, and the first layer over them."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.models.inputs import Text, Vocabulary
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import WordSettings
from newsrank.ops.layers import SparseTable
from newsrank.ops.packed import Packed, Table, gather_sum


def _counted(tokens: Ragged) -> tuple[Ragged, Array]:
    keys, counts = np.unique(tokens.rows << 32 | tokens.values, return_counts=True)
    return Ragged(
        keys & 0xFFFFFFFF, offsets_of(np.bincount(keys >> 32, minlength=len(tokens)))
    ), counts


def weighted_terms(tokens: Ragged, weights: Array) -> Table:
    """Each text's distinct terms, and their counts times `weights`, scaled to unit length."""
    terms, counts = _counted(tokens)
    values = counts * weights[terms.values]
    values = values / np.sqrt(terms.with_values(values**2).sums(np.float64))[terms.rows]
    return {
        "terms": Packed.of(terms),
        "weights": Packed.of(terms.with_values(values.astype(np.float32))),
    }


class Bag(SparseTable):
    """A linear layer over `weighted_terms`."""

    def forward(self, features: Table, squared: bool = False) -> Tensor:  # type: ignore[override]
        """With `squared`, both the inputs and the weights are squared."""
        terms, weights = features["terms"].ragged(), features["weights"].values
        distinct, rows = np.unique(terms.values, return_inverse=True)
        table = super().forward(torch.from_numpy(distinct).to(self.weight.device))
        return gather_sum(
            table.square() if squared else table,
            terms.with_values(rows),
            weights.square() if squared else weights,
        )


class TfIdf(nn.Module):
    """Over the tokens of the training articles; others are left out."""

    terms: Tensor
    idf: Tensor

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        super().__init__()
        self.text, self.vocabulary = Text(settings), Vocabulary(settings, prepared)

        def frequencies(train: TrainingData) -> Tensor:
            terms, _ = _counted(self.vocabulary(train.articles, self.text))
            return torch.from_numpy(np.stack(np.unique(terms.values, return_counts=True)))

        terms, counts = prepared.tensor("document frequencies", frequencies)
        documents = prepared.value("documents", lambda train: len(train.articles))
        self.register_buffer("terms", terms.clone())
        self.register_buffer("idf", ((1 + documents) / (1 + counts)).log() + 1)

    def forward(self, articles: pl.DataFrame) -> Table:
        tokens, terms = self.vocabulary(articles, self.text), self.terms.cpu().numpy()
        known = tokens.where(np.isin(tokens.values, terms))
        return weighted_terms(
            known.with_values(np.searchsorted(terms, known.values)), self.idf.cpu().numpy()
        )
