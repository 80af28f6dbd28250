"""Prometheus metrics. No label comes from a request, so none can hold a reader's id."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER_VARIABLE = "PROMETHEUS_MULTIPROC_DIR"  # where several workers keep their counts
_LATENCY_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)  # seconds


class Gauge(NamedTuple):
    """A value that is read when the metrics are asked for."""

    name: str
    description: str
    value: float


@dataclass(frozen=True)
class _GaugeCollector:
    gauges: list[Gauge]

    def collect(self) -> Iterator[GaugeMetricFamily]:
        for gauge in self.gauges:
            yield GaugeMetricFamily(f"newsrank_{gauge.name}", gauge.description, gauge.value)


class Metrics:
    def __init__(self) -> None:
        self._registry = CollectorRegistry()
        self.requests = self._counter("requests", "HTTP requests", "route", "status")
        self.request_seconds = Histogram(
            "newsrank_request_seconds",
            "Time to answer",
            ["route"],
            registry=self._registry,
            buckets=_LATENCY_BUCKETS,
        )
        self.answers = self._counter("answers", "Lists, by the model that made them", "model")
        self.fallbacks = self._counter("fallbacks", "Lists made by trending because a model failed")
        self.encoding_failures = self._counter(
            "encoding_failures", "Attempts to encode articles that failed"
        )
        self.events = self._counter("events", "Events stored")
        self.feed_failures = self._counter("feed_failures", "Feed polls that failed")
        self.unrecorded_answers = self._counter(
            "unrecorded_answers", "Answers dropped from the record in a long outage"
        )

    def _counter(self, name: str, description: str, *labels: str) -> Counter:
        return Counter(f"newsrank_{name}", description, labels, registry=self._registry)

    def as_text(self, gauges: list[Gauge]) -> bytes:
        """The counts of all workers, and this worker's gauges."""
        has_other_workers = SHARED_FOLDER_VARIABLE in os.environ
        counts = MultiProcessCollector(None) if has_other_workers else self._registry
        return generate_latest(counts) + generate_latest(_GaugeCollector(gauges))
