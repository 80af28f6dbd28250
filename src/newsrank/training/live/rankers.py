"""Fits `live`'s rankers: on the lists that were shown and on shortlists from the pool, for each regime of events."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from newsrank.core.errors import UserError
from newsrank.core.progress import log, progress
from newsrank.core.ragged import Array, Ragged, grown
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.evaluation.scoring import requests_of
from newsrank.models.live import regimes
from newsrank.models.live.features import INPUTS, columns
from newsrank.models.live.model import Live, Ranker
from newsrank.models.prepared import Prepared, articles_in, last_share
from newsrank.models.scorer import Scorer
from newsrank.ranking.negatives import with_negatives
from newsrank.training.live.boosting import Lists, fit_ranker
from newsrank.training.live.shortlists import Batch, shortlists
from newsrank.training.samples import HELD_OUT_SHARE

APPEAL_FOLDS, APPEAL_RIDGE = 5, 30.0
MAX_SIDE_BY_SIDE = 3  # rankers fitted at once; each holds a copy of its inputs
_POPULARITY, POPULARITY_WEIGHT = INPUTS.index(("share of reads (6 h)", "reads")), 0.75
MARGINS = {
    "all": 0,
    "reads": 0,
    "exposures": 1,
    "none": 2,
}  # the fewer signals, the surer a gain has to be


def _appeal(scorer: Scorer, split: Impressions) -> Array:
    """Ridge regressions from an article's vector to its click rate. An article's own fold never saw its clicks."""
    shown, clicked = split.candidates, split.clicked
    expected = np.repeat(clicked.sums() / shown.lengths, shown.lengths)
    clicks, chances = (np.bincount(shown.values, weights) for weights in (clicked.values, expected))
    rows = np.flatnonzero(chances)
    vectors, weights = (
        scorer.vectors(rows)[rows].astype(np.float64),  # type: ignore[index]
        chances[rows] / (chances[rows] + 1),
    )
    lift, folds = (
        np.log((clicks[rows] + 0.5) / (chances[rows] + 0.5)),
        scorer.hashes[rows] % APPEAL_FOLDS,
    )
    lift -= np.average(lift, weights=weights)
    fitted = []
    for fold in range(APPEAL_FOLDS):
        weighted = vectors.T * (weights * (folds != fold))
        fitted.append(
            np.linalg.solve(
                weighted @ vectors + APPEAL_RIDGE * np.eye(vectors.shape[1]), weighted @ lift
            )
        )
    return np.array(fitted, np.float32)


def _shown(model: Live, data: Dataset, split: Impressions, protocol: Protocol) -> Iterator[Batch]:
    for rows, requests in requests_of(model, data, split, split.by_time, "live"):
        histories = split.take(rows).histories(protocol, model.settings.history)
        yield rows, replace(requests, histories=histories), split.clicked.take(rows), None


def _lists(scorer: Scorer, batches: Iterator[Batch], late: Array) -> tuple[Lists, Array] | None:
    """The rankers' inputs, and the regimes that each list allows."""
    model, size, labels, held_out, possible = scorer.model, 0, [], [], []
    assert isinstance(model, Live)
    table = np.empty(
        (min(model.settings.max_candidates, 10**6), len(INPUTS)), np.float32
    )  # untouched pages cost nothing
    with progress("Replaying", len(late), "lists") as advance, torch.inference_mode():
        for rows, requests, clicked, keep in batches:
            inputs = model.inputs(*scorer.on_device(scorer.located(requests)))[
                slice(None) if keep is None else keep
            ]
            table, size = grown(table, size + len(inputs)), size + len(inputs)
            table[size - len(inputs) : size] = inputs
            labels.append(clicked if keep is None else clicked.where(keep))
            held_out.append(late[rows])
            possible.append(regimes.possible(requests))
            advance(len(rows))
    if not size:
        return None
    return Lists(table[:size], Ragged.concat(labels), np.concatenate(held_out)), np.concatenate(
        possible
    )


def _sample(data: Dataset, split: Impressions, limit: int, seed: int) -> Impressions:
    """Impressions with a click and an unclicked article, and with about `limit` candidates at most."""
    rng = np.random.default_rng(seed)
    if split.sampled:
        split = with_negatives(
            data,
            split.take(np.sort(rng.permutation(len(split))[: limit // 20])),
            seed,
            as_shown=True,
        )
    clicks = split.clicked.sums()
    rows = rng.permutation(np.flatnonzero((clicks > 0) & (clicks < split.candidates.lengths)))
    if not len(rows):
        raise UserError(
            "No training impression has both a click and an unclicked article. Give a longer log."
        )
    return split.take(
        np.sort(rows[: max(np.searchsorted(np.cumsum(split.candidates.lengths[rows]), limit), 1)])
    )


def _jobs(
    scorer: Scorer, data: Dataset, split: Impressions, shown: Impressions
) -> Iterator[tuple[str, Lists, Array, Array]]:
    """Each ranker's name, its lists, which of them it can use, and its columns."""
    model, late = scorer.model, last_share(shown, HELD_OUT_SHARE)
    assert isinstance(model, Live)
    sources: list[tuple[str, tuple[str, ...], Iterator[Batch], Array]] = [
        ("shown", ("all", "reads"), _shown(model, data, shown, "live"), late),
        (
            "shown",
            ("exposures", "none"),
            _shown(model, data, shown, "static"),
            late,
        ),  # with no clicks, no history grows
        (
            "pool",
            ("all", "reads"),
            shortlists(scorer, data, split),
            last_share(split, HELD_OUT_SHARE),
        ),
    ]
    if split.sampled:  # the negatives were drawn by their reads, so only the reader's taste can be learnt from them
        sources[:2] = [("shown", ("none",), _shown(model, data, shown, "live"), late)]
    for kind, names, batches, held_out in sources:
        made = _lists(scorer, batches, held_out)
        for at, (regime, groups) in enumerate(regimes.REGIMES.items()):
            if made is not None and regime in names and made[1][:, at].any():
                groups = {"history"} if split.sampled and kind == "shown" else groups
                yield (
                    f"{kind}-{regime}",
                    made[0],
                    made[1][:, at],
                    columns(groups & set(model.settings.signals)),
                )
        del made  # before the next table is filled


def fit_rankers(
    model: Live, prepared: Prepared, data: Dataset, split: Impressions
) -> dict[str, Any]:
    """`split` holds nothing that the content model has learnt from."""
    start, settings, scorer = time.perf_counter(), model.settings, Scorer(model, data.articles)
    shown = _sample(data, split, settings.max_candidates, settings.seed)
    scorer.require(articles_in(data, shown, settings.history, live=True))
    model.appeal = _appeal(scorer, shown.take(np.flatnonzero(~last_share(shown, HELD_OUT_SHARE))))
    fits: dict[str, Future[tuple[Ranker, dict[str, Any]]]] = {}
    with ThreadPoolExecutor(
        side_by_side := min(torch.get_num_threads(), MAX_SIDE_BY_SIDE)
    ) as threads:
        for name, lists, usable, chosen in _jobs(scorer, data, split, shown):
            log.info("Fitting the ranker %s on %s lists", name, f"{usable.sum():,}")
            fits[name] = threads.submit(
                fit_ranker, lists, usable, chosen, settings, MARGINS[name.partition("-")[2]]
            )
            del lists
            if len(running := [fit for fit in fits.values() if not fit.done()]) >= side_by_side:
                wait(running, return_when=FIRST_COMPLETED)
    rankers = {name: fit.result()[0] for name, fit in fits.items()}
    model.rankers = {
        name: ranker
        for name, ranker in rankers.items()
        if len(ranker.trees) or name == "shown-none"
    }
    if split.sampled and "reads" in settings.signals:
        taste = rankers["shown-none"]
        model.rankers["shown-reads"] = replace(
            taste, linear=taste.linear | {_POPULARITY: POPULARITY_WEIGHT}
        )
    model.store(prepared)
    clicks, reports = (
        int(shown.clicked.values.sum()),
        {name: fit.result()[1] for name, fit in fits.items()},
    )
    return {
        "epochs": 1,
        "samples": clicks,
        "samples_per_second": clicks / (time.perf_counter() - start),
        "rankers": reports,
    }
