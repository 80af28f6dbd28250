"""The table of models by name. It knows no model itself; `registry` fills it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from newsrank.core.errors import UserError, unknown
from newsrank.models.base import Model
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Settings, with_defaults
from newsrank.models.two_tower import TOWER_DEFAULTS, PlmTowerSettings, TwoTower

Trainer = Callable[[Any], Any]  # takes a `newsrank.training.job.TrainingJob`, and gives a report


@dataclass(frozen=True)
class Cost:
    """What a study's estimate of its running time counts for a model."""

    operations_per_sample: float = 2e8  # in the training loop, with a history of 50 clicks
    operations_per_pair: float = 1e6  # in scoring, likewise
    seconds_per_click: float = 0  # of a trainer of its own


USUAL_COST = Cost()


@dataclass(frozen=True)
class Entry:
    name: str
    description: str
    build: Callable[[Any, Prepared], Model]
    settings: type[Settings]
    trainer: Trainer | str | None
    cost: Cost


ENTRIES: dict[str, Entry] = {}


def register(
    name: str,
    description: str,
    build: Callable[[Any, Prepared], Model],
    settings: type[Settings],
    *,
    trainer: Trainer | str | None = None,
    cost: Cost = USUAL_COST,
    **defaults: Any,
) -> None:
    """Makes a model trainable by name. `defaults` replace those of its settings class."""
    if name in ENTRIES:
        raise UserError(f"A model named {name!r} is registered already. Choose another name.")
    settings = with_defaults(settings, **defaults)
    ENTRIES[name] = Entry(name, description, build, settings, trainer, cost)


def register_two_tower(
    name: str,
    description: str,
    news: Any,
    user: Any,
    settings: type[Settings] = PlmTowerSettings,
    **defaults: Any,
) -> None:
    build = partial(TwoTower, news=news, user=user)
    register(name, description, build, settings, **TOWER_DEFAULTS | defaults)


def find_entry(name: str) -> Entry:
    if name not in ENTRIES:
        problem = unknown("model", name, ENTRIES)
        raise UserError(f"{problem} A model of your own needs --plugin FILE.py.")
    return ENTRIES[name]
