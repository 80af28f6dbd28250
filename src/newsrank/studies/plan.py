"""A recipe, applied to a dataset: the runs that each table needs, and the data that they use."""

from dataclasses import dataclass, replace

import numpy as np

from newsrank.core.errors import UserError
from newsrank.core.output import StrPath
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.load import as_dataset
from newsrank.models.registry import entry
from newsrank.studies.recipe import Recipe, Row, Scale, Table, check_setting_exists, rows_of
from newsrank.studies.records import SettingValues
from newsrank.training.fit import training_split


@dataclass(frozen=True)
class Run:
    row: Row
    seed: int

    @property
    def settings(self) -> SettingValues:
        return self.row.settings | {"seed": self.seed}


@dataclass(frozen=True)
class TablePlan:
    table: Table
    rows: list[Row]
    seeds: int
    obstacle: str | None  # what the dataset lacks for this table

    def runs_of(self, row: Row) -> list[Run]:
        if self.obstacle:
            return []
        seeds = self.seeds if entry(row.model).seeded else 1
        return [Run(row, seed) for seed in range(seeds)]


@dataclass(frozen=True)
class Plan:
    title: str
    tables: list[TablePlan]
    data: Dataset  # cut down to the scale
    fingerprint: str  # of the whole dataset
    split: str
    quick: bool
    overrides: SettingValues
    deviations: list[str]

    def runs(self) -> list[Run]:
        runs = []
        for table in self.tables:
            for row in table.rows:
                runs += table.runs_of(row)
        return runs


def make_plan(
    recipe: Recipe,
    data: Dataset | StrPath,
    *,
    split: str | None,
    seeds: int | None,
    overrides: SettingValues,
    quick: bool,
) -> Plan:
    """Mistakes in the settings are found first, since a dataset can take long to read."""
    scale = recipe.quick if quick else recipe
    models = [model for table in recipe.tables for model in table.models]
    given = recipe.settings | overrides
    for name in given:
        check_setting_exists(name, models, given)
    shared = recipe.settings | scale.settings
    rows_by_table = [rows_of(table, shared, overrides, quick) for table in recipe.tables]

    data = as_dataset(data)
    split = data.split_name(split, labelled=True)
    all_rows = [row for rows in rows_by_table for row in rows]
    _check_held_out(data, split, all_rows)

    tables = []
    for table, rows in zip(recipe.tables, rows_by_table, strict=True):
        default_seeds = 1 if quick and table.sweep else scale.seeds
        tables.append(TablePlan(table, rows, seeds or default_seeds, _obstacle(table, data)))
    deviations = list(recipe.deviations)
    if quick:
        deviations += recipe.quick.deviations
    return Plan(
        title=recipe.title,
        tables=tables,
        data=_scaled(data, split, scale),
        fingerprint=data.fingerprint,
        split=split,
        quick=quick,
        overrides=overrides,
        deviations=deviations,
    )


def _check_held_out(data: Dataset, split: str, rows: list[Row]) -> None:
    training_split(data, refit=False)  # refuses a dataset with nothing to learn from
    refits = any(entry(row.model).settings.parse(row.settings).refit for row in rows)
    if split == "train" or data.splits[split].labels is None or refits:
        raise UserError(
            "A study needs a labelled split that is not trained on. "
            "Give a dataset with dev or test, and no refit."
        )


def _obstacle(table: Table, data: Dataset) -> str | None:
    if table.needs == "markets" and len(data.markets) < 2:
        return "the dataset has only one market"
    if table.needs == "subcategories" and not (data.articles["subcategory"] != "").any():
        return "the dataset has no subcategories"
    return None


def _scaled(data: Dataset, split: str, scale: Scale) -> Dataset:
    """The newest training impressions and a sample of the evaluated ones, in each market."""
    splits = dict(data.splits)
    if scale.train_impressions is not None:
        train = data.splits["train"]
        splits["train"] = _last_of_each_market(data, train, train.by_time, scale.train_impressions)
    if scale.test_impressions is not None:
        test = data.splits[split]
        shuffled = np.random.default_rng(0).permutation(len(test))
        splits[split] = _last_of_each_market(data, test, shuffled, scale.test_impressions)
    return replace(data, splits=splits)


def _last_of_each_market(
    data: Dataset, impressions: Impressions, order: Array, count: int
) -> Impressions:
    markets = impressions.market[order]
    kept = [order[markets == market][-count:] for market in range(len(data.markets))]
    return impressions.take(np.sort(np.concatenate(kept)))
