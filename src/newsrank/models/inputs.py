"""A content model's first layer: a text's tokens as word vectors or a language model's states."""

from itertools import compress

import numpy as np
import polars as pl
import torch
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged
from newsrank.models.article_text import Text
from newsrank.models.language_models import language_model, sample_for_centre
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import PlmSettings, WordSettings
from newsrank.models.vocabulary import Vocabulary
from newsrank.ops.layers import Dropout, SparseTable, rounded_rows
from newsrank.ops.packed import Packed, Table, gather
from newsrank.text.tokens import token_spellings


class TokenInput(nn.Module):
    """Gives each token a vector of `width` numbers."""

    width: int

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        raise NotImplementedError

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        """One article's tokens, for display."""
        raise NotImplementedError

    def forward(self, features: Table) -> tuple[Tensor, Ragged]:
        """A table of vectors, [rows, width], and each article's tokens as rows of it."""
        raise NotImplementedError


class Words(TokenInput):
    """Word vectors. Only words seen in training are trained; others keep their pretrained ones."""

    pretrained: Tensor  # [vocabulary, width]
    seen: Tensor  # [trained words]: their ids in the vocabulary

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(settings, prepared)

        def seen_ids(train: TrainingData) -> Tensor:
            ids = self.vocabulary.token_ids(train.articles, Text(settings))
            return torch.from_numpy(np.unique(ids.values))

        pretrained = prepared.tensor("words", lambda _: self.vocabulary.pretrained.vectors)
        seen = prepared.tensor("seen words", seen_ids)
        trained = prepared.tensor("trained words", lambda _: pretrained[seen].float())
        self.register_buffer("pretrained", pretrained)
        self.register_buffer("seen", seen)
        self.trained = SparseTable(trained)
        self.width = pretrained.shape[1]
        self.dropout = Dropout(settings.dropout)

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        """Tokens are numbered: first the trained words, then the whole pretrained table."""
        ids = self.vocabulary.token_ids(articles, text)
        seen = self.seen.cpu().numpy()
        number_of_id = np.arange(len(seen), len(seen) + len(self.pretrained), dtype=np.int32)
        number_of_id[seen] = np.arange(len(seen))
        return {"tokens": Packed.of(ids.with_values(number_of_id[ids.values]))}

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        (string,) = text.of(article)
        (tokenized,) = self.vocabulary.tokenize(article, text)
        return token_spellings(string, tokenized.encoding)

    def forward(self, features: Table) -> tuple[Tensor, Ragged]:
        """The table has a row per distinct word, so that later layers project each word once."""
        tokens = features["tokens"].ragged()
        words, rows = np.unique(tokens.values, return_inverse=True)
        trained_count = self.trained.num_embeddings
        first_untrained = np.searchsorted(words, trained_count)
        trained = self.trained.rows(words[:first_untrained])
        untrained = gather(self.pretrained, words[first_untrained:] - trained_count)
        padding = trained.new_zeros(rounded_rows(len(words)) - len(words), self.width)
        table = torch.cat([trained, untrained, padding])
        return self.dropout(table), tokens.with_values(rows)


class TokenStates(TokenInput):
    """A language model's token states, less their mean over the training articles."""

    def __init__(self, settings: PlmSettings, prepared: Prepared, special: bool) -> None:
        super().__init__()
        self.model = language_model(
            settings, prepared, Text(settings).limit, settings.tune_layers, settings.plm_dropout
        )
        self.width = self.model.width
        self.keeps_special_tokens = special
        centre = prepared.tensor("centre", lambda train: self._mean_state(settings, train))
        self.centre = nn.Parameter(centre)

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        tokens = self.model.tokens(text.of(articles), text.limit, special=True)
        return {"tokens": Packed.of(tokens), "states": self.model.frozen_states(tokens)}

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        (string,) = text.of(article)
        (encoding,) = self.model.tokens.encodings([string], text.limit, special=True)
        spellings = token_spellings(self.model.tokens.with_prefix(string), encoding)
        return list(compress(spellings, self._is_kept(Ragged.of([encoding.ids]))))

    def forward(self, features: Table) -> tuple[Tensor, Ragged]:
        table, tokens = self._uncentred(features)
        return table - self.centre, tokens

    def _uncentred(self, features: Table) -> tuple[Tensor, Ragged]:
        states = self.model(features["tokens"].ragged(), features["states"])
        tokens = states.layout
        if not self.keeps_special_tokens:
            return states.values, tokens.where(self._is_kept(tokens))
        if self.model.tokens.prefix:  # encoders that keep special tokens read the table as it is
            states = Packed.gathered(states.values, tokens.where(self._is_kept(tokens)))
        return states.values, states.layout

    @torch.no_grad()
    def _mean_state(self, settings: PlmSettings, train: TrainingData) -> Tensor:
        features = self.features(sample_for_centre(train), Text(settings))
        table, tokens = self._uncentred(features)
        if getattr(settings, "pooling", None) == "cls":
            article_states = gather(table, tokens.offsets[:-1])
        else:
            article_states = Packed.gathered(table, tokens).mean()
        return article_states.mean(0)

    def _is_kept(self, tokens: Ragged) -> Array:
        """False for the prefix and, unless they are kept, the special tokens around a text."""
        (probe,) = self.model.tokens.encodings(["a"], 1, special=True)
        is_special = probe.special_tokens_mask
        leading = is_special.index(0)
        trailing = is_special[::-1].index(0)
        positions = tokens.positions
        text_start = leading + self.model.tokens.prefix_length
        if self.keeps_special_tokens:
            return (positions < leading) | (positions >= text_start)
        text_ends = np.repeat(tokens.lengths, tokens.lengths) - trailing
        return (positions >= text_start) & (positions < text_ends)


def token_input(settings: WordSettings, prepared: Prepared, special: bool = True) -> TokenInput:
    """The model's one word table or, with the setting `plm`, its one language model.

    Args:
        settings: The model's.
        prepared: The model's. All its encoders get the same instance from it.
        special: Whether a language model's special tokens, such as [CLS], are kept.
    """
    if isinstance(settings, PlmSettings) and settings.plm:
        return prepared.shared("input", lambda: TokenStates(settings, prepared, special))
    return prepared.shared("input", lambda: Words(settings, prepared))
