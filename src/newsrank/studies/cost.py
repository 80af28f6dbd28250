"""A rough estimate of a run's time, from operation counts and this machine's speed."""

import json
import time
from functools import cache
from typing import Any

import torch

from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.registry import entry
from newsrank.models.settings import NeuralSettings
from newsrank.ops.hardware import pick_device
from newsrank.text.hub import default_model, model_file

TOKENS = 18  # in a title
FIXED_SECONDS = 2


@cache
def _operations_a_second(device: str) -> float:
    x, start = torch.ones(1024, 1024, device=pick_device(device)), time.perf_counter()
    for _ in range(10):
        (x @ x).sum().item()
    return 10 * 2 * 1024**3 / (time.perf_counter() - start)


def plm_of(settings: Any, data: Dataset) -> str | None:
    plm = settings.language_model()
    return default_model(data.markets.values()) if plm == "auto" else plm


def seconds(
    model: str,
    given: dict[str, Any],
    data: Dataset,
    test: Impressions,
    articles: int,
    encoded: set[str],
) -> float:
    """`encoded` names the language models whose frozen layers an earlier run has paid for, and gains this run's."""
    settings, operations, cost = entry(model).settings.parse(given), 0.0, entry(model).cost
    clicks = samples = int(data.splits["train"].clicked.values.sum())
    if isinstance(settings, NeuralSettings):
        samples = min(
            settings.epochs * clicks,
            (settings.max_steps or clicks * settings.epochs) * settings.batch_size,
        )
        per_sample, per_pair = cost.operations_per_sample, cost.operations_per_pair
        operations += (
            (samples * per_sample + len(test.candidates.values) * per_pair)
            * (settings.history + 10)
            / 60
        )
    extra = min(clicks, 100_000) * cost.seconds_per_click
    if plm := plm_of(settings, data):
        config = json.loads(model_file(plm, "config.json").read_bytes())
        layer = 24 * TOKENS * config.get("hidden_size", config.get("dim", 768)) ** 2
        operations += (
            (plm not in encoded)
            * articles
            * layer
            * config.get("num_hidden_layers", config.get("n_layers", 12))
        )
        operations += getattr(settings, "tune_layers", 0) * layer * (articles + 3 * 10 * samples)
        encoded.add(plm)
    return (
        FIXED_SECONDS * bool(operations)
        + extra
        + operations / _operations_a_second(settings.device)
    )
