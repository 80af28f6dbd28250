"""Fits `live`'s rankers: for shown lists and for shortlists from the pool, in each regime."""

import time
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass

import numpy as np
import torch

from newsrank.core.progress import log
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions
from newsrank.models.live.inputs import GROUPS, Group, Input, columns_of
from newsrank.models.live.model import Live
from newsrank.models.live.ranker import ListKind, Ranker
from newsrank.models.live.regimes import Regime, trusted_groups
from newsrank.models.live.settings import LiveSettings
from newsrank.models.prepared import articles_in, last_share
from newsrank.models.report import TrainerReport
from newsrank.models.scorer import Scorer
from newsrank.training.live.appeal import fit_appeal
from newsrank.training.live.boosting import FittedRanker, RankerReport, RankerTask, fit_ranker
from newsrank.training.live.lists import collect_lists, sample_shown, shown_batches
from newsrank.training.live.popularity import popularity_misleads, with_popularity
from newsrank.training.live.shortlists import Batch, shortlists
from newsrank.training.samples import HELD_OUT_SHARE

MAX_SIDE_BY_SIDE = 3  # rankers fitted at once; each holds a copy of its inputs
FRESHNESS = 0.5  # with no events to go by, the weight of the age in a choice from the whole pool


class LiveReport(TrainerReport, total=False):
    rankers: dict[str, RankerReport]
    content: TrainerReport  # unless the content model is frozen


@dataclass(frozen=True)
class _Source:
    """Lists of one kind, and the rankers that learn from them."""

    kind: ListKind
    regimes: tuple[Regime, ...]
    split: Impressions
    batches: Iterator[Batch]  # made only as they are asked for
    groups: tuple[Group, ...] = GROUPS  # the inputs whose effect these lists can show


def fit_rankers(model: Live, data: Dataset, split: Impressions) -> LiveReport:
    """Gives the model its `appeal` and its `rankers`. The content model has not seen `split`."""
    start = time.perf_counter()
    settings = model.settings
    scorer = Scorer(model, data.articles)
    shown = sample_shown(data, split, settings.max_candidates, settings.seed)
    scorer.require(articles_in(data, shown, settings.history, live=True))

    early = shown.take(np.flatnonzero(~last_share(shown, HELD_OUT_SHARE)))
    model.appeal = fit_appeal(scorer, early)

    sources = _shown_sources(model, data, shown, clicks_only=split.sampled)
    pool_regimes = (Regime.ALL, Regime.READS)
    sources.append(_Source("pool", pool_regimes, split, shortlists(scorer, data, split)))
    fitted = _fit_side_by_side(scorer, sources, settings)
    model.rankers = _rankers_to_keep(fitted, settings, clicks_only=split.sampled)
    if split.sampled:
        _check_given_lists(model, scorer, data, split)

    clicks = int(shown.clicked.values.sum())
    return LiveReport(
        epochs=1,
        samples=clicks,
        samples_per_second=clicks / (time.perf_counter() - start),
        rankers={name: fit.report for name, fit in fitted.items()},
    )


def _check_given_lists(model: Live, scorer: Scorer, data: Dataset, split: Impressions) -> None:
    """After a clicks-only log, so that `rank` doesn't turn `recommend`'s order round."""
    rankers = model.rankers
    has_both = "pool-reads" in rankers and "shown-reads" in rankers
    if has_both and popularity_misleads(rankers["shown-reads"], scorer, data, split):
        rankers["shown-reads"] = rankers["pool-reads"]


def _shown_sources(
    model: Live, data: Dataset, shown: Impressions, clicks_only: bool
) -> list[_Source]:
    with_clicks = shown_batches(model, data, shown, histories="live")
    if clicks_only:
        # The negatives were drawn by their reads, so only the reader's taste tells the click.
        return [_Source("shown", (Regime.NONE,), shown, with_clicks, groups=("history",))]
    # While no clicks arrive, no history grows.
    without_clicks = shown_batches(model, data, shown, histories="static")
    return [
        _Source("shown", (Regime.ALL, Regime.READS), shown, with_clicks),
        _Source("shown", (Regime.EXPOSURES, Regime.NONE), shown, without_clicks),
    ]


def _tasks(scorer: Scorer, source: _Source, settings: LiveSettings) -> Iterator[RankerTask]:
    """One for each of the source's regimes that occurs in the log."""
    lists = collect_lists(scorer, source.split, source.batches)
    if lists is None:
        return
    for regime in source.regimes:
        groups = trusted_groups(regime).intersection(source.groups, settings.signals)
        task = RankerTask(source.kind, regime, lists, columns_of(groups))
        if task.usable.any():
            yield task


def _fit_side_by_side(
    scorer: Scorer, sources: list[_Source], settings: LiveSettings
) -> dict[str, FittedRanker]:
    threads = min(torch.get_num_threads(), MAX_SIDE_BY_SIDE)
    fits: dict[str, Future[FittedRanker]] = {}
    with ThreadPoolExecutor(threads) as executor:
        for source in sources:
            for task in _tasks(scorer, source, settings):
                log.info("Fitting the ranker %s on %s lists", task.name, f"{task.usable.sum():,}")
                fits[task.name] = executor.submit(fit_ranker, task, settings)
                del task  # or its table would stay while the next one is filled
                running = [fit for fit in fits.values() if not fit.done()]
                if len(running) >= threads:
                    wait(running, return_when=FIRST_COMPLETED)
    return {name: fit.result() for name, fit in fits.items()}


def _rankers_to_keep(
    fitted: dict[str, FittedRanker], settings: LiveSettings, clicks_only: bool
) -> dict[str, Ranker]:
    """Those with trees, the last resort, and those that add one set weight to the last resort."""
    rankers = {name: fit.ranker for name, fit in fitted.items() if len(fit.ranker.trees)}
    last_resort = fitted["shown-none"].ranker
    rankers["shown-none"] = last_resort
    if "age" in settings.signals:
        rankers["pool-none"] = last_resort.with_weight(Input.AGE, FRESHNESS)
    if clicks_only and "reads" in settings.signals:
        rankers["shown-reads"] = with_popularity(last_resort, uses_age="age" in settings.signals)
    return rankers
