"""Finds MIND's and EB-NeRD's files in the folders and zips that a user gives."""

import re
import zipfile
import zlib
from collections.abc import Iterable, Sequence
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.data.files import open_zip

MAX_DEPTH = 4
MACOS_METADATA = "__MACOSX"  # a folder of files with the same names, which macOS adds to zips

# The short words must start a word, so that "latest" is not the test split.
_SPLIT_WORD = re.compile(r"train|valid|(?<![a-z])(?:dev|val|test)")
_SPLIT_BY_WORD = {"train": "train", "dev": "dev", "valid": "dev", "val": "dev", "test": "test"}


class SourceFiles:
    """The files with the wanted names, in any letter case. Zips are unpacked into `scratch`."""

    def __init__(self, paths: Iterable[Path], wanted: Sequence[str], scratch: Path) -> None:
        self._wanted = wanted
        self._labels: dict[Path, Path] = {}  # by the path at which each file can be read
        for number, path in enumerate(paths):
            self._add(path, scratch / str(number))

    def named(self, name: str) -> list[Path]:
        return [file for file in self._labels if file.name.lower() == name]

    def label(self, file: Path) -> Path:
        """How the user knows a file: an unpacked one goes by its zip and its name there."""
        return self._labels.get(file, file)

    def beside(self, file: Path, name: str, levels: int = 1) -> Path:
        """The file `name` in the folder of `file`, or up to `levels - 1` above it."""
        for folder in file.absolute().parents[:levels]:
            for other in folder.iterdir():
                if other.name.lower() == name:
                    return other
        raise UserError(
            f"{self.label(file)} has no {name} with it. "
            "Give the whole folder or zip, as distributed."
        )

    def by_split(self, name: str) -> dict[str, Path]:
        """The files called `name`, by the split that their folder or zip is named for."""
        files: dict[str, Path] = {}
        for file in self.named(name):
            split = self._split_of(file)
            if split in files:
                raise UserError(
                    f"{self.label(files[split])} and {self.label(file)} would both be the split "
                    f"{split!r}. Give one dataset, in folders named train, dev and test, or join "
                    "several as markets: en=PATH da=PATH."
                )
            files[split] = file
        return files

    def _split_of(self, file: Path) -> str:
        label = self.label(file).absolute()
        is_unpacked = self.label(file) != file
        levels = 2 if is_unpacked else 1  # a zip's name counts, even past a folder inside it
        for folder in label.parents[:levels]:
            word = _SPLIT_WORD.search(folder.name.lower())
            if word:
                return _SPLIT_BY_WORD[word[0]]
        return "train"

    def _add(self, path: Path, scratch: Path) -> None:
        if not path.exists():
            raise UserError(f"{path} does not exist. Check the path.")
        if path.is_file():
            self._unpack(path, scratch / path.stem)
            return
        inside = _paths_inside(path)
        plain_files = [file for file in inside if self._is_wanted(file)]
        for file in plain_files:
            self._labels[file] = file
        if not plain_files:  # else the zips are most likely what these were unpacked from
            archives = [file for file in inside if file.suffix == ".zip"]
            for number, archive in enumerate(archives):
                self._unpack(archive, scratch / str(number) / archive.stem)

    def _unpack(self, path: Path, folder: Path) -> None:
        with open_zip(path) as archive:
            members = [name for name in archive.namelist() if self._is_wanted(Path(name))]
            for member in members:
                label = path / member
                try:
                    file = Path(archive.extract(member, folder))
                except (zipfile.BadZipFile, zlib.error, RuntimeError) as error:
                    raise UserError(
                        f"{label} can't be unpacked ({error}). Download it again."
                    ) from error
                self._labels[file] = label

    def _is_wanted(self, file: Path) -> bool:
        return file.name.lower() in self._wanted and MACOS_METADATA not in file.parts


def _paths_inside(folder: Path) -> list[Path]:
    """The shallowest first, and then by name."""
    paths = []
    for depth in range(MAX_DEPTH):
        paths += sorted(folder.glob("*/" * depth + "*"))
    return paths
