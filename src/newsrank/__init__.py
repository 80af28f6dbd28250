"""Learns from a news site's click log which articles each reader will open."""

from importlib import import_module

from newsrank.core.read_only import replace_unwritable_caches
from newsrank.core.version import VERSION

__version__ = VERSION

replace_unwritable_caches()  # before any kernel is defined

# Each name is imported when it is first used, so that the command starts without PyTorch.
# Editors and type checkers read the same names from `__init__.pyi`.
_MODULE_OF = {
    "Dataset": "newsrank.data.dataset",
    "Recommender": "newsrank.recommender.recommender",
    "UserError": "newsrank.core.errors",
    "compare": "newsrank.studies.compare",
    "info": "newsrank.data.info",
    "load": "newsrank.data.load",
    "load_model": "newsrank.recommender.recommender",
    "load_served_model": "newsrank.serving.served",
    "load_store": "newsrank.store.export",
    "load_tables": "newsrank.data.formats.tables.load",
    "simulate": "newsrank.data.simulator.write",
    "train": "newsrank.recommender.train",
    "tune": "newsrank.studies.tune",
}
__all__ = list(_MODULE_OF)


def __getattr__(name: str) -> object:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'newsrank' has no attribute {name!r}")
    module = import_module(_MODULE_OF[name])
    return getattr(module, name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
