"""The tests that every model must pass, and the simulated log that they use."""

from newsrank.testing.contract import ModelContract
from newsrank.testing.planted import TOPICS, planted_log

__all__ = ["TOPICS", "ModelContract", "planted_log"]
