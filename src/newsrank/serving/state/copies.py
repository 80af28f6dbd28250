"""From a model's folder to the store's copy, and from the copy to a model. All of it blocks."""

from pathlib import Path
from typing import NamedTuple

from newsrank.core.errors import UserError
from newsrank.models.base import Model
from newsrank.models.storage import build_model, read_model_folder
from newsrank.serving.state.packing import (
    HashedModel,
    hash_model,
    read_copy,
    read_layout,
    write_copy,
)
from newsrank.serving.state.versions import version_of
from newsrank.signals.state import Signals
from newsrank.store import copies
from newsrank.store.database import Database
from newsrank.store.models import StoredModel


class CopiedModel(NamedTuple):
    stored: StoredModel
    opened: Model | None  # if making the copy called for it


def copy_folder(store: Database, folder: Path, device: str) -> CopiedModel:
    """Makes sure that the store has a copy of what a folder holds now.

    Raises:
        UserError: The folder holds no model that can be opened. Nothing is copied then.
    """
    version, hashed = _read(store, folder)
    stored = StoredModel(folder.name, version, str(folder))
    if copies.mark_used(store, version):
        return CopiedModel(stored, None)
    return CopiedModel(stored, _open_and_copy(store, version, hashed, device))


def _read(store: Database, folder: Path) -> tuple[str, HashedModel]:
    try:
        hashed = hash_model(read_model_folder(folder))
        return version_of(store, folder, hashed.digest), hashed
    except OSError as error:
        raise UserError(f"{folder} can't be read: {error.strerror or error}.") from error


def _open_and_copy(store: Database, version: str, hashed: HashedModel, device: str) -> Model:
    model = build_model(hashed.saved, device).model
    write_copy(store, version, hashed, model)
    return model


def has_copy(store: Database, version: str) -> bool:
    return copies.read_layout(store, version) is not None


def open_version(store: Database, stored: StoredModel, device: str) -> Model:
    if has_copy(store, stored.version):
        return build_model(read_copy(store, stored.version), device).model
    return copy_again(store, stored, device)


def signals_of_needed_versions(store: Database) -> list[Signals]:
    """Empty counters for each version that may be served, also after a rollback."""
    with store.engine.connect() as db:
        versions = sorted(copies.needed_versions(db))
    layouts = [read_layout(store, version) for version in versions]
    return [Signals(layout.half_lives, layout.delay) for layout in layouts if layout]


def hold_copy(store: Database, stored: StoredModel) -> None:
    """For a version that is about to be used: every worker will find its copy."""
    if not copies.mark_used(store, stored.version):
        copy_again(store, stored, "cpu")


def copy_again(store: Database, stored: StoredModel, device: str) -> Model:
    """For a version that was pruned, or that the first release added, if its folder still has it.

    Raises:
        UserError: The folder no longer has it.
    """
    lost = UserError(
        f"The store has no copy of {stored.version}, and {stored.path} no longer holds it. "
        "Put that model back, or swap in another."
    )
    try:
        version, hashed = _read(store, Path(stored.path))
    except UserError as error:
        raise lost from error
    if version != stored.version:
        raise lost
    return _open_and_copy(store, version, hashed, device)
