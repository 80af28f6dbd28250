"""One run of a study: train, evaluate, and keep the result in the study's work folder."""

import hashlib
import json
import platform
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np
from safetensors.numpy import load_file, save_file

from newsrank.core.output import atomic_write
from newsrank.core.ragged import Array
from newsrank.core.version import VERSION
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.data.markets import only_market
from newsrank.evaluation.lists import measure, summarise
from newsrank.evaluation.metrics import METRICS
from newsrank.models.registry import entry
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.studies.plan import Run
from newsrank.studies.records import RunResult
from newsrank.training.fit import fit

MAPPED_ARTICLES = 1200
MAPPED_CATEGORIES = 8
LIBRARIES = ("torch", "transformers", "lightgbm", "numpy", "numba", "polars")
ALL_MARKETS = -1
_SAME_RESULT_EITHER_WAY = {"kernels"}  # settings that are no part of a run's name
_NAME_LENGTH = 20


class FinishedRun(NamedTuple):
    result: RunResult
    metrics: Array  # [impressions, METRICS]
    vectors: Array | None  # [mapped articles, width], of the first seed of a model that has them


class _Part(NamedTuple):
    """The share of a run that one model has."""

    market: int  # its number, or ALL_MARKETS
    data: Dataset  # to learn from
    impressions: Array  # to be evaluated on


@dataclass
class RunCache:
    """Makes a study's runs, and keeps each in a file of `folder` named for all that decides it."""

    data: Dataset
    split: str
    folder: Path

    @cached_property
    def test(self) -> Impressions:
        return with_negatives(self.data, self.data.splits[self.split])

    @cached_property
    def versions(self) -> dict[str, str]:
        libraries = {name: version(name) for name in LIBRARIES}
        return {"python": platform.python_version(), "newsrank": VERSION, **libraries}

    @cached_property
    def mapped_articles(self) -> Array:
        """A sample of the evaluated articles, from the most common categories."""
        shown = np.random.default_rng(0).permutation(np.unique(self.test.candidates.values))
        categories = self.data.articles["category"].gather(shown)
        counts = categories.filter(categories != "").value_counts()
        by_count = counts.sort("count", "category", descending=True)["category"]
        is_common = categories.is_in(by_count.head(MAPPED_CATEGORIES).implode())
        return shown[is_common.to_numpy()][:MAPPED_ARTICLES]

    def path(self, run: Run) -> Path:
        """Rows that come to the same settings share their runs."""
        settings = entry(run.row.model).settings.parse(run.settings)
        identity = [
            run.row.model,
            settings.model_dump(mode="json", exclude=_SAME_RESULT_EITHER_WAY),
            run.row.per_market,
            self.data.fingerprint,
            self.split,
            self.versions,
        ]
        digest = hashlib.sha256(json.dumps(identity, sort_keys=True).encode())
        return self.folder / digest.hexdigest()[:_NAME_LENGTH]

    def load(self, run: Run) -> FinishedRun:
        arrays = load_file(self.path(run))
        result = json.loads(arrays["result"].tobytes())
        return FinishedRun(result, arrays["metrics"], arrays.get("vectors"))

    def make(self, run: Run) -> RunResult:
        """A run that was stopped goes on from its checkpoint."""
        path = self.path(run)
        finished = self._train_and_evaluate(run, path)
        arrays: dict[str, Array] = {
            "metrics": finished.metrics.astype(np.float32),
            "result": np.frombuffer(json.dumps(finished.result).encode(), np.uint8),
        }
        if finished.vectors is not None:
            arrays["vectors"] = finished.vectors
        with atomic_write(path) as scratch:
            save_file(arrays, scratch)
        for checkpoint in self.folder.glob(f"{path.name}.*.checkpoint"):
            checkpoint.unlink()
        return finished.result

    def _parts(self, per_market: bool) -> Iterator[_Part]:
        if not per_market:
            yield _Part(ALL_MARKETS, self.data, np.arange(len(self.test)))
            return
        for number, market in enumerate(self.data.markets):
            if market:
                impressions = np.flatnonzero(self.test.market == number)
                yield _Part(number, only_market(self.data, market), impressions)
            else:  # the one market of a dataset that names none
                yield _Part(number, self.data, np.arange(len(self.test)))

    def _train_and_evaluate(self, run: Run, path: Path) -> FinishedRun:
        per_market = run.row.per_market
        metrics = np.zeros((len(self.test), len(METRICS)))
        reports = []
        scoring_seconds = 0.0
        start = time.perf_counter()
        for part in self._parts(per_market):
            checkpoint = path.with_suffix(f".{part.market}.checkpoint")
            trained = fit(part.data, run.row.model, run.settings, checkpoint)
            model = trained.model
            scorer = Scorer(model, part.data.articles)
            lists = self.test.take(part.impressions)
            part_metrics, variety, seconds = measure(scorer, part.data, lists, model.protocol)
            metrics[part.impressions] = part_metrics
            scoring_seconds += seconds
            reports.append(trained.report)

        # Models of different markets have neither one space of vectors nor one set of lists.
        vectors = None
        if run.seed == 0 and not per_market:
            vectors = self._mapped_vectors(scorer)
        variety_figures: Mapping[str, object] = {} if per_market else variety.figures()
        result = {
            "model": run.row.model,
            "seed": run.seed,
            "note": model.label,
            "fields": model.fields,
            "protocol": model.protocol,
            "settings": model.settings.model_dump(mode="json"),
            "data": self.data.fingerprint,
            "split": self.split,
            **summarise(self.data, self.test, metrics),
            **variety_figures,
            "seconds": time.perf_counter() - start,
            "pairs_per_second": len(self.test.candidates.values) / scoring_seconds,
            "training": reports,
            "versions": self.versions,
        }
        return FinishedRun(cast(RunResult, result), metrics, vectors)

    def _mapped_vectors(self, scorer: Scorer) -> Array | None:
        vectors = scorer.vectors(self.mapped_articles)  # by article; the other rows are not filled
        return None if vectors is None else vectors[self.mapped_articles]
