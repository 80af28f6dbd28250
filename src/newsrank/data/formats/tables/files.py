"""Getting a file ready to parse: unpacking it, telling its format, and making its text UTF-8."""

import gzip
import zlib
from enum import Enum, auto
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.data.files import too_large, unpacked_limit

MAX_LINE = 4 << 20  # characters; an article's whole body fits many times
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
ZIP_SIGNATURE = b"PK"  # an xlsx file is a zip

_GZIP_SIGNATURE = b"\x1f\x8b"
_PARQUET_SIGNATURE = b"PAR1"
_XLS_SIGNATURE = b"\xd0\xcf\x11\xe0"
_MARKS_AND_SPACES = b"\xef\xbb\xbf\xff\xfe\0 \t\r\n"  # in UTF-8 or UTF-16
_BYTE_ORDER_MARK = "\ufeff"
_SNIFFED_BYTES = 256
_BYTES_PER_CHUNK = 4 << 20
_CHARACTERS_PER_CHUNK = MAX_LINE // 4


class FileFormat(Enum):
    PARQUET = auto()
    WORKBOOK = auto()
    FEED = auto()
    JSON = auto()
    DELIMITED = auto()


def first_bytes(path: Path, count: int) -> bytes:
    with path.open("rb") as file:
        return file.read(count)


def gunzipped(path: Path, target: Path) -> Path:
    """`path` itself, or `target` with its content if it is gzipped."""
    if first_bytes(path, len(_GZIP_SIGNATURE)) != _GZIP_SIGNATURE:
        return path
    try:
        with gzip.open(path) as packed, target.open("wb") as unpacked:
            while chunk := packed.read(_BYTES_PER_CHUNK):
                unpacked.write(chunk)
                if unpacked.tell() > unpacked_limit(path):
                    raise too_large(path)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise UserError(f"{path} is not a whole gzip file ({error}). Get a fresh copy.") from error
    return target


def format_of(path: Path, suffixes: set[str]) -> FileFormat:
    """By the content. The suffixes of the file's name decide only between kinds of text."""
    start = first_bytes(path, _SNIFFED_BYTES)
    if start.startswith(_PARQUET_SIGNATURE):
        return FileFormat.PARQUET
    if start.startswith((ZIP_SIGNATURE, _XLS_SIGNATURE)):
        return FileFormat.WORKBOOK

    first_character = start.lstrip(_MARKS_AND_SPACES)[:1]
    named_delimited = bool(suffixes & {".csv", ".tsv"})
    named_json = bool(suffixes & {".json", *JSON_LINES_SUFFIXES})
    if first_character == b"<" and not named_delimited:
        return FileFormat.FEED
    if first_character in (b"{", b"[") and not named_delimited:
        return FileFormat.JSON
    if first_character and named_json:
        return FileFormat.JSON
    return FileFormat.DELIMITED


def copy_as_utf8(path: Path, target: Path, encoding: str, source: str, limit_lines: bool) -> bool:
    """Copies text with plain line ends and no byte-order mark. Returns whether it has a `"`."""
    line = 1  # where the next chunk starts
    open_line_length = 0  # of the line that the last chunk ended in
    has_quotes = False
    try:
        # Bytes that don't decode become surrogates, and fail to encode, where their line is known.
        with (
            path.open(encoding=encoding, errors="surrogateescape") as text,
            target.open("wb") as copy,
        ):
            while chunk := text.read(_CHARACTERS_PER_CHUNK).replace(_BYTE_ORDER_MARK, ""):
                if "\n" in chunk:
                    open_line_length = 0
                open_line_length += len(chunk) - chunk.rfind("\n")
                if limit_lines and open_line_length > MAX_LINE:
                    raise UserError(
                        f"{source}, line {line}: a row is longer than {MAX_LINE:,} characters. "
                        "Shorten it."
                    )
                if "\0" in chunk:  # as when UTF-16 is read as UTF-8
                    line += chunk.count("\n", 0, chunk.index("\0"))
                    raise _wrong_encoding(source, line, encoding)
                copy.write(chunk.encode())
                line += chunk.count("\n")
                has_quotes = has_quotes or '"' in chunk
    except UnicodeError as error:
        if isinstance(error, UnicodeEncodeError):
            line += error.object.count("\n", 0, error.start)
        raise _wrong_encoding(source, line, encoding) from error
    except LookupError:
        raise UserError(
            f"There is no encoding {encoding!r}. Use a name such as cp1252, latin-1 or utf-16."
        ) from None
    return has_quotes


def _wrong_encoding(source: str, line: int, encoding: str) -> UserError:
    return UserError(
        f"{source}, line {line}: this is not {encoding} text. Name its encoding, as in "
        "--encoding cp1252 or --encoding utf-16, or save it as UTF-8."
    )
