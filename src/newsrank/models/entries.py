"""The table of models by name. It knows no model itself; `registry` fills it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from newsrank.core.errors import UserError, unknown
from newsrank.models.base import Model, SettingsT
from newsrank.models.job import ModelT, Trainer
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Settings, with_defaults
from newsrank.models.two_tower import (
    TOWER_DEFAULTS,
    NewsEncoderBuilder,
    PlmTowerSettings,
    TowerSettings,
    TwoTower,
    UserEncoderBuilder,
)


@dataclass(frozen=True)
class Cost:
    """What `compare --estimate` counts for a model. The right order of magnitude is enough.

    The operations count for models with `NeuralSettings`, and are those of a history of 50 clicks.
    A language model's are worked out from its size, and added.

    Attributes:
        operations_per_sample: Floating-point operations per click in the training loop.
        operations_per_pair: Floating-point operations per scored candidate.
        seconds_per_click: What the model's own trainer takes per click, for up to 100,000 clicks.

    Example:
        >>> register("counts", "Counts", Counts, Settings, cost=Cost(seconds_per_click=1e-4))
    """

    operations_per_sample: float = 2e8
    operations_per_pair: float = 1e6
    seconds_per_click: float = 0


USUAL_COST = Cost()


@dataclass(frozen=True)
class Entry:
    """A registered model. `register` describes the fields."""

    name: str
    description: str
    build: Callable[[Any, Prepared], Model]  # it takes an instance of `settings`
    settings: type[Settings]
    trainer: Trainer | str | None
    cost: Cost
    seeded: bool


ENTRIES: dict[str, Entry] = {}


def register(
    name: str,
    description: str,
    build: Callable[[SettingsT, Prepared], ModelT],
    settings: type[SettingsT],
    *,
    trainer: Trainer[ModelT] | str | None = None,
    cost: Cost = USUAL_COST,
    seeded: bool = True,
    **defaults: object,
) -> None:
    """Makes a model known by name to the commands, the library and the server.

    Args:
        name: What `--model` takes, and what the model's folder records.
        description: One line for `newsrank models`.
        build: A subclass of `Model`, or any function from `(settings, prepared)` to a model.
        settings: The class of its settings.
        trainer: A function that fits the model of a `TrainingJob` in place. It may return a
            `TrainerReport`. As "module:function" it is imported only for training. Without one,
            a model with `NeuralSettings` gets the training loop, and any other is used as built.
        cost: For a study's estimate of its running time.
        seeded: Whether the seed changes its scores. If not, a study runs it once.
        **defaults: Defaults that replace those of the settings class.

    Raises:
        UserError: The name is taken, or a default is for a setting that the class lacks.

    Example:
        >>> register("counts", "Counts words", Counts, TextSettings, trainer=count, history=20)
        >>> newsrank.train(data, "counts")
    """
    if name in ENTRIES:
        raise UserError(f"A model named {name!r} is registered already. Choose another name.")
    own_settings = with_defaults(settings, defaults)
    ENTRIES[name] = Entry(name, description, build, own_settings, trainer, cost, seeded)


def register_two_tower(
    name: str,
    description: str,
    news: NewsEncoderBuilder,
    user: UserEncoderBuilder,
    settings: type[TowerSettings] = PlmTowerSettings,
    *,
    trainer: Trainer[TwoTower] | str | None = None,
    cost: Cost = USUAL_COST,
    **defaults: object,
) -> None:
    """Registers a model that is made of a news encoder and a user encoder.

    Args:
        name: What `--model` takes, and what the model's folder records.
        description: One line for `newsrank models`.
        news: A subclass of `NewsEncoder`, or a function from `(settings, prepared)` to one.
        user: A subclass of `UserEncoder`, or a function from `(width, settings, prepared)` to one.
        settings: The class of its settings, with all that both encoders read. One derived from
            `PlmTowerSettings` takes `--plm`.
        trainer: As for `register`.
        cost: As for `register`.
        **defaults: Defaults that replace those of the settings class.

    Raises:
        UserError: The name is taken, or a default is for a setting that the class lacks.

    Example:
        >>> register_two_tower("cnn-gru", "A CNN and a GRU", CnnEncoder, GruUser, CnnSettings)
    """
    build = partial(TwoTower, news=news, user=user)
    defaults = TOWER_DEFAULTS | defaults
    register(
        name, description, build, settings, trainer=trainer, cost=cost, seeded=True, **defaults
    )


def find_entry(name: str) -> Entry:
    if name not in ENTRIES:
        problem = unknown("model", name, ENTRIES)
        raise UserError(f"{problem} A model of your own needs --plugin FILE.py.")
    return ENTRIES[name]
