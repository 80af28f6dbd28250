"""Models by name: ours, and those of plug-ins."""

import importlib
import importlib.metadata
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Any

from newsrank.core.errors import UserError, unknown
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Settings, with_defaults
from newsrank.models.two_tower import TOWER_DEFAULTS, PlmTowerSettings, TwoTower


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    build: Callable[[Any, Prepared], Model]
    settings: type[Settings]


_entries: dict[str, Entry] = {}


def register(
    name: str,
    description: str,
    build: Callable[[Any, Prepared], Model],
    settings: type[Settings],
    **defaults: Any,
) -> None:
    """Makes a model trainable by name. `defaults` replace those of its settings class."""
    _load_catalog()
    if name in _entries:
        raise UserError(f"A model named {name!r} is registered already. Choose another name.")
    _entries[name] = Entry(name, description, build, with_defaults(settings, **defaults))


def register_two_tower(
    name: str,
    description: str,
    news: Any,
    user: Any,
    settings: type[Settings] = PlmTowerSettings,
    **defaults: Any,
) -> None:
    register(
        name,
        description,
        partial(TwoTower, news=news, user=user),
        settings,
        **TOWER_DEFAULTS | defaults,
    )


def _load_catalog() -> None:
    importlib.import_module("newsrank.models.builtin")


@cache
def load_plugin(source: str) -> None:
    """Runs a Python file or module that registers models."""
    if not source.endswith(".py"):
        if importlib.util.find_spec(source.partition(".")[0]) is None:
            raise UserError(
                f"There is no module {source!r}. Install it, or give the path of a .py file."
            )
        importlib.import_module(source)
        return
    spec = importlib.util.spec_from_file_location(f"newsrank_plugin_{Path(source).stem}", source)
    if spec is None or spec.loader is None or not Path(source).is_file():
        raise UserError(f"There is no plug-in file {source}. Check the path.")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)


@cache
def _load_installed() -> None:
    for point in importlib.metadata.entry_points(group="newsrank.models"):
        point.load()


def entries() -> dict[str, Entry]:
    _load_catalog()
    _load_installed()
    return _entries


def entry(name: str) -> Entry:
    if name not in entries():
        raise UserError(
            f"{unknown('model', name, entries())} A model of your own needs --plugin FILE.py."
        )
    return _entries[name]
