"""What a list is asked for with."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from newsrank.core.ragged import Array, Ragged
from newsrank.data.events import ANONYMOUS
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.signals.state import Signals

USUAL_SIZE = 10


def _no_articles() -> Array:
    return np.empty(0, np.int32)


@dataclass(frozen=True, kw_only=True)
class Query:
    """One reader, at one moment. Articles are rows of `ArticleColumns`."""

    time: int
    user: str = ""  # the outside id; "" is anonymous
    reader: int = ANONYMOUS  # the user's number in the signals
    history: Array = field(default_factory=_no_articles)  # what the model sees, oldest first
    market: str = ""  # "" is every market

    # To choose from all that is eligible:
    size: int = USUAL_SIZE  # with 0, the pipeline stops at the shortlist
    read: Array = field(default_factory=_no_articles)  # may be more than `history`
    excluded: Array = field(default_factory=_no_articles)
    sections: Sequence[str] = ()  # if there are any, only these
    earlier: Array = field(default_factory=_no_articles)  # on the pages before
    offset: int = 0  # how many places those pages had

    # Or to put a given list in order:
    candidates: Array | None = None
    repeats: frozenset[int] = frozenset()  # places in `candidates` to score but not to list
    keep_order: bool = False  # apply the rules, but ask no model

    trace: bool = False

    def request(self, model: Model, signals: Signals, candidates: Array) -> Requests:
        """What `model` is given to score these candidates for this reader."""
        times = np.array([self.time])
        candidate_list = _one_list(candidates)
        observed = None
        if model.protocol == "live":
            observed = signals.observe(times, np.array([self.reader]), candidate_list)
        return Requests(
            users=np.array([self.user], object),
            times=times,
            histories=_one_list(self.history[-model.settings.history :]),
            candidates=candidate_list,
            signals=observed,
            whole_pool=self.candidates is None,
        )


def _one_list(articles: Array) -> Ragged:
    return Ragged(articles, np.array([0, len(articles)]))
