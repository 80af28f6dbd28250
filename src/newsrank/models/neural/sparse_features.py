"""Articles as sparse vectors of weighted terms, and the first layer over them."""

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.models.article_text import Text
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import WordSettings
from newsrank.models.vocabulary import Vocabulary
from newsrank.ops.layers import SparseTable
from newsrank.ops.packed import Packed, Table, gather_sum

_TERM_BITS = 32  # a text's number and a term make one integer, with the term in these low bits
_TERM_MASK = (1 << _TERM_BITS) - 1


def _term_counts(tokens: Ragged) -> tuple[Ragged, Array]:
    """Each text's distinct terms, and how often the text has each."""
    pairs, counts = np.unique((tokens.rows << _TERM_BITS) | tokens.values, return_counts=True)
    terms_per_text = np.bincount(pairs >> _TERM_BITS, minlength=len(tokens))
    return Ragged(pairs & _TERM_MASK, offsets_of(terms_per_text)), counts


def weighted_terms(tokens: Ragged, term_weights: Array) -> Table:
    """Each text's distinct terms, and their counts times `term_weights`, scaled to unit length."""
    terms, counts = _term_counts(tokens)
    weights = counts * term_weights[terms.values]
    norms = np.sqrt(terms.with_values(weights**2).sums(np.float64))  # [texts]
    weights = (weights / norms[terms.rows]).astype(np.float32)
    return {"terms": Packed.of(terms), "weights": Packed.of(terms.with_values(weights))}


class SparseLinear(SparseTable):
    """A linear layer over `weighted_terms`. Its weight is [terms, width]."""

    def forward(self, features: Table, squared: bool = False) -> Tensor:  # type: ignore[override]
        """[articles, width]. With `squared`, both the inputs and the layer's weight are squared."""
        terms = features["terms"].ragged()
        weights = features["weights"].values
        distinct_terms, rows = np.unique(terms.values, return_inverse=True)
        table = super().forward(torch.from_numpy(distinct_terms).to(self.weight.device))
        if squared:
            table = table.square()
            weights = weights.square()
        return gather_sum(table, terms.with_values(rows), weights)


class TfIdf(nn.Module):
    """Gives `weighted_terms` over the tokens of the training articles. Others are left out."""

    terms: Tensor  # [terms]: their sorted ids in the vocabulary
    idf: Tensor  # [terms]

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        super().__init__()
        self.text = Text(settings)
        self.vocabulary = Vocabulary(settings, prepared)
        terms, frequencies = prepared.tensor("document frequencies", self._document_frequencies)
        documents = prepared.value("documents", lambda train: len(train.articles))
        idf = ((1 + documents) / (1 + frequencies)).log() + 1
        self.register_buffer("terms", terms.clone())
        self.register_buffer("idf", idf)

    def forward(self, articles: pl.DataFrame) -> Table:
        tokens = self.vocabulary.token_ids(articles, self.text)
        terms = self.terms.cpu().numpy()
        known = tokens.where(np.isin(tokens.values, terms))
        numbered = known.with_values(np.searchsorted(terms, known.values))
        return weighted_terms(numbered, self.idf.cpu().numpy())

    def _document_frequencies(self, train: TrainingData) -> Tensor:
        """[2, terms]: each term's id, and how many articles have it."""
        article_terms, _ = _term_counts(self.vocabulary.token_ids(train.articles, self.text))
        terms, frequencies = np.unique(article_terms.values, return_counts=True)
        return torch.from_numpy(np.stack([terms, frequencies]))
