"""Pretrained word vectors: a language model's subwords, or a GloVe, fastText or MUSE file."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import torch
from safetensors import safe_open
from torch import Tensor

from newsrank.core.cache import cache_folder
from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.data.download import fetch
from newsrank.text.hub import default_language_model, model_file
from newsrank.text.tokens import SavedTokenizer, word_tokenizer
from newsrank.text.vector_files import read_vector_file

ANY_LANGUAGE = ""
SUBWORD_WIDTH = 300
STANDARD_DEVIATION = 0.35  # GloVe's, which the papers' learning rates suit
MUSE_URL = "https://dl.fbaipublicfiles.com/arrival/vectors/wiki.multi.{}.vec"


@dataclass(frozen=True)
class WordVectors:
    tokenizers: dict[str, SavedTokenizer]  # one per language, or only one for ANY_LANGUAGE
    vectors: Tensor  # [tokens, width]: those of each tokenizer in turn


def load_vectors(words: str, languages: Sequence[str], limit: int) -> WordVectors:
    """The vectors that the setting `words` names, with at most `limit` from each file.

    `words` is "subwords", "glove", "muse", a file, or files by language: "en=a.vec,da=b.vec".
    """
    if words == "subwords":
        return _subword_vectors(default_language_model(languages))

    paths = _paths_by_language(words, languages)
    files = {language: read_vector_file(path, limit) for language, path in paths.items()}
    widths = {file.vectors.shape[1] for file in files.values()}
    if len(widths) > 1:
        raise UserError(
            f"The vectors in {words} differ in width. Use files that were aligned with each other."
        )
    vectors = torch.cat([file.vectors for file in files.values()])
    tokenizers = {language: word_tokenizer(file.words) for language, file in files.items()}
    return WordVectors(tokenizers, _rescaled(vectors))


def _paths_by_language(words: str, languages: Sequence[str]) -> dict[str, Path]:
    if words == "glove":
        return {ANY_LANGUAGE: model_file("stanfordnlp/glove", "glove.840B.300d.zip")}
    if words == "muse":
        return {language: _muse_file(language) for language in languages}
    if "=" not in words or Path(words).exists():
        return {ANY_LANGUAGE: Path(words).expanduser()}

    paths = {}
    for assignment in words.split(","):
        language, _, path = assignment.partition("=")
        paths[language.strip()] = Path(path)
    for language in sorted(languages):
        if language not in paths:
            raise UserError(
                f"words has no file for the language {language!r}. Add {language}=FILE to it."
            )
    return paths


def _muse_file(language: str) -> Path:
    if not language:
        raise UserError(
            "MUSE needs to know the dataset's language. Import it with --language CODE."
        )
    path = cache_folder() / "downloads" / f"wiki.multi.{language}.vec"
    if not path.exists():
        log.warning(
            "Fetching MUSE's vectors for %r. They are for non-commercial use only.", language
        )
        fetch(MUSE_URL.format(language), path, "Download it yourself, and set words=LANGUAGE=FILE.")
    return path


@lru_cache(1)  # a study builds many models on the same vectors, which none of them changes
def _subword_vectors(model: str) -> WordVectors:
    """A language model's input embeddings, reduced to their first principal components."""
    tokenizer = json.loads(model_file(model, "tokenizer.json").read_bytes())
    with safe_open(model_file(model, "model.safetensors"), "pt") as weights:
        embeddings = weights.get_tensor("embeddings.word_embeddings.weight").float()
    embeddings = embeddings - embeddings.mean(0)
    scatter = (embeddings.T @ embeddings).double()
    axes = torch.linalg.eigh(scatter).eigenvectors[:, -SUBWORD_WIDTH:]  # the largest come last
    axes = axes * axes.sum(0).sign()  # an eigenvector's sign is arbitrary
    return WordVectors({ANY_LANGUAGE: tokenizer}, _rescaled(embeddings @ axes.float()))


def _rescaled(vectors: Tensor) -> Tensor:
    """In half precision. It changes `vectors`, which are too many to copy."""
    return vectors.mul_(STANDARD_DEVIATION / vectors.std()).half()
