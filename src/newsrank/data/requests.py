"""What a model is asked to score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from newsrank.core.hashing import hash_ids, mix
from newsrank.core.ragged import Array, Ragged, batches


@dataclass(frozen=True)
class Requests:
    """What a model scores: a ragged batch, in which histories and candidates are rows of an article table."""

    users: Array  # outside ids; "" is anonymous
    times: Array
    histories: Ragged  # oldest click first
    candidates: Ragged
    signals: Array | None = None  # [candidates, signals], for the models that use them
    whole_pool: bool = (
        False  # the candidates are a shortlist from all that is live, not a list that was shown
    )

    @staticmethod
    def concat(parts: "list[Requests]") -> "Requests":
        return Requests(
            np.concatenate([part.users for part in parts]),
            np.concatenate([part.times for part in parts]),
            Ragged.concat(part.histories for part in parts),
            Ragged.concat(part.candidates for part in parts),
            None if parts[0].signals is None else np.concatenate([part.signals for part in parts]),
            parts[0].whole_pool,
        )

    def __len__(self) -> int:
        return len(self.users)

    def take(self, rows: Array | slice) -> "Requests":
        signals = None if self.signals is None else self.signals[self.candidates.indices(rows)]
        lists = self.histories.take(rows), self.candidates.take(rows)
        return Requests(self.users[rows], self.times[rows], *lists, signals, self.whole_pool)

    def in_batches(self, budget: int) -> "Iterator[Requests]":
        """The same candidates in the same order, at most about `budget` articles at a time. Long lists are cut."""
        if len(self.candidates.values) + len(self.histories.values) <= budget:
            return iter([self])
        pieces = self.cut(budget)
        return map(
            pieces.take, batches(pieces.candidates.lengths + pieces.histories.lengths, budget)
        )

    def cut(self, limit: int) -> "Requests":
        """The same candidates in the same order, in requests of at most `limit`."""
        first = np.flatnonzero(self.candidates.positions % limit == 0)
        rows, values = self.candidates.rows[first], self.candidates.values
        lists = self.histories.take(rows), Ragged(values, np.append(first, len(values)))
        return Requests(self.users[rows], self.times[rows], *lists, self.signals, self.whole_pool)

    def merged(self) -> "Requests":
        """Neighbours with the same reader and history as one request, for a model that ignores the time."""
        read, same = self.histories, np.zeros(len(self), bool)
        same[1:] = (self.users[1:] == self.users[:-1]) & (np.diff(read.lengths) == 0)
        at = np.flatnonzero(same)
        same[at[read.take(at).rows[read.take(at).values != read.take(at - 1).values]]] = False
        first = np.flatnonzero(~same)
        candidates = Ragged(
            self.candidates.values, self.candidates.offsets[np.append(first, len(self))]
        )
        return Requests(self.users[first], self.times[first], read.take(first), candidates)

    def compact(self) -> tuple[Array, "Requests"]:
        """The distinct articles, and these requests with rows of that shorter table."""
        articles, rows = np.unique(
            np.concatenate([self.histories.values, self.candidates.values]), return_inverse=True
        )
        read, shown = np.split(rows.astype(np.int32), [len(self.histories.values)])
        histories, candidates = self.histories.with_values(read), self.candidates.with_values(shown)
        return articles, replace(self, histories=histories, candidates=candidates)


def tie_breakers(requests: Requests, article_hashes: Array, salt: int = 0) -> Array:
    """A number from 0 to 1 per candidate, which tells nothing of its label, position or id."""
    draws = mix(mix(hash_ids(requests.users), requests.times), salt)[requests.candidates.rows]
    return (
        mix(draws, article_hashes[requests.candidates.values]).view(np.uint64) >> np.uint64(11)
    ) / 2.0**53
