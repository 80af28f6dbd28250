"""What a model is asked to score."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from newsrank.core.hashing import as_fractions, hash_ids, mix
from newsrank.core.ragged import Array, Ragged, batches


@dataclass(frozen=True)
class Requests:
    """A batch of lists to score. Each request is a reader, a time, a history and some candidates.

    Histories and candidates hold row numbers of an article table. A model returns one score for
    each of `candidates.values`, in that order.

    Attributes:
        users: Each request's reader, by their outside id. "" is an anonymous one.
        times: When each was made, in microseconds since 1970, in UTC.
        histories: What each reader has read, oldest first.
        candidates: The articles to score for each.
        signals: An array of [candidates, signals], for the models that use them.
        whole_pool: Whether the candidates are a shortlist from all eligible articles, and not a
            list that was shown.

    Example:
        >>> requests = Requests(
        ...     users=np.array(["ann", ""]),
        ...     times=np.array([0, 0]),
        ...     histories=Ragged.of([[4, 2], []]),
        ...     candidates=Ragged.of([[0, 1, 3], [1, 2]]),
        ... )
        >>> requests.users[requests.candidates.rows].tolist()  # the reader of each candidate
        ['ann', 'ann', 'ann', '', '']
        >>> requests.take(slice(1, 2)).candidates.values.tolist()
        [1, 2]
    """

    users: Array
    times: Array
    histories: Ragged
    candidates: Ragged
    signals: Array | None = None
    whole_pool: bool = False

    @staticmethod
    def concat(parts: "list[Requests]") -> "Requests":
        """Joins batches.

        Args:
            parts: One batch or more. The first decides `whole_pool`, and whether there are signals.

        Returns:
            All their requests, in order.
        """
        signals = None
        if parts[0].signals is not None:
            signals = np.concatenate([part.signals for part in parts])
        return Requests(
            users=np.concatenate([part.users for part in parts]),
            times=np.concatenate([part.times for part in parts]),
            histories=Ragged.concat(part.histories for part in parts),
            candidates=Ragged.concat(part.candidates for part in parts),
            signals=signals,
            whole_pool=parts[0].whole_pool,
        )

    def __len__(self) -> int:
        """The number of requests."""
        return len(self.users)

    def take(self, rows: Array | slice) -> "Requests":
        """Picks some of the requests.

        Args:
            rows: Their numbers, which may repeat; a boolean for each request; or a slice.

        Returns:
            Those requests, in that order, with their candidates' signals.

        Raises:
            IndexError: If there is no such request.
        """
        signals = None
        if self.signals is not None:
            signals = self.signals[self.candidates.indices(rows)]
        return self._of_readers(rows, self.candidates.take(rows), signals)

    def in_batches(self, budget: int) -> "Iterator[Requests]":
        """Splits the batch, to bound the memory that scoring takes. Long lists are cut.

        Args:
            budget: About how many articles a batch may hold, in histories and candidates together.

        Returns:
            Batches that have the same candidates in the same order.
        """
        if len(self.candidates.values) + len(self.histories.values) <= budget:
            return iter([self])
        pieces = self.cut(budget)
        sizes = pieces.candidates.lengths + pieces.histories.lengths
        return map(pieces.take, batches(sizes, budget))

    def cut(self, limit: int) -> "Requests":
        """Cuts long lists into several requests, and drops empty ones.

        Args:
            limit: The most candidates that one request may have.

        Returns:
            Requests that have the same candidates in the same order.
        """
        values = self.candidates.values
        starts = np.flatnonzero(self.candidates.positions % limit == 0)
        pieces = Ragged(values, np.append(starts, len(values)))
        return self._of_readers(self.candidates.rows[starts], pieces, self.signals)

    def merged(self) -> "Requests":
        """Joins neighbours with the same reader and history, for a model that ignores the time.

        Returns:
            Requests that have the same candidates in the same order, and no signals.
        """
        firsts = np.flatnonzero(~self._repeats_previous())
        offsets = self.candidates.offsets[np.append(firsts, len(self))]
        return Requests(
            users=self.users[firsts],
            times=self.times[firsts],
            histories=self.histories.take(firsts),
            candidates=Ragged(self.candidates.values, offsets),
        )

    def compact(self) -> tuple[Array, "Requests"]:
        """Renumbers the articles, so that each one in the batch is encoded once.

        Returns:
            The distinct articles, and these requests with rows of that shorter table.
        """
        mentioned = np.concatenate([self.histories.values, self.candidates.values])
        articles, rows = np.unique(mentioned, return_inverse=True)
        read, shown = np.split(rows.astype(np.int32), [len(self.histories.values)])
        histories = self.histories.with_values(read)
        candidates = self.candidates.with_values(shown)
        return articles, replace(self, histories=histories, candidates=candidates)

    def _of_readers(
        self, rows: Array | slice, candidates: Ragged, signals: Array | None
    ) -> "Requests":
        """The readers, times and histories of `rows`, with these candidates."""
        return Requests(
            users=self.users[rows],
            times=self.times[rows],
            histories=self.histories.take(rows),
            candidates=candidates,
            signals=signals,
            whole_pool=self.whole_pool,
        )

    def _repeats_previous(self) -> Array:
        """Marks each request that has the reader and the history of the one before it."""
        same_reader = self.users[1:] == self.users[:-1]
        same_length = np.diff(self.histories.lengths) == 0
        repeats = np.zeros(len(self), bool)
        repeats[1:] = same_reader & same_length

        alike = np.flatnonzero(repeats)
        histories = self.histories.take(alike)
        differs = histories.values != self.histories.take(alike - 1).values
        repeats[alike[histories.rows[differs]]] = False
        return repeats


def tie_breakers(requests: Requests, article_hashes: Array, salt: int = 0) -> Array:
    """A number from 0 to 1 per candidate, which tells nothing of its label, position or id."""
    candidates = requests.candidates
    request_hashes = mix(hash_ids(requests.users), requests.times)
    request_hashes = mix(request_hashes, salt)
    candidate_hashes = mix(request_hashes[candidates.rows], article_hashes[candidates.values])
    return as_fractions(candidate_hashes)
