"""From text to token ids."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models, normalizers, pre_tokenizers

from newsrank.core.ragged import Ragged

MAX_CHARACTERS_PER_TOKEN = (
    50  # text is cut before it is tokenized, so a whole article in a title costs little
)
TEXTS_PER_BATCH = 10_000
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\u0e00-\u0e7f"  # kana, Han, Hangul, Thai
_WORDS = re.compile(f"([{_UNSPACED}]+)|([^\\W{_UNSPACED}]+)")


class Tokens:
    """A tokenizer that can be saved as JSON."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.tokenizer = Tokenizer.from_str(json.dumps(saved))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a title is text

    def encodings(
        self, texts: Sequence[str], limit: int, special: bool = False
    ) -> Iterator[Encoding]:
        """At most `limit` tokens each, besides the special ones."""
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            batch = [
                text[: limit * MAX_CHARACTERS_PER_TOKEN]
                for text in texts[start : start + TEXTS_PER_BATCH]
            ]
            for encoding in self.tokenizer.encode_batch(batch, add_special_tokens=False):
                encoding.truncate(limit)
                yield self.tokenizer.post_process(encoding) if special else encoding

    def __call__(self, texts: Sequence[str], limit: int, special: bool = False) -> Ragged:
        return Ragged.of([encoding.ids for encoding in self.encodings(texts, limit, special)])


def pieces(text: str, encoding: Encoding) -> list[str]:
    """Each token as the text spells it."""
    spans = zip(encoding.tokens, encoding.offsets, strict=True)
    return [text[start:stop].strip() or token for token, (start, stop) in spans]


def word_tokenizer(words: Iterable[str]) -> dict[str, Any]:
    """Splits text into the fewest and commonest of `words`, which are in order of frequency. Id 0 is unknown.

    A listed word stays whole. That also segments Chinese and Japanese, and takes the particles off Korean words.
    """
    costs = [(word, -20 - float(np.log(rank))) for rank, word in enumerate(words, 1)]
    tokenizer = Tokenizer(models.Unigram([("<unknown>", -100.0), *costs], unk_id=0))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return json.loads(tokenizer.to_str())


def letter_grams(text: str) -> Iterator[str]:
    """Trigrams of each word; single characters and pairs in scripts where a character is a syllable or a word."""
    for run, word in _WORDS.findall(text.casefold()):
        if run:
            yield from run
        marked, size = (run, 2) if run else (f"#{word}#", 3)
        yield from (marked[at : at + size] for at in range(len(marked) - size + 1))
