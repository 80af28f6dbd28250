"""A rough estimate of a run's time, from operation counts and this machine's speed."""

import json
import time
from functools import cache

import numpy as np
import torch

from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.prepared import articles_in
from newsrank.models.registry import Cost, entry
from newsrank.models.settings import NeuralSettings, Settings
from newsrank.ops.hardware import pick_device
from newsrank.studies.recipe import Row
from newsrank.text.hub import default_language_model, model_file

START_UP_SECONDS = 2  # of a run that has any operations to count
MAX_TRAINER_CLICKS = 100_000  # a model's own trainer is taken to sample a larger log
TYPICAL_HISTORY = 20  # for counting the articles that are in use
STATED_HISTORY = 50  # the history for which a `Cost` is stated
OVERHEAD_IN_CLICKS = 10  # the work that doesn't grow with the history

TOKENS_IN_TITLE = 18
LAYER_OPERATIONS = 24  # of a transformer layer, per token and squared width
TUNING_PASSES = 3  # one forward, and a backward that is twice the work
ARTICLES_IN_SAMPLE = 10  # that pass through the tuned layers
BERT_BASE_WIDTH = 768
BERT_BASE_LAYERS = 12


class CostEstimator:
    """Estimates a study's runs in their order, since one pays for frozen layers that all reuse."""

    def __init__(self, data: Dataset, test: Impressions) -> None:
        train = data.splits["train"]
        in_train = articles_in(data, train, TYPICAL_HISTORY)
        in_test = articles_in(data, test, TYPICAL_HISTORY)
        self._data = data
        self._clicks = int(train.clicked.values.sum())
        self._test_pairs = len(test.candidates.values)
        self._articles = len(np.union1d(in_train, in_test))
        self._encoded_by: set[str] = set()

    def language_model_of(self, row: Row) -> str | None:
        name = entry(row.model).settings.parse(row.settings).language_model()
        return default_language_model(self._data.markets.values()) if name == "auto" else name

    def seconds(self, row: Row) -> float:
        """Of one run. Raises `UserError` if its language model can't be had."""
        model = entry(row.model)
        settings = model.settings.parse(row.settings)
        operations = 0.0
        if isinstance(settings, NeuralSettings):
            operations += self._network_operations(settings, model.cost)
        language_model = self.language_model_of(row)
        if language_model:
            operations += self._language_model_operations(language_model, settings)

        seconds = min(self._clicks, MAX_TRAINER_CLICKS) * model.cost.seconds_per_click
        seconds += operations / _operations_per_second(settings.device)
        if operations:
            seconds += START_UP_SECONDS
        return seconds

    def _samples(self, settings: Settings) -> int:
        if not isinstance(settings, NeuralSettings):
            return self._clicks
        samples = settings.epochs * self._clicks
        if settings.max_steps:
            return min(samples, settings.max_steps * settings.batch_size)
        return samples

    def _network_operations(self, settings: NeuralSettings, cost: Cost) -> float:
        training = self._samples(settings) * cost.operations_per_sample
        scoring = self._test_pairs * cost.operations_per_pair
        length = settings.history + OVERHEAD_IN_CLICKS
        stated_length = STATED_HISTORY + OVERHEAD_IN_CLICKS
        return (training + scoring) * length / stated_length

    def _language_model_operations(self, name: str, settings: Settings) -> float:
        config = json.loads(model_file(name, "config.json").read_bytes())
        # DistilBERT has names of its own for both.
        width = config.get("hidden_size", config.get("dim", BERT_BASE_WIDTH))
        layers = config.get("num_hidden_layers", config.get("n_layers", BERT_BASE_LAYERS))

        tuned_layers = getattr(settings, "tune_layers", 0)
        titles_in_training = TUNING_PASSES * ARTICLES_IN_SAMPLE * self._samples(settings)
        layer_passes = tuned_layers * (self._articles + titles_in_training)
        if name not in self._encoded_by:
            layer_passes += layers * self._articles
            self._encoded_by.add(name)
        return layer_passes * LAYER_OPERATIONS * TOKENS_IN_TITLE * width**2


@cache
def _operations_per_second(device: str) -> float:
    size = 1024
    repeats = 10
    matrix = torch.ones(size, size, device=pick_device(device))
    start = time.perf_counter()
    for _ in range(repeats):
        (matrix @ matrix).sum().item()
    return repeats * 2 * size**3 / (time.perf_counter() - start)
