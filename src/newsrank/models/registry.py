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
    _load_installed()
    return ENTRIES


def entry(name: str) -> Entry:
    _load_installed()
    return find_entry(name)
