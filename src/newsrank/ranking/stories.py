"""Whether two titles tell the same story."""

from functools import lru_cache

from newsrank.core.hashing import hash_id
from newsrank.text.tokens import letter_grams

SAME_STORY = 0.6  # the share of two titles' letter trigrams that they have in common
_LETTERS_READ = 400
_BITS = 4096


def same_story(title: str, other_title: str) -> bool:
    trigrams = _trigram_bits(title)
    other_trigrams = _trigram_bits(other_title)
    in_both = (trigrams & other_trigrams).bit_count()
    in_either = (trigrams | other_trigrams).bit_count()
    return in_both > SAME_STORY * in_either


@lru_cache(20_000)
def _trigram_bits(title: str) -> int:
    """The set of a title's trigrams, as the bits of a number."""
    bits = {hash_id(trigram) % _BITS for trigram in letter_grams(title[:_LETTERS_READ])}
    return sum(1 << bit for bit in bits)
