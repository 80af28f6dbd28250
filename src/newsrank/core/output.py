"""Output appears whole or not at all, and replaces only newsrank's own."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from newsrank.core.errors import UserError
from newsrank.core.version import VERSION

MANIFEST = "newsrank.json"
FILE_MARK = b"made by newsrank"  # a zip's comment, or near the top of a text file
StrPath = str | os.PathLike[str]


def _names_in(folder: Path) -> list[str]:
    return sorted(
        path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.name != MANIFEST
    )


def _is_ours(path: Path) -> bool:
    if path.is_dir():
        manifest = path / MANIFEST
        listed = json.loads(manifest.read_bytes()).get("files", []) if manifest.is_file() else []
        return set(_names_in(path)) <= set(listed)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return archive.comment == FILE_MARK
    with path.open("rb") as file:
        return FILE_MARK in file.read(512)


def check_output(path: StrPath, force: bool) -> Path:
    """Refuses a path that may not be written. Call it before long work, too."""
    path = Path(path).expanduser().resolve()
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return path
    if not _is_ours(path):
        raise UserError(
            f"{path} exists and holds something that newsrank did not write. Choose another output path."
        )
    if not force:
        raise UserError(
            f"{path} exists. Pass --force to replace it, or choose another output path."
        )
    return path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=f".{path.name}.") as scratch:
        new, old = Path(scratch, "new"), Path(scratch, "old")
        yield new
        if path.is_dir() or (path.exists() and new.is_dir()):
            path.rename(old)
        try:
            new.replace(path)
        except OSError:
            if old.exists():
                old.rename(path)
            raise


@contextmanager
def new_folder(
    path: StrPath, kind: str, version: int, force: bool
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yields a folder to fill, and the manifest that will be written into it."""
    with atomic_write(check_output(path, force)) as folder:
        folder.mkdir()
        manifest: dict[str, Any] = {"kind": kind, "format": version, "newsrank": VERSION}
        yield folder, manifest
        (folder / MANIFEST).write_text(
            json.dumps(manifest | {"files": _names_in(folder)}, indent=1), "utf-8"
        )
        for file in folder.rglob("*.safetensors"):  # written owner-only, whatever the umask
            shutil.copymode(folder / MANIFEST, file)


def kind_of(folder: Path) -> str | None:
    """What newsrank wrote into this folder, if anything."""
    return _manifest(folder).get("kind") if (folder / MANIFEST).is_file() else None


def _manifest(folder: Path) -> dict[str, Any]:
    try:
        return json.loads((folder / MANIFEST).read_bytes())
    except ValueError as error:
        raise UserError(
            f"{folder / MANIFEST} is damaged ({error}). Restore the folder or make it again."
        ) from error


def read_manifest(folder: Path, kind: str, version: int) -> dict[str, Any]:
    found = kind_of(folder)
    if found != kind:
        what = (
            f"is a {found}, not a {kind}"
            if found
            else f"is not a newsrank {kind}: it has no {MANIFEST}"
        )
        raise UserError(
            f"{folder} {what if folder.exists() else 'does not exist'}. Give the path of a {kind}."
        )
    manifest = _manifest(folder)
    if manifest["format"] > version:
        raise UserError(
            f"{folder} has format {manifest['format']}, from a newer release. Upgrade newsrank."
        )
    for name in manifest["files"]:
        if not (folder / name).exists():
            raise UserError(f"{folder / name} is missing. Restore the folder or make it again.")
    return manifest
