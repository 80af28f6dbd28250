"""The tokens that a model's word vectors stand for."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl
from tokenizers import Encoding

from newsrank.core.ragged import Ragged, offsets_of
from newsrank.models.article_text import Text
from newsrank.models.prepared import Prepared
from newsrank.models.settings import WordSettings
from newsrank.text.tokens import TextTokenizer
from newsrank.text.vectors import WordVectors, load_vectors


class TokenizedArticle(NamedTuple):
    row: int
    encoding: Encoding
    first_id: int  # of its language, in the whole vocabulary


class Vocabulary:
    """Tokenizes each article in its market's language. The languages' ids follow each other."""

    def __init__(self, settings: WordSettings, prepared: Prepared) -> None:
        self.settings = settings
        self.language_of_market = prepared.value("languages", lambda train: train.markets)
        saved = prepared.value("tokenizers", lambda _: self.pretrained.tokenizers)
        self.tokenizers = {
            language: TextTokenizer(tokenizer) for language, tokenizer in saved.items()
        }
        sizes = [tokens.tokenizer.get_vocab_size() for tokens in self.tokenizers.values()]
        self.first_ids = offsets_of(sizes)

    @cached_property
    def pretrained(self) -> WordVectors:
        """Only a new model reads these. A saved one holds its own copy."""
        languages = sorted(set(self.language_of_market.values()))
        return load_vectors(self.settings.words, languages, self.settings.vocabulary)

    def tokenize(self, articles: pl.DataFrame, text: Text) -> Iterator[TokenizedArticle]:
        """They come language by language. An unknown market gets the first language."""
        numbers = {language: number for number, language in enumerate(self.tokenizers)}
        languages = (self.language_of_market.get(market, "") for market in articles["market"])
        chosen = np.array([numbers.get(language, 0) for language in languages])
        for number, tokenizer in enumerate(self.tokenizers.values()):
            rows = np.flatnonzero(chosen == number)
            encodings = tokenizer.encodings(text.of(articles[rows]), text.limit)
            for row, encoding in zip(rows, encodings, strict=True):
                yield TokenizedArticle(int(row), encoding, self.first_ids[number])

    def token_ids(self, articles: pl.DataFrame, text: Text) -> Ragged:
        """Each article's tokens, as ids in the whole vocabulary."""
        lists: list[Sequence[int]] = [()] * len(articles)
        first_ids = np.zeros(len(articles), np.int32)
        for row, encoding, first_id in self.tokenize(articles, text):
            lists[row] = encoding.ids
            first_ids[row] = first_id
        ids = Ragged.of(lists)
        return ids.with_values(ids.values + np.repeat(first_ids, ids.lengths))
