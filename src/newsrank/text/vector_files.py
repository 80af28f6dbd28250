"""Files in the format of GloVe, fastText and MUSE: a word and its numbers on each line."""

import gzip
import unicodedata
import zipfile
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.ragged import Array


class VectorFile(NamedTuple):
    words: list[str]  # distinct, in lower case
    vectors: Tensor  # [1 + words, width]; the first row is zeros, for unknown words


def read_vector_file(path: Path, limit: int) -> VectorFile:
    """The first `limit` words of a file, which may be zipped or gzipped."""
    if not path.is_file():
        raise UserError(
            f"There is no vector file {path}. Set words to subwords, glove, muse or a file's path."
        )
    vectors: dict[str, Array] = {}
    width = 0  # until the first vector shows it
    for number, line in enumerate(_lines(path), 1):
        cells = line.removeprefix(BOM_UTF8).split()
        if not cells or (not width and _is_fasttext_header(cells)):
            continue
        width = width or len(cells) - 1
        try:
            word, vector = _parse_line(cells, width, word_is_a_space=line[:1].isspace())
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
    unknown_word = np.zeros(width, np.float32)
    table = np.stack([unknown_word, *vectors.values()])
    return VectorFile(list(vectors), torch.from_numpy(table))


def _lines(path: Path) -> Iterator[bytes]:
    if path.suffix == ".zip":
        with zipfile.ZipFile(path) as archive:
            names = archive.namelist()
            if len(names) != 1:
                raise UserError(
                    f"{path} holds {len(names)} files. Unpack it, and name one of them."
                )
            with archive.open(names[0]) as member:
                yield from member
    elif path.suffix == ".gz":
        with gzip.open(path) as unpacked:
            yield from unpacked
    else:
        with path.open("rb") as file:
            yield from file


def _is_fasttext_header(cells: list[bytes]) -> bool:
    """The count of words, and the width."""
    return len(cells) == 2 and all(cell.isdigit() for cell in cells)


def _parse_line(cells: list[bytes], width: int, word_is_a_space: bool) -> tuple[str, Array]:
    """The numbers are counted from the end, because a word such as ". . ." has spaces in it."""
    fewest_cells = width if word_is_a_space else width + 1
    if len(cells) < fewest_cells:
        raise ValueError("too few numbers")
    vector = np.array(cells[-width:], np.float32)
    if not np.isfinite(vector).all():
        raise ValueError("a number is not finite")
    word = b" ".join(cells[:-width]).decode()
    return unicodedata.normalize("NFKC", word).lower(), vector
