"""The first layer of every content model: an article's text as word vectors, or as a language model's states."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any, get_args

import numpy as np
import polars as pl
import torch
from tokenizers import Encoding
from torch import Tensor, nn

from newsrank.core.ragged import Array, Ragged, offsets_of
from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import (
    EncoderChoice,
    FieldName,
    PlmSettings,
    TextSettings,
    WordSettings,
)
from newsrank.ops.layers import Dropout, SparseTable, rounded_rows
from newsrank.ops.packed import Packed, Table, gather, indices
from newsrank.text.hub import default_model
from newsrank.text.language_model import LanguageModel
from newsrank.text.tokens import Tokens, pieces
from newsrank.text.vectors import load_vectors

ARTICLES_FOR_CENTRE = 1024


class Text:
    """Some fields of an article as one sequence. Categories come first, so that truncation spares them."""

    def __init__(
        self, settings: TextSettings, fields: Sequence[str] | None = None, limit: int | None = None
    ) -> None:
        self.fields = [
            name
            for name in get_args(FieldName)
            if name in (settings.fields if fields is None else fields)
        ]
        with_abstract = "abstract" in self.fields
        self.limit = limit or settings.abstract_tokens * with_abstract + settings.tokens * (
            len(self.fields) > with_abstract
        )

    def of(self, articles: pl.DataFrame) -> list[str]:
        parts = [
            pl.col("mentions").list.join(", ") if name == "entities" else pl.col(name)
            for name in self.fields
        ]
        joined = pl.concat_str(
            [part.replace("", None) for part in parts], separator=" ", ignore_nulls=True
        )
        return articles.select(joined).to_series().to_list()


def training_sample(train: TrainingData) -> pl.DataFrame:
    """A fixed sample of the training articles, for estimating their centre."""
    articles = (
        train.articles.filter(~pl.col("missing"))
        if not train.articles["missing"].all()
        else train.articles
    )
    return articles[np.random.default_rng(0).permutation(len(articles))[:ARTICLES_FOR_CENTRE]]


class Vocabulary:
    """Tokenizes each article in its market's language."""

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        self.languages = prepared.value("languages", lambda train: train.markets)
        self.pretrained = cache(
            lambda: load_vectors(
                settings.words, sorted({*self.languages.values()}), settings.vocabulary
            )
        )
        saved = prepared.value("tokenizers", lambda _: self.pretrained().tokenizers)
        self.tokenizers = {language: Tokens(tokenizer) for language, tokenizer in saved.items()}
        self.starts = offsets_of(
            [tokens.tokenizer.get_vocab_size() for tokens in self.tokenizers.values()]
        )

    def encodings(self, articles: pl.DataFrame, text: Text) -> Iterator[tuple[int, Encoding, int]]:
        """Each article's row, its tokens, and where its language's ids start. They come language by language."""
        number = {language: at for at, language in enumerate(self.tokenizers)}
        chosen = np.array(
            [number.get(self.languages.get(market, ""), 0) for market in articles["market"]]
        )
        for at, tokens in enumerate(self.tokenizers.values()):
            rows = np.flatnonzero(chosen == at)
            for row, encoding in zip(
                rows, tokens.encodings(text.of(articles[rows]), text.limit), strict=True
            ):
                yield int(row), encoding, self.starts[at]

    def __call__(self, articles: pl.DataFrame, text: Text) -> Ragged:
        lists: list[Any] = [None] * len(articles)
        starts = np.zeros(len(articles), np.int32)
        for row, encoding, start in self.encodings(articles, text):
            lists[row], starts[row] = encoding.ids, start
        ids = Ragged.of(lists)
        return ids.with_values(ids.values + np.repeat(starts, ids.lengths))


class TokenInput(nn.Module):
    """`forward` gives a table of vectors, and each article's tokens as rows of it."""

    width: int

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        raise NotImplementedError

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        """One article's tokens, for display."""
        raise NotImplementedError


class Words(TokenInput):
    """Only words seen in training are trained; the others keep their pretrained vectors."""

    pretrained: Tensor

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        super().__init__()
        self.vocabulary = Vocabulary(settings, prepared)
        everything = Text(settings)
        seen = cache(
            lambda: torch.from_numpy(
                np.unique(self.vocabulary(prepared.train.articles, everything).values)  # type: ignore[union-attr]
            )
        )
        self.register_buffer(
            "pretrained", prepared.tensor("words", lambda _: self.vocabulary.pretrained().vectors)
        )
        self.register_buffer("seen", prepared.tensor("seen words", lambda _: seen()))
        self.trained = SparseTable(
            prepared.tensor("trained words", lambda _: self.pretrained[seen()].float())
        )
        self.width = self.pretrained.shape[1]
        self.dropout = Dropout(settings.dropout)

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        """Tokens are numbered: first the trained words, then the whole pretrained table."""
        ids, seen = self.vocabulary(articles, text), self.get_buffer("seen").cpu().numpy()
        numbers = np.arange(len(seen), len(seen) + len(self.pretrained), dtype=np.int32)
        numbers[seen] = np.arange(len(seen))
        return {"tokens": Packed.of(ids.with_values(numbers[ids.values]))}

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        return pieces(text.of(article)[0], next(self.vocabulary.encodings(article, text))[1])

    def forward(self, features: Table) -> tuple[Tensor, Ragged]:
        tokens = features["tokens"].ragged()
        words, rows = np.unique(tokens.values, return_inverse=True)
        trained, others = np.split(words, [np.searchsorted(words, self.trained.num_embeddings)])
        spare = self.trained.weight.new_zeros(rounded_rows(len(words)) - len(words), self.width)
        table = torch.cat(
            [
                self.trained.rows(trained),
                gather(self.pretrained, others - self.trained.num_embeddings),
                spare,
            ]
        )
        return self.dropout(table), tokens.with_values(rows)


def language_model(
    settings: EncoderChoice, prepared: Prepared, tune_layers: int, dropout: float = 0
) -> LanguageModel:
    from newsrank.text.checkpoints import (
        Checkpoint,
        load_checkpoint,
    )  # transformers takes seconds to import

    chosen = settings.plm not in (None, "auto")
    name = prepared.value(
        "plm", lambda train: str(settings.plm) if chosen else default_model(train.markets.values())
    )
    if prepared.train is None:
        checkpoint = Checkpoint.empty(prepared.values["config"])
    else:
        checkpoint, tokenizer = load_checkpoint(name, settings.layers)
        prepared.values.update(config=checkpoint.config, tokenizer=tokenizer)
    return LanguageModel(
        checkpoint, Tokens(prepared.values["tokenizer"]), tune_layers, dropout
    ).eval()


class TokenStates(TokenInput):
    """A language model's token states, less their mean over the training articles."""

    def __init__(self, settings: PlmSettings, prepared: Prepared, special: bool) -> None:
        super().__init__()
        self.model = language_model(settings, prepared, settings.tune_layers, settings.plm_dropout)
        self.width, self.special = self.model.width, special
        self.centre = nn.Parameter(torch.zeros(self.width))

        @torch.no_grad()
        def centre(train: TrainingData) -> Tensor:
            table, tokens = self(self.features(training_sample(train), Text(settings)))
            first_only = getattr(settings, "pooling", "") == "cls"
            return (
                gather(table, tokens.offsets[:-1])
                if first_only
                else Packed.gathered(table, tokens).mean()
            ).mean(0)

        self.centre = nn.Parameter(prepared.tensor("centre", centre))

    def features(self, articles: pl.DataFrame, text: Text) -> Table:
        tokens = self.model.tokens(text.of(articles), text.limit, special=True)
        return {"tokens": Packed.of(tokens), "states": self.model.frozen_states(tokens)}

    def pieces(self, article: pl.DataFrame, text: Text) -> list[str]:
        (words,) = text.of(article)
        return pieces(words, next(self.model.tokens.encodings([words], text.limit, self.special)))

    def forward(self, features: Table) -> tuple[Tensor, Ragged]:
        states = self.model(features["tokens"].ragged(), features["states"])
        rows = states.layout if self.special else states.layout.where(self._is_text(states.layout))
        return states.values - self.centre, rows

    def _is_text(self, rows: Ragged) -> Array:
        marks = next(self.model.tokens.encodings(["a"], 1, special=True)).special_tokens_mask
        before, after = marks.index(0), marks[::-1].index(0)
        return (rows.positions >= before) & (
            rows.positions < np.repeat(rows.lengths, rows.lengths) - after
        )


def token_input(settings: WordSettings, prepared: Prepared, special: bool = True) -> TokenInput:
    """The model's one word table or language model. Without `special`, tokens such as [CLS] are left out."""
    if isinstance(settings, PlmSettings) and settings.plm:
        return prepared.shared("input", lambda: TokenStates(settings, prepared, special))
    return prepared.shared("input", lambda: Words(settings, prepared))


class Lookup(nn.Module):
    """Vectors keyed by outside id. Row 0 stands for unknown ids, and is trained in place of a share of known ones."""

    def __init__(self, ids: Sequence[str], width: int, masked: float, spread: float = 0.1) -> None:
        super().__init__()
        self.numbers = {id: row for row, id in enumerate(ids, 1)}
        self.table = SparseTable(torch.randn(len(ids) + 1, width) * spread)
        self.masked = masked

    def find(self, ids: Sequence[str] | Array | pl.Series) -> Array:
        return np.array([self.numbers.get(id, 0) for id in ids], np.int64)

    def forward(self, rows: Array) -> Tensor:
        if self.training and self.masked:
            rows = rows * (torch.rand(len(rows)) >= self.masked).numpy()
        return self.table(indices(rows, self.table.weight))


def readers(prepared: Prepared, width: int, masked: float, spread: float = 0.1) -> Lookup:
    ids = prepared.value(
        "readers", lambda train: train.data.user_ids[np.unique(train.impressions.user)].tolist()
    )
    return Lookup([id for id in ids if id], width, masked, spread)


def categories(prepared: Prepared, column: str, width: int, masked: float, spread: float) -> Lookup:
    return Lookup(
        prepared.value(column, lambda train: train.articles[column].unique().sort().to_list()),
        width,
        masked,
        spread,
    )
