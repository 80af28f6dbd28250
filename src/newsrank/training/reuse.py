"""Reuses history articles' encodings from recent steps, as SpeedyFeed does (Xiao et al., arXiv 2102.09268)."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from newsrank.core.ragged import Array
from newsrank.data.requests import Requests
from newsrank.ops import distributed
from newsrank.ops.packed import Packed, Table, concat, take, to_device


class Reuse:
    """Candidates are always encoded afresh. With `steps` 0, so is everything."""

    def __init__(self, articles: int, steps: int, device: torch.device) -> None:
        self.steps, self.device = steps, device
        self.source = np.full(
            (articles, 2), -1 - steps, np.int64
        )  # the step that encoded each article, and its row there
        self.tables: dict[int, Table] = {}

    def plan(
        self, requests: Requests, candidates: Array, step: int
    ) -> tuple[Array, Table | None, Requests]:
        """The articles to encode, the encodings to reuse, and the requests in rows of those two, joined.

        `candidates` are those of all processes, so that the plan doesn't depend on how many there are.
        """
        articles, requests = requests.compact()
        made = self.source[articles, 0]
        made[made < step - self.steps] = -1
        made[np.isin(articles, candidates)] = -1
        order = np.argsort(made, kind="stable")
        place, articles, made = np.argsort(order), articles[order], made[order]
        read, shown = (
            lists.with_values(place[lists.values])
            for lists in (requests.histories, requests.candidates)
        )
        old = [
            take(self.tables[at], self.source[articles[made == at], 1])
            for at in np.unique(made[made >= 0])
        ]
        return (
            articles[made < 0],
            concat(old) if old else None,
            replace(requests, histories=read, candidates=shown),
        )

    def keep(self, articles: Array, encoded: Table, step: int) -> None:
        if self.steps:
            if distributed.size() > 1:
                parts = [
                    part
                    for part in distributed.collect(
                        (articles, to_device(encoded, "cpu", detach=True))
                    )
                    if len(part[0])
                ]
                articles, encoded = (
                    np.concatenate([rows for rows, _ in parts]),
                    concat([table for _, table in parts]),
                )
            self.tables = {at: table for at, table in self.tables.items() if at > step - self.steps}
            self.tables[step] = to_device(encoded, self.device, detach=True)
            self.source[articles, 0], self.source[articles, 1] = step, np.arange(len(articles))

    def tensors(self) -> dict[str, Tensor]:
        saved = {"source": torch.from_numpy(self.source)}
        for step, table in self.tables.items():
            for name, column in table.items():
                saved[f"{step}/{name}"] = column.values if isinstance(column, Packed) else column
                if isinstance(column, Packed):
                    saved[f"{step}/{name}/offsets"] = torch.tensor(column.offsets)
        return saved

    def restore(self, saved: dict[str, Tensor]) -> None:
        self.source = saved["source"].numpy().copy()
        for key, values in saved.items():
            if key.count("/") == 1:
                (step, name), offsets = key.split("/"), saved.get(f"{key}/offsets")
                values = values.to(self.device, copy=True)
                self.tables.setdefault(int(step), {})[name] = (
                    values if offsets is None else Packed(values, offsets.numpy().copy())
                )
