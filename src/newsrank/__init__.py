"""Learns from a news site's click log which articles each reader will open."""

from importlib import import_module
from typing import Any

# Each name is imported when it is first used, so that the command starts without PyTorch.
_HOMES = {
    "Dataset": "data.dataset",
    "Recommender": "recommender.recommender",
    "UserError": "core.errors",
    "compare": "studies.compare",
    "info": "data.info",
    "load": "data.load",
    "load_model": "recommender.recommender",
    "load_store": "store.export",
    "load_tables": "data.formats.tables.load",
    "simulate": "data.simulator.write",
    "train": "recommender.train",
    "tune": "studies.tune",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'newsrank' has no attribute {name!r}")
    return getattr(import_module(f"newsrank.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
