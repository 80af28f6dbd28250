"""What a model's version means: exactly these settings and weights, a baseline, or no model."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from newsrank.core.output import read_manifest
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.registry import entry
from newsrank.models.storage import FORMAT
from newsrank.store import copies
from newsrank.store.database import Database
from newsrank.store.models import known_models

_HASH_DIGITS = 10


class _Baseline(NamedTuple):
    model: str
    settings: dict[str, float]


# These need no folder, and their names are their versions.
BASELINES = {
    "trending": _Baseline("trending", {}),
    "recent": _Baseline("recent", {}),
    "random": _Baseline("random", {}),
    # A server has no training split, so its `popular` is the most read of the last days.
    "popular": _Baseline("trending", {"half_life": 48}),
}
FALLBACK = "trending"  # answers when a model fails
EXTERNAL = "external"  # the site's own box, as an arm of a flight


def version_of(store: Database, folder: Path, digest: str) -> str:
    """The folder's name and the start of its model's digest, unless the store has another name.

    The first release named a version for its files alone, without the settings. Deployments and
    flights know it by that name, so it keeps it.
    """
    copied = copies.digests(store)
    for version, copied_digest in copied.items():
        if copied_digest == digest and name_of(version) == folder.name:
            return version
    with store.engine.connect() as db:
        never_copied = known_models(db).keys() - copied.keys()
    if folder.name in map(name_of, never_copied):
        released_version = _version(folder, _digest_of_files(folder))
        if released_version in never_copied:
            return released_version
    return _version(folder, digest)


def _version(folder: Path, digest: str) -> str:
    return f"{folder.name}@{digest[:_HASH_DIGITS]}"


def _digest_of_files(folder: Path) -> str:
    digest = hashlib.sha256()
    for name in read_manifest(folder, "model", FORMAT)["files"]:
        with (folder / name).open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    return digest.hexdigest()


def name_of(version: str) -> str:
    return version.rpartition("@")[0] or version


def open_baseline(name: str) -> Model:
    baseline = BASELINES[name]
    registered = entry(baseline.model)
    return registered.build(registered.settings.parse(baseline.settings), Prepared(None))
