"""Pretrained word vectors: a language model's subwords, or a GloVe, fastText or MUSE file."""

import gzip
import json
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import safe_open
from torch import Tensor

from newsrank.core.cache import cache_folder
from newsrank.core.errors import UserError
from newsrank.core.progress import log
from newsrank.data.download import fetch
from newsrank.text.hub import default_model, model_file
from newsrank.text.tokens import word_tokenizer

WIDTH = 300
SPREAD = 0.35  # GloVe's standard deviation, which the papers' learning rates suit
MUSE = "https://dl.fbaipublicfiles.com/arrival/vectors/wiki.multi.{}.vec"


@dataclass(frozen=True)
class WordVectors:
    """One tokenizer per language, or one named "" for all. Their vectors follow each other in `vectors`."""

    tokenizers: dict[str, dict[str, Any]]
    vectors: Tensor


def load_vectors(words: str, languages: Sequence[str], limit: int) -> WordVectors:
    """`words` is "subwords", "glove", "muse", a file, or files by language, as in "en=a.vec,da=b.vec"."""
    if words == "subwords":
        return _subwords(default_model(languages))
    if words == "glove":
        files = {"": model_file("stanfordnlp/glove", "glove.840B.300d.zip")}
    elif words == "muse":
        files = {language: _muse(language) for language in languages}
    elif "=" in words and not Path(words).exists():
        files = {
            name.strip(): Path(file)
            for name, _, file in (part.partition("=") for part in words.split(","))
        }
        if lacking := set(languages) - set(files):
            raise UserError(
                f"words has no file for the language {min(lacking)!r}. Add {min(lacking)}=FILE to it."
            )
    else:
        files = {"": Path(words).expanduser()}
    tables = {language: _read(path, limit) for language, path in files.items()}
    if len({vectors.shape[1] for _, vectors in tables.values()}) > 1:
        raise UserError(
            f"The vectors in {words} differ in width. Use files that were aligned with each other."
        )
    vectors = torch.cat([vectors for _, vectors in tables.values()])
    tokenizers = {
        language: word_tokenizer(vocabulary) for language, (vocabulary, _) in tables.items()
    }
    return WordVectors(tokenizers, _rescaled(vectors))


def _rescaled(vectors: Tensor) -> Tensor:
    return vectors.mul_(SPREAD / vectors.std()).half()


@lru_cache(1)  # a study builds many models on the same vectors, which none of them changes
def _subwords(model: str) -> WordVectors:
    tokenizer = json.loads(model_file(model, "tokenizer.json").read_bytes())
    with safe_open(model_file(model, "model.safetensors"), "pt") as weights:
        table = weights.get_tensor("embeddings.word_embeddings.weight").float()
    table = table - table.mean(0)
    axes = torch.linalg.eigh((table.T @ table).double()).eigenvectors[:, -WIDTH:]
    axes = axes * axes.sum(0).sign()  # an eigenvector's sign is arbitrary
    return WordVectors({"": tokenizer}, _rescaled(table @ axes.float()))


def _muse(language: str) -> Path:
    if not language:
        raise UserError(
            "MUSE needs to know the dataset's language. Import it with --language CODE."
        )
    path = cache_folder() / "downloads" / f"wiki.multi.{language}.vec"
    if not path.exists():
        log.warning(
            "Fetching MUSE's vectors for %r. They are for non-commercial use only.", language
        )
        fetch(MUSE.format(language), path, "Download it yourself, and set words=LANGUAGE=FILE.")
    return path


def _lines(path: Path) -> Iterator[bytes]:
    with ExitStack() as stack:
        file: Any
        if path.suffix == ".zip":
            archive = stack.enter_context(zipfile.ZipFile(path))
            if len(archive.namelist()) != 1:
                raise UserError(
                    f"{path} holds {len(archive.namelist())} files. Unpack it, and name one of them."
                )
            file = archive.open(archive.namelist()[0])
        else:
            file = gzip.open(path) if path.suffix == ".gz" else path.open("rb")  # noqa: SIM115
        yield from stack.enter_context(file)


def _read(path: Path, limit: int) -> tuple[list[str], Tensor]:
    """The first `limit` distinct words in lower case, and their vectors after a row of zeros for unknown words."""
    if not path.is_file():
        raise UserError(
            f"There is no vector file {path}. Set words to subwords, glove, muse or a file's path."
        )
    vectors: dict[str, np.ndarray] = {}
    width = 0
    for number, line in enumerate(_lines(path), 1):
        cells = line.removeprefix(b"\xef\xbb\xbf").split()
        if not cells or (
            not width and len(cells) == 2 and b"".join(cells).isdigit()
        ):  # fastText's header
            continue
        width = width or len(cells) - 1
        try:
            vector = np.array(cells[-width:], np.float32)
            word = unicodedata.normalize("NFKC", b" ".join(cells[:-width]).decode()).lower()
            if len(cells) < width + (not line[:1].isspace()) or not np.isfinite(vector).all():
                raise ValueError("too few")
        except ValueError as error:
            raise UserError(
                f"{path}, line {number}: expected a word in UTF-8 and {width} numbers. Mend it."
            ) from error
        if word:
            vectors.setdefault(word, vector)
        if len(vectors) == limit:
            break
    if not vectors:
        raise UserError(
            f"{path} holds no vectors. Give a text file with a word and its numbers on each line."
        )
    return list(vectors), torch.from_numpy(
        np.stack([np.zeros(width, np.float32), *vectors.values()])
    )
