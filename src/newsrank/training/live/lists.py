"""The lists that rankers learn from: drawn from the log, replayed, and turned into inputs."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch

from newsrank.core.errors import UserError
from newsrank.core.progress import progress
from newsrank.core.ragged import Array, Ragged, grown
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.evaluation.scoring import requests_of
from newsrank.models.live.inputs import INPUT_COLUMNS, Input
from newsrank.models.live.model import Live
from newsrank.models.live.regimes import possible_regimes
from newsrank.models.prepared import last_share
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.training.live.shortlists import Batch
from newsrank.training.samples import HELD_OUT_SHARE, NOTHING_TO_LEARN

CANDIDATES_PER_CLICK = 20  # about, once a clicks-only log has its negatives
MAX_RESERVED_ROWS = 1_000_000  # of the input table, before it has to grow


@dataclass(frozen=True)
class Lists:
    """The methods take a mask with a place for each list, and copy no more than is asked for."""

    table: Array  # [candidates, INPUT_COLUMNS]
    labels: Ragged
    held_out: Array  # [lists]
    regimes: Array  # [lists, Regime]: those that were possible

    def labels_of(self, chosen: Array) -> Ragged:
        return self.labels.take(np.flatnonzero(chosen))

    def inputs_of(self, chosen: Array) -> Array:
        return self.table[self._candidates_of(chosen)]

    def some_inputs_of(self, chosen: Array, columns: Array) -> Array:
        return self.table[np.ix_(self._candidates_of(chosen), columns)]

    def content_scores_of(self, chosen: Array) -> Array:
        return self.table[self._candidates_of(chosen), Input.CONTENT_SCORE]

    def _candidates_of(self, chosen: Array) -> Array:
        return self.labels.indices(np.flatnonzero(chosen))


def sample_shown(data: Dataset, split: Impressions, max_candidates: int, seed: int) -> Impressions:
    """Impressions with a click and an unclicked article, and about `max_candidates` at most."""
    rng = np.random.default_rng(seed)
    if split.sampled:
        drawn = rng.permutation(len(split))[: max_candidates // CANDIDATES_PER_CLICK]
        split = with_negatives(data, split.take(np.sort(drawn)), seed, as_shown=True)
    clicks = split.clicked.sums()
    lengths = split.candidates.lengths
    usable = rng.permutation(np.flatnonzero((clicks > 0) & (clicks < lengths)))
    if not len(usable):
        raise UserError(NOTHING_TO_LEARN)
    within_limit = np.searchsorted(np.cumsum(lengths[usable]), max_candidates)
    return split.take(np.sort(usable[: max(within_limit, 1)]))


def shown_batches(
    model: Live, data: Dataset, split: Impressions, histories: Protocol
) -> Iterator[Batch]:
    """The lists as they were shown, with live signals, and `histories` under that protocol."""
    for rows, requests in requests_of(model, data, split, split.by_time, "live"):
        clicks = split.take(rows).histories(histories, model.settings.history)
        yield Batch(rows, replace(requests, histories=clicks), split.clicked.take(rows), None)


def collect_lists(scorer: Scorer, split: Impressions, batches: Iterable[Batch]) -> Lists | None:
    """The inputs of all `batches`, which come from `split`; None if they hold no candidate."""
    model = scorer.model
    assert isinstance(model, Live)
    is_late = last_share(split, HELD_OUT_SHARE)
    reserved_rows = min(model.settings.max_candidates, MAX_RESERVED_ROWS)
    table = np.empty((reserved_rows, len(INPUT_COLUMNS)), np.float32)  # untouched pages are free
    filled = 0
    labels = []
    held_out = []
    regimes = []
    with progress("Replaying", len(split), "lists") as advance, torch.inference_mode():
        for impressions, requests, clicked, kept in batches:
            encoded, located = scorer.on_device(scorer.located(requests))
            inputs = model.inputs(encoded, located)
            if kept is not None:  # only now, as some inputs compare with the whole list
                inputs = inputs[kept]
                clicked = clicked.where(kept)
            table = grown(table, filled + len(inputs))
            table[filled : filled + len(inputs)] = inputs
            filled += len(inputs)
            labels.append(clicked)
            held_out.append(is_late[impressions])
            regimes.append(possible_regimes(requests))
            advance(len(impressions))
    if not filled:
        return None
    return Lists(
        table=table[:filled],
        labels=Ragged.concat(labels),
        held_out=np.concatenate(held_out),
        regimes=np.concatenate(regimes),
    )
