"""Output appears whole or not at all, and replaces only newsrank's own.

Each folder has a manifest, which begins with a `Header`. The other keys are up to its kind.
"""

import json
import os
import shutil
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypedDict

from newsrank.core.errors import UserError
from newsrank.core.scratch import recover, staged, swap_in
from newsrank.core.usual_files import unusual_files
from newsrank.core.version import VERSION

MANIFEST = "newsrank.json"
FILE_MARK = b"made by newsrank"  # a zip's comment, or near the top of a text file
_MARK_WITHIN_BYTES = 512
_RESTORE = "Restore the folder or make it again."

StrPath = str | os.PathLike[str]
JsonObject = dict[str, Any]


class Header(TypedDict):
    kind: str  # such as "dataset" or "model"
    format: int  # rises when an older release could no longer read this kind of folder
    newsrank: str  # the release that wrote it; a folder may lack this key, and nothing reads it


def check_output(path: StrPath, force: bool) -> Path:
    """Refuses a path that may not be written. Call it before long work, too."""
    path = Path(path).expanduser().resolve()
    recover(path)
    is_empty_folder = path.is_dir() and not any(path.iterdir())
    if is_empty_folder or not path.exists():
        return path
    _check_is_ours(path)
    if not force:
        raise UserError(
            f"{path} exists. Pass --force to replace it, or choose another output path."
        )
    return path


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yields a scratch path, which takes the place of `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with staged(path) as new:
        yield new
        swap_in(new, path)


@contextmanager
def new_folder(
    path: StrPath, kind: str, version: int, force: bool
) -> Iterator[tuple[Path, JsonObject]]:
    """Yields a folder to fill, and the manifest that will be written into it."""
    path = check_output(path, force)
    with atomic_write(path) as folder:
        folder.mkdir()
        manifest: JsonObject = dict(Header(kind=kind, format=version, newsrank=VERSION))
        yield folder, manifest
        manifest["files"] = _names_in(folder)
        (folder / MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
        for file in folder.rglob("*.safetensors"):  # written owner-only, whatever the umask
            shutil.copymode(folder / MANIFEST, file)


def kind_of(folder: Path) -> str | None:
    """What newsrank wrote into this folder, if anything."""
    if not (folder / MANIFEST).is_file():
        recover(folder.resolve())  # a run may have been killed as it replaced the folder
    if not (folder / MANIFEST).is_file():
        return None
    return _parse_manifest(folder)["kind"]


def read_manifest(folder: Path, kind: str, version: int) -> JsonObject:
    """The manifest of a whole folder of this kind, in the format `version` or an older one."""
    _check_kind(folder, kind)
    manifest = _parse_manifest(folder)
    if manifest["format"] > version:
        raise UserError(
            f"{folder} has format {manifest['format']}, from a newer release. Upgrade newsrank."
        )
    for name in manifest["files"]:
        if not (folder / name).exists():
            raise UserError(f"{folder / name} is missing. {_RESTORE}")
    return manifest


def _check_kind(folder: Path, kind: str) -> None:
    found = kind_of(folder)
    if found == kind:
        return
    if not folder.exists():
        problem = "does not exist"
    elif found:
        problem = f"is a {found}, not a {kind}"
    else:
        problem = f"is not a newsrank {kind}: it has no {MANIFEST}"
    raise UserError(f"{folder} {problem}. Give the path of a {kind}.")


def _parse_manifest(folder: Path) -> JsonObject:
    path = folder / MANIFEST
    try:
        manifest = json.loads(path.read_bytes())
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). {_RESTORE}") from error
    if not _has_required_keys(manifest):
        raise UserError(f"{path} is damaged (it lacks its kind, format or files). {_RESTORE}")
    return manifest


def _has_required_keys(manifest: object) -> bool:
    match manifest:
        case {"kind": str(), "format": int(), "files": list(names)}:
            return all(isinstance(name, str) for name in names)
    return False


def _names_in(folder: Path) -> list[str]:
    paths = [path for path in folder.rglob("*") if path.name != MANIFEST]
    return sorted(path.relative_to(folder).as_posix() for path in paths)


def _check_is_ours(path: Path) -> None:
    if (path / MANIFEST).is_file():
        _check_folder_is_ours(path)
    elif not (path.is_file() and _has_mark(path)):
        raise _not_ours(path)


def _check_folder_is_ours(folder: Path) -> None:
    names = _names_in(folder)
    try:
        listed = _parse_manifest(folder)["files"]
    except UserError:
        unknown = unusual_files(names) if names else [MANIFEST]
        if unknown:
            raise UserError(
                f"{folder / MANIFEST} is damaged, and {unknown[0]} may be something that newsrank "
                "did not write. Delete the folder yourself, or choose another output path."
            ) from None
        return
    if not set(names) <= set(listed):
        raise _not_ours(folder)


def _not_ours(path: Path) -> UserError:
    return UserError(
        f"{path} exists and holds something that newsrank did not write. "
        "Choose another output path."
    )


def _has_mark(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == FILE_MARK
    except zipfile.BadZipFile:
        with path.open("rb") as file:
            return FILE_MARK in file.read(_MARK_WITHIN_BYTES)
