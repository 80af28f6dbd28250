"""What a study runs: tables of models and settings, from a TOML file or from flags."""

import tomllib
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from newsrank.core.errors import UserError, unknown
from newsrank.models.registry import CHANCE_BASELINES, entry
from newsrank.studies.records import SettingValues

BUILT_IN = Path(__file__).with_name("recipes")
BASELINES = sorted(CHANCE_BASELINES)  # every table ends with these
DEFAULT_SEEDS = 3  # of a study with no recipe
MAX_ROWS = 10_000


class _Section(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Table(_Section):
    """A row for each model, with each variant, with each combination of `vary`."""

    title: str
    models: list[str] = Field(min_length=1)
    variants: dict[str, SettingValues] = {"": {}}
    """Settings, by label. `per_market = true` among them trains a model per market."""
    vary: dict[str, list[Any]] = {}
    """The values to try, by setting."""
    settings: SettingValues = {}
    quick_variants: list[str] | None = None
    """The variants that the quick scale keeps."""
    reference: str | None = None
    """The label of the row that the others are tested against; by default the first."""
    needs: Literal["markets", "subcategories"] | None = None
    """The table is not run on a dataset that lacks this."""
    sweep: bool = False
    """Plot it. At the quick scale it has one seed."""
    maps: list[str] = []
    """The labels of the rows whose article vectors are mapped with t-SNE."""
    published: dict[str, dict[str, float]] = {}
    """AUC, by official split and then by label."""


class Scale(_Section):
    """How much work a study is."""

    seeds: int = Field(1, ge=1, le=1000)
    settings: SettingValues = {}
    train_impressions: int | None = Field(None, ge=10)
    """Train on only the newest of each market."""
    test_impressions: int | None = Field(None, ge=10)
    """Evaluate on only a sample of each market."""
    deviations: list[str] = []


class Recipe(Scale):
    """Its own scale is the full one."""

    title: str = "Comparison"
    tables: list[Table] = Field(min_length=1)
    quick: Scale = Scale(
        settings={"epochs": 1, "history": 20}, train_impressions=1000, test_impressions=1000
    )


@dataclass(frozen=True)
class Row:
    label: str
    model: str
    settings: SettingValues
    per_market: bool = False
    sweep_position: str = ""


def open_recipe(name: str) -> Recipe:
    """`name` is a TOML file, or else the name of a built-in recipe."""
    path = Path(name)
    if not path.is_file():
        path = BUILT_IN / f"{name}.toml"
    if not path.is_file():
        built_in = sorted(file.stem for file in BUILT_IN.glob("*.toml"))
        problem = unknown("recipe", name, built_in)
        raise UserError(f"{problem} Or give a TOML file.")
    try:
        return Recipe(**tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(map(str, first["loc"]))
        raise UserError(f"{path}: {place}: {first['msg']}. Mend the recipe.") from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def recipe_from_flags(models: Sequence[str], vary: dict[str, list[Any]]) -> Recipe:
    distinct_models = list(dict.fromkeys(models))
    table = Table(title="Results", models=distinct_models, vary=vary, sweep=len(vary) == 1)
    return Recipe(seeds=DEFAULT_SEEDS, tables=[table])


def rows_of(
    table: Table, shared: SettingValues, overrides: SettingValues, quick: bool
) -> list[Row]:
    """Shared settings and overrides go to the models that have them. The baselines come last."""
    shared = shared | table.settings
    for name in table.vary.keys() | table.settings.keys():
        check_setting_exists(name, table.models, shared | overrides)

    variants = list(table.variants)
    if quick and table.quick_variants:
        variants = table.quick_variants
    combinations = product(table.models, variants, *table.vary.values())
    rows = {}  # by label: a model that lacks a varied setting has one row for all its values
    for count, (model, variant, *values) in enumerate(combinations):
        if count > MAX_ROWS:
            raise UserError(
                f"The table {table.title!r} has more than {MAX_ROWS:,} rows. Vary less."
            )
        varied = dict(zip(table.vary, values, strict=True))
        row = _row(table, model, variant, varied, shared | overrides)
        rows[row.label] = row

    for name in BASELINES:
        rows.setdefault(name, Row(label=name, model=name, settings={}))
    return list(rows.values())


def _row(
    table: Table, model: str, variant: str, varied: SettingValues, common: SettingValues
) -> Row:
    if variant not in table.variants:
        raise unknown("variant", variant, table.variants)
    own = dict(table.variants[variant])
    per_market = bool(own.pop("per_market", False))
    settings_class = entry(model).settings

    def known_to_model(given: SettingValues) -> SettingValues:
        beside = common | own
        return {name: given[name] for name in given if settings_class.knows(name, beside)}

    varied = known_to_model(varied)
    settings = known_to_model(common) | own | varied
    settings_class.parse(settings)  # a mistake shows now, before anything is trained

    assignments = [f"{name}={value}" for name, value in varied.items()]
    description = " ".join([variant, *assignments] if variant else assignments)
    sweep_position = description
    if len(varied) == 1 and not variant:
        (value,) = varied.values()
        sweep_position = str(value)
    label = f"{model} {description}".strip()
    return Row(label, model, settings, per_market, sweep_position)


def check_setting_exists(name: str, models: Sequence[str], beside: SettingValues) -> None:
    """Refuses a setting that none of the models has."""
    classes = [entry(model).settings for model in models]
    if any(settings.knows(name, beside) for settings in classes):
        return
    choices = [choice for settings in classes for choice in settings.model_fields]
    raise unknown("setting of these models named", name, dict.fromkeys(choices))
