"""Opening the files of a source, with errors that name the file and the line."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import polars as pl

from newsrank.core.errors import UserError

MAX_UNPACKED_BYTES = 64 << 30
MAX_EXPANSION = 200  # logs shrink 5 to 30 times; only a bomb does much better
SMALL_BYTES = 64 << 20  # below this, any expansion is harmless
LINES_PER_BATCH = 100_000
_SPLIT_WORDS = {"train": "train", "dev": "dev", "valid": "dev", "val": "dev", "test": "test"}


def unpacked_limit(archive: Path) -> int:
    return min(MAX_UNPACKED_BYTES, max(SMALL_BYTES, MAX_EXPANSION * archive.stat().st_size))


def too_large(archive: Path) -> UserError:
    return UserError(
        f"{archive} expands to more than {MAX_EXPANSION} times its size, or past {MAX_UNPACKED_BYTES >> 30} GB. "
        "If you trust it, unpack it and give the unpacked files."
    )


def open_zip(path: Path, name: object = None) -> zipfile.ZipFile:
    try:
        archive = zipfile.ZipFile(path)
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            start = file.read(60)
        cause = (
            "an XML or HTML error page"
            if start.lstrip(b"\xef\xbb\xbf \r\n").startswith(b"<")
            else "cut short"
        )
        cause = cause if cause != "cut short" or start.startswith(b"PK") else "something else"
        raise UserError(
            f"{name or path} is not a whole zip: it is {cause} ({start!r}). Download it again."
        ) from None
    if sum(member.file_size for member in archive.infolist()) > unpacked_limit(path):
        archive.close()
        raise too_large(path)
    return archive


class Sources:
    """The files with the wanted names in some folders and zips. Zips are unpacked into `scratch`."""

    def __init__(self, paths: Iterable[Path], wanted: Sequence[str], scratch: Path) -> None:
        self.files: dict[Path, Path] = {}  # each file: how the user knows it
        for number, path in enumerate(paths):
            if not path.exists():
                raise UserError(f"{path} does not exist. Check the path.")
            inside = [file for depth in range(4) for file in sorted(path.glob("*/" * depth + "*"))]
            plain = [
                file
                for file in inside
                if file.name.lower() in wanted and "__MACOSX" not in file.parts
            ]
            self.files |= {file: file for file in plain}
            zips = (
                [path]
                if path.is_file()
                else []
                if plain
                else [file for file in inside if file.suffix == ".zip"]
            )
            for count, file in enumerate(zips):
                self._unpack(file, wanted, scratch / f"{number}-{count}" / file.stem)

    def _unpack(self, path: Path, wanted: Sequence[str], folder: Path) -> None:
        with open_zip(path) as archive:
            for member in archive.namelist():
                if Path(member).name.lower() in wanted and "__MACOSX" not in member:
                    try:
                        self.files[Path(archive.extract(member, folder))] = path / member
                    except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                        raise UserError(
                            f"{path / member} can't be unpacked ({error}). Download it again."
                        ) from error

    def named(self, name: str) -> list[Path]:
        return [file for file in self.files if file.name.lower() == name]

    def beside(self, file: Path, name: str, levels: int = 1) -> Path:
        """The file `name` in the folder of `file`, or up to `levels - 1` above it."""
        for folder in file.absolute().parents[:levels]:
            for other in folder.iterdir():
                if other.name.lower() == name:
                    return other
        raise UserError(
            f"{self.label(file)} has no {name} with it. Give the whole folder or zip, as distributed."
        )

    def label(self, file: Path) -> Path:
        return self.files.get(file, file)

    def by_split(self, name: str) -> dict[str, Path]:
        """The files called `name`, by the split that their folder or zip is named for."""
        splits: dict[str, Path] = {}
        for file in self.named(name):
            folders = [part.lower() for part in reversed(self.label(file).absolute().parts[-3:-1])]
            folders = (
                folders if file != self.label(file) else folders[:1]
            )  # only a zip's name counts beyond the first
            words = [
                word
                for part in folders
                for word in re.findall(r"train|valid|(?<![a-z])(?:dev|val|test)", part)
            ]
            split = _SPLIT_WORDS[words[0]] if words else "train"
            if split in splits:
                raise UserError(
                    f"{self.label(splits[split])} and {self.label(file)} would both be the split {split!r}. Give one "
                    "dataset, in folders named train, dev and test, or join several as markets: en=PATH da=PATH."
                )
            splits[split] = file
        return splits


def read_lines(path: Path, label: object) -> Iterator[pl.DataFrame]:
    """Batches of a UTF-8 file's lines that aren't blank, as `line` (the number) and `text`."""
    if not path.stat().st_size:
        return
    lines = pl.scan_lines(path, name="text", row_index_name="line", row_index_offset=1, glob=False)
    lines = lines.with_columns(pl.col("text").str.strip_prefix("\ufeff")).filter(
        pl.col("text").str.contains(r"\S")
    )
    try:
        yield from lines.collect_batches(chunk_size=LINES_PER_BATCH, lazy=True)
    except pl.exceptions.ComputeError as error:
        with path.open("rb") as file:
            line = next(
                (n for n, raw in enumerate(file, 1) if raw.decode(errors="ignore").encode() != raw),
                1,
            )
        raise UserError(
            f"{label}, line {line}: this is not UTF-8 text ({error}). Save the file as UTF-8."
        ) from error


def refuse(rows: pl.DataFrame, bad: pl.Expr | pl.Series, label: object, problem: str) -> None:
    """Raises for the first bad row. `problem` may name its columns in braces."""
    found = rows.filter(bad).head(1)
    if len(found):
        row = {
            name: value[:60] if isinstance(value, str) else value
            for name, value in found.row(0, named=True).items()
        }
        place = f"line {row['line']}" if "line" in row else f"row {row['row']}"
        raise UserError(f"{label}, {place}: {problem.format(**row)}")


def read_parquet(
    path: Path, label: object = None, need: Sequence[str] = (), want: Sequence[str] = ()
) -> pl.DataFrame:
    """The needed and wanted columns, or all if none are named."""
    try:
        table = pl.scan_parquet(path, glob=False)
        names = table.collect_schema().names()
        if lacking := [name for name in need if name not in names]:
            raise UserError(
                f"{label or path} has no column {lacking[0]!r}. Use the file as it is distributed."
            )
        return table.select([name for name in (*need, *want) if name in names] or names).collect()
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(
            f"{label or path} is not a whole Parquet file ({error}). Get a fresh copy."
        ) from error
