"""Reuses history articles' encodings from recent steps.

The idea is SpeedyFeed's (Xiao et al., arXiv 2102.09268).
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.ops import distributed
from newsrank.ops.packed import Packed, Table, concat, take, to_device

# The columns of `RecentEncodings.source`
_STEP = 0
_ROW = 1

_THIS_STEP = -1  # sorts before every earlier step


class EncodingPlan(NamedTuple):
    to_encode: Array  # rows of the article table
    reused: Table | None
    requests: Requests  # in rows of `to_encode`, followed by those of `reused`


class RecentEncodings:
    """The encodings of the last `steps` steps. Candidates are always encoded afresh."""

    def __init__(self, articles: int, steps: int, device: torch.device) -> None:
        self.steps = steps
        self.device = device
        self.by_step: dict[int, Table] = {}
        # For each article, the last step that encoded it, and its row in that step's table.
        too_long_ago = -1 - steps
        self.source = np.full((articles, 2), too_long_ago, np.int64)

    def plan(self, requests: Requests, candidates: Array, step: int) -> EncodingPlan:
        """`candidates` are those of all processes, so that their number changes no plan."""
        articles, requests = requests.compact()
        encoded_at = self.source[articles, _STEP]
        encoded_at[encoded_at < step - self.steps] = _THIS_STEP
        encoded_at[np.isin(articles, candidates)] = _THIS_STEP

        order = np.argsort(encoded_at, kind="stable")
        articles = articles[order]
        encoded_at = encoded_at[order]
        is_reused = encoded_at != _THIS_STEP

        parts = []
        for earlier_step in np.unique(encoded_at[is_reused]):
            rows = self.source[articles[encoded_at == earlier_step], _ROW]
            parts.append(take(self.by_step[earlier_step], rows))
        return EncodingPlan(
            to_encode=articles[~is_reused],
            reused=concat(parts) if parts else None,
            requests=_renumbered(requests, new_rows=np.argsort(order)),
        )

    def keep(self, articles: Array, encoded: Table, step: int) -> None:
        """Adds a step's encodings, and drops the oldest. All processes must call it together."""
        if not self.steps:
            return
        if distributed.size() > 1:
            articles, encoded = _of_all_processes(articles, encoded)
        self.by_step.pop(step - self.steps, None)
        self.by_step[step] = to_device(encoded, self.device, detach=True)
        self.source[articles, _STEP] = step
        self.source[articles, _ROW] = np.arange(len(articles))

    def tensors(self) -> dict[str, Tensor]:
        """For a checkpoint: "source", "STEP/COLUMN" and, if packed, "STEP/COLUMN/offsets"."""
        saved = {"source": torch.from_numpy(self.source)}
        for step, table in self.by_step.items():
            for name, column in table.items():
                key = f"{step}/{name}"
                if isinstance(column, Packed):
                    saved[key] = column.values
                    saved[f"{key}/offsets"] = torch.tensor(column.offsets)
                else:
                    saved[key] = column
        return saved

    def restore(self, saved: dict[str, Tensor]) -> None:
        """The inverse of `tensors`."""
        self.source = saved["source"].numpy().copy()
        column_keys = [key for key in saved if key.count("/") == 1]
        for key in column_keys:
            step, name = key.split("/")
            table = self.by_step.setdefault(int(step), {})
            values = saved[key].to(self.device, copy=True)
            offsets = saved.get(f"{key}/offsets")
            table[name] = values if offsets is None else Packed(values, offsets.numpy().copy())


def _renumbered(requests: Requests, new_rows: Array) -> Requests:
    histories = requests.histories.with_values(new_rows[requests.histories.values])
    candidates = requests.candidates.with_values(new_rows[requests.candidates.values])
    return replace(requests, histories=histories, candidates=candidates)


def _of_all_processes(articles: Array, encoded: Table) -> tuple[Array, Table]:
    on_host = to_device(encoded, "cpu", detach=True)
    all_articles = []
    all_tables = []
    for their_articles, their_table in distributed.collect((articles, on_host)):
        if len(their_articles):
            all_articles.append(their_articles)
            all_tables.append(their_table)
    return np.concatenate(all_articles), concat(all_tables)
