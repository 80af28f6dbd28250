"""Prometheus metrics. No label comes from a request, so none can hold a reader's id."""

import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector

SHARED_FOLDER = "PROMETHEUS_MULTIPROC_DIR"  # where several workers keep their counts
_BUCKETS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 1, 5)


class _Gauges:
    def __init__(self, values: dict[str, tuple[str, float]]) -> None:
        self.values = values

    def collect(self) -> Iterator[GaugeMetricFamily]:
        return (
            GaugeMetricFamily(f"newsrank_{name}", text, value)
            for name, (text, value) in self.values.items()
        )


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"newsrank_{name}", text, labels, registry=self.registry)

        self.requests = counter("requests", "HTTP requests", "route", "status")
        self.seconds = Histogram(
            "newsrank_request_seconds",
            "Time to answer",
            ["route"],
            registry=self.registry,
            buckets=_BUCKETS,
        )
        self.answers = counter("answers", "Lists, by the model that made them", "model")
        self.fallbacks = counter("fallbacks", "Lists made by trending because a model failed")
        self.events = counter("events", "Events stored")
        self.feed_failures = counter("feed_failures", "Feed polls that failed")
        self.unrecorded = counter(
            "unrecorded_answers", "Answers dropped from the record in a long outage"
        )

    def text(self, gauges: dict[str, tuple[str, float]]) -> bytes:
        counts = MultiProcessCollector(None) if SHARED_FOLDER in os.environ else self.registry
        return generate_latest(counts) + generate_latest(_Gauges(gauges))
