"""One run of a study: train, evaluate, and keep the result in the study's work folder."""

import hashlib
import json
import platform
import time
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save_file

from newsrank.core.output import atomic_write
from newsrank.core.ragged import Array
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.markets import only_market
from newsrank.evaluation.lists import measure, summarise
from newsrank.models.registry import entry
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.studies.recipe import Row, Scale
from newsrank.training.fit import fit

MAPPED_ARTICLES, MAPPED_CATEGORIES = 1200, 8


def versions() -> dict[str, str]:
    names = "newsrank", "torch", "transformers", "lightgbm", "numpy", "numba", "polars"
    return {"python": platform.python_version()} | {name: version(name) for name in names}


def scaled(data: Dataset, split: str, scale: Scale) -> Dataset:
    """The newest training impressions and a sample of the evaluated ones, in each market."""

    def some(impressions: Impressions, order: Array, limit: int | None) -> Impressions:
        if limit is None:
            return impressions
        return impressions.take(
            np.sort(
                np.concatenate(
                    [
                        order[impressions.market[order] == x][-limit:]
                        for x in range(len(data.markets))
                    ]
                )
            )
        )

    train, test = data.splits["train"], data.splits[split]
    test = some(test, np.random.default_rng(0).permutation(len(test)), scale.test_impressions)
    return replace(
        data,
        splits=data.splits
        | {"train": some(train, train.by_time, scale.train_impressions), split: test},
    )


@dataclass
class Bench:
    data: Dataset
    split: str
    folder: Path

    @cached_property
    def test(self) -> Impressions:
        return with_negatives(self.data, self.data.splits[self.split])

    def path(self, row: Row, seed: int) -> Path:
        """Rows that come to the same settings share their runs."""
        settings = (
            entry(row.model).settings.parse(row.settings | {"seed": seed}).model_dump(mode="json")
        )
        run = [row.model, settings, row.per_market, self.data.fingerprint, self.split, versions()]
        return (
            self.folder / hashlib.sha256(json.dumps(run, sort_keys=True).encode()).hexdigest()[:20]
        )

    @cached_property
    def mapped(self) -> Array:
        shown = np.random.default_rng(0).permutation(np.unique(self.test.candidates.values))
        kinds = self.data.articles["category"].gather(shown)
        common = (
            kinds.filter(kinds != "")
            .value_counts()
            .sort("count", "category", descending=True)["category"]
            .head(MAPPED_CATEGORIES)
        )
        return shown[kinds.is_in(common.implode()).to_numpy()][:MAPPED_ARTICLES]

    def run(self, row: Row, seed: int) -> None:
        path, test, start = self.path(row, seed), self.test, time.perf_counter()
        table, scoring, reports = np.zeros((len(test), 4)), 0.0, list[dict[str, Any]]()
        for number, market in enumerate(self.data.markets) if row.per_market else [(-1, "")]:
            data = only_market(self.data, market) if market else self.data
            rows = np.flatnonzero(test.market == number) if market else np.arange(len(test))
            checkpoint = path.with_suffix(f".{number}.checkpoint")
            trained = fit(data, row.model, row.settings | {"seed": seed}, checkpoint)
            scorer = Scorer(trained.model, data.articles)
            table[rows], variety, seconds = measure(
                scorer, data, test.take(rows), trained.model.protocol
            )
            scoring, reports = scoring + seconds, [*reports, trained.report]
        model, vectors = (
            trained.model,
            scorer.vectors(self.mapped) if seed == 0 and not row.per_market else None,
        )
        result: dict[str, Any] = {
            "model": row.model,
            "seed": seed,
            "note": model.label,
            "fields": model.fields,
            "protocol": model.protocol,
        }
        result |= {
            "settings": model.settings.model_dump(mode="json"),
            "data": self.data.fingerprint,
            "split": self.split,
        }
        result |= summarise(self.data, test, table) | ({} if row.per_market else variety.figures())
        result |= {
            "seconds": time.perf_counter() - start,
            "pairs_per_second": len(test.candidates.values) / scoring,
        }
        result |= {"training": reports, "versions": versions()}
        with atomic_write(path) as scratch:
            arrays: dict[str, Array] = {
                "metrics": table.astype(np.float32),
                "result": np.frombuffer(json.dumps(result).encode(), np.uint8),
            }
            save_file(
                arrays | ({} if vectors is None else {"vectors": vectors[self.mapped]}), scratch
            )
        for checkpoint in self.folder.glob(f"{path.name}.*.checkpoint"):
            checkpoint.unlink()

    def load(self, row: Row, seed: int) -> tuple[dict[str, Any], dict[str, Array]]:
        arrays = load_file(self.path(row, seed))
        return json.loads(arrays.pop("result").tobytes()), arrays
