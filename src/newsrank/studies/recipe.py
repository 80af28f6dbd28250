"""What a study runs: tables of models and settings, from a TOML file or from flags."""

import tomllib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from newsrank.core.errors import UserError, unknown
from newsrank.models.registry import entry

BUILT_IN = Path(__file__).with_name("recipes")
BASELINES = ("popular", "random")
MAX_RUNS = 10_000


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Table(_Part):
    """A row for each model, with each variant, with each combination of `vary`."""

    title: str
    models: list[str] = Field(min_length=1)
    variants: dict[str, dict[str, Any]] = {
        "": {}
    }  # label: settings; `per_market = true` trains a model per market
    vary: dict[str, list[Any]] = {}
    settings: dict[str, Any] = {}
    quick_variants: list[str] | None = None  # those that the quick scale keeps
    reference: str | None = (
        None  # the label of the row that the others are tested against; by default the first
    )
    needs: Literal["markets", "subcategories"] | None = None
    sweep: bool = False  # plot it; at the quick scale it has one seed
    maps: list[str] = []  # labels of rows whose article vectors are mapped with t-SNE
    published: dict[str, dict[str, float]] = {}  # by split, then by label: AUC


class Scale(_Part):
    seeds: int = Field(1, ge=1, le=1000)
    settings: dict[str, Any] = {}
    train_impressions: int | None = Field(None, ge=10)  # the newest, per market
    test_impressions: int | None = Field(None, ge=10)  # a sample, per market
    deviations: list[str] = []


class Recipe(Scale):
    title: str = "Comparison"
    tables: list[Table] = Field(min_length=1)
    quick: Scale = Scale(
        settings={"epochs": 1, "history": 20}, train_impressions=1000, test_impressions=1000
    )


@dataclass(frozen=True)
class Row:
    label: str
    model: str
    settings: dict[str, Any]
    per_market: bool = False
    x: str = ""  # its place on a sweep's axis


def open_recipe(name: str) -> Recipe:
    path = BUILT_IN / f"{name}.toml" if not Path(name).is_file() else Path(name)
    if not path.is_file():
        raise UserError(
            f"{unknown('recipe', name, sorted(file.stem for file in BUILT_IN.glob('*.toml')))} Or give a TOML file."
        )
    try:
        return Recipe(**tomllib.loads(path.read_text("utf-8-sig")))
    except ValidationError as error:
        first = error.errors()[0]
        raise UserError(
            f"{path}: {'.'.join(map(str, first['loc']))}: {first['msg']}. Mend the recipe."
        ) from None
    except ValueError as error:
        raise UserError(f"{path} is not valid TOML: {error}.") from error


def from_flags(models: Sequence[str], vary: dict[str, list[Any]]) -> Recipe:
    return Recipe(
        seeds=3,
        tables=[
            Table(
                title="Results", models=list(dict.fromkeys(models)), vary=vary, sweep=len(vary) == 1
            )
        ],
    )


def rows_of(
    table: Table, shared: dict[str, Any], overrides: dict[str, Any], quick: bool
) -> list[Row]:
    """Shared settings and overrides go to the models that have them. The baselines come last."""
    rows = {row.label: row for row in _rows(table, shared | table.settings, overrides, quick)}
    return [*rows.values(), *(Row(name, name, {}) for name in BASELINES if name not in rows)]


def _rows(
    table: Table, shared: dict[str, Any], overrides: dict[str, Any], quick: bool
) -> Iterator[Row]:
    kept = table.quick_variants if quick and table.quick_variants else table.variants
    for key in table.vary.keys() | table.settings.keys():
        check_known(key, table.models, shared | overrides)
    for count, (model, variant, values) in enumerate(
        product(table.models, kept, product(*table.vary.values()))
    ):
        if count > MAX_RUNS:
            raise UserError(
                f"The table {table.title!r} has more than {MAX_RUNS:,} rows. Vary less."
            )
        if variant not in table.variants:
            raise unknown("variant", variant, table.variants)
        own = dict(table.variants[variant])
        per_market, kind = bool(own.pop("per_market", False)), entry(model).settings
        varied, common, forced = (
            {
                key: value
                for key, value in given.items()
                if kind.knows(key, shared | overrides | own)
            }
            for given in (dict(zip(table.vary, values, strict=True)), shared, overrides)
        )
        settings = common | forced | own | varied
        kind.parse(settings)
        place = " ".join(
            filter(None, [variant, *(f"{key}={value}" for key, value in varied.items())])
        )
        x = str(next(iter(varied.values()))) if len(varied) == 1 and not variant else place
        yield Row(f"{model} {place}".strip(), model, settings, per_market, x)


def check_known(key: str, models: Sequence[str], given: dict[str, Any]) -> None:
    if not any(entry(model).settings.knows(key, given) for model in models):
        raise unknown(
            "setting of these models named",
            key,
            dict.fromkeys(x for model in models for x in entry(model).settings.model_fields),
        )
