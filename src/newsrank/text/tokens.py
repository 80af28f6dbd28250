"""From text to token ids."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from tokenizers import Encoding, Tokenizer, models, normalizers, pre_tokenizers

from newsrank.core.ragged import Ragged

SavedTokenizer = dict[str, Any]  # the content of a tokenizer.json

# Text is cut before it is tokenized, so that a whole article in a title costs little.
MAX_CHARACTERS_PER_TOKEN = 50
TEXTS_PER_BATCH = 10_000

# What a piece costs in `word_tokenizer`, besides the logarithm of its rank. It is large enough
# that the rarest word costs less than two common pieces.
_WORD_COST = 20
_UNKNOWN_COST = 100.0

_UNSPACED_SCRIPTS = (
    "\u3040-\u30ff"  # kana
    "\u3400-\u9fff"  # Han
    "\uac00-\ud7af"  # Hangul
    "\u0e00-\u0e7f"  # Thai
)
_UNSPACED_RUN_OR_WORD = re.compile(rf"([{_UNSPACED_SCRIPTS}]+)|([^\W{_UNSPACED_SCRIPTS}]+)")


class TextTokenizer:
    """A tokenizer, made from its saved JSON. It puts `prefix` and a space before each text."""

    def __init__(self, saved: SavedTokenizer, prefix: str = "") -> None:
        self.tokenizer = Tokenizer.from_str(json.dumps(saved))
        self.tokenizer.no_padding()
        self.tokenizer.no_truncation()
        self.tokenizer.encode_special_tokens = True  # "[SEP]" in a title is text
        self.prefix = prefix.strip()
        self.prefix_length = len(self.tokenizer.encode(self.prefix, add_special_tokens=False))

    def with_prefix(self, text: str) -> str:
        """The string that an encoding's offsets point into."""
        if self.prefix and text:
            return f"{self.prefix} {text}"
        return self.prefix or text

    def encodings(
        self, texts: Sequence[str], limit: int, special: bool = False
    ) -> Iterator[Encoding]:
        """The prefix and at most `limit` tokens of each text.

        `special` adds tokens such as [CLS] around them.
        """
        max_characters = limit * MAX_CHARACTERS_PER_TOKEN
        for start in range(0, len(texts), TEXTS_PER_BATCH):
            batch = texts[start : start + TEXTS_PER_BATCH]
            strings = [self.with_prefix(text[:max_characters]) for text in batch]
            for encoding in self.tokenizer.encode_batch(strings, add_special_tokens=False):
                encoding.truncate(self.prefix_length + limit)
                yield self.tokenizer.post_process(encoding) if special else encoding

    def __call__(self, texts: Sequence[str], limit: int, special: bool = False) -> Ragged:
        """The token ids of `encodings`, a row per text."""
        return Ragged.of([encoding.ids for encoding in self.encodings(texts, limit, special)])


def token_spellings(text: str, encoding: Encoding) -> list[str]:
    """Each token as the text spells it. One that isn't in the text, such as [CLS], is itself."""
    spellings = []
    for token, (start, stop) in zip(encoding.tokens, encoding.offsets, strict=True):
        spellings.append(text[start:stop].strip() or token)
    return spellings


def word_tokenizer(words: Iterable[str]) -> SavedTokenizer:
    """Splits text into the fewest and commonest of `words`, which are in order of frequency.

    A listed word stays whole. That also segments Chinese and Japanese, and takes the particles off
    Korean words. Id 0 is for unknown text, and the words follow.
    """
    scores = [("<unknown>", -_UNKNOWN_COST)]
    for rank, word in enumerate(words, 1):
        scores.append((word, -_WORD_COST - float(np.log(rank))))
    tokenizer = Tokenizer(models.Unigram(scores, unk_id=0))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFKC(), normalizers.Lowercase()])
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    return json.loads(tokenizer.to_str())


def letter_grams(text: str) -> Iterator[str]:
    """The trigrams of each word, with its ends marked: "cup" gives "#cu", "cup" and "up#".

    Where a character is a syllable or a word, single characters and pairs take their place.
    """
    for unspaced_run, word in _UNSPACED_RUN_OR_WORD.findall(text.casefold()):
        if unspaced_run:
            yield from unspaced_run
            yield from _grams(unspaced_run, 2)
        else:
            yield from _grams(f"#{word}#", 3)


def _grams(text: str, size: int) -> list[str]:
    return [text[start : start + size] for start in range(len(text) - size + 1)]
