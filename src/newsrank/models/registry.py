"""Models by name: ours, and those of plug-ins."""

import importlib
import importlib.metadata
import importlib.util
import sys
from functools import cache
from pathlib import Path

from newsrank.core.errors import UserError
from newsrank.models.builtin import CHANCE_BASELINES
from newsrank.models.entries import ENTRIES, Cost, Entry, find_entry, register, register_two_tower

__all__ = [
    "CHANCE_BASELINES",
    "Cost",
    "Entry",
    "entries",
    "entry",
    "load_plugin",
    "register",
    "register_two_tower",
]


def entries() -> dict[str, Entry]:
    """Every registered model, by name."""
    _load_installed_plugins()
    return ENTRIES


def entry(name: str) -> Entry:
    """The model registered under `name`. An unknown name is a `UserError`."""
    _load_installed_plugins()
    return find_entry(name)


@cache
def load_plugin(source: str) -> None:
    """Runs a plug-in, once, so that it registers its models.

    Args:
        source: The path of a .py file, or the name of a module.

    Raises:
        UserError: There is no such file or module.

    Example:
        >>> load_plugin("examples/fastformer.py")
    """
    if source.endswith(".py"):
        _run_file(source)
    else:
        _import_module(source)


def _run_file(path: str) -> None:
    spec = importlib.util.spec_from_file_location(f"newsrank_plugin_{Path(path).stem}", path)
    if spec is None or spec.loader is None or not Path(path).is_file():
        raise UserError(f"There is no plug-in file {path}. Check the path.")
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module  # pydantic looks there for the settings' docstrings
    spec.loader.exec_module(module)


def _import_module(name: str) -> None:
    package = name.partition(".")[0]
    if importlib.util.find_spec(package) is None:
        raise UserError(f"There is no module {name!r}. Install it, or give the path of a .py file.")
    importlib.import_module(name)


@cache
def _load_installed_plugins() -> None:
    for entry_point in importlib.metadata.entry_points(group="newsrank.models"):
        entry_point.load()
