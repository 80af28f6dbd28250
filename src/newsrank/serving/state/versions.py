"""What a model's version means: a folder with exactly these files, a baseline, or no model."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from newsrank.core.errors import UserError
from newsrank.core.output import read_manifest
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.registry import entry
from newsrank.models.storage import FORMAT, load_model_folder
from newsrank.store.models import StoredModel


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


def _model_files(folder: Path) -> list[Path]:
    return [folder / name for name in read_manifest(folder, "model", FORMAT)["files"]]


def check_folder(folder: Path) -> None:
    """Refuses what `identify` would refuse, without reading the weights."""
    for path in _model_files(folder):
        path.open("rb").close()


def identify(folder: Path) -> StoredModel:
    """Reads all of a model's files. Its version is the folder's name and their hash."""
    digest = hashlib.sha256()
    for path in _model_files(folder):
        with path.open("rb") as file:
            digest.update(hashlib.file_digest(file, "sha256").digest())
    version = f"{folder.name}@{digest.hexdigest()[:10]}"
    return StoredModel(folder.name, version, str(folder))


def name_of(version: str) -> str:
    return version.rpartition("@")[0] or version


def open_baseline(name: str) -> Model:
    baseline = BASELINES[name]
    registered = entry(baseline.model)
    return registered.build(registered.settings.parse(baseline.settings), Prepared(None))


def open_stored(model: StoredModel, device: str) -> Model:
    """Opens a model that was identified earlier, unless its files have changed since."""
    if identify(Path(model.path)).version != model.version:
        raise UserError(
            f"{model.path} no longer holds {model.version}. "
            "Put that model back, or swap in another."
        )
    return load_model_folder(model.path, device).model
