"""Leaderboard zips: a line `17 [3,1,2]` per impression, in the order of the source file."""

import zipfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from newsrank.core.output import FILE_MARK, atomic_write
from newsrank.core.ragged import Array, Ragged, batches
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.evaluation.scoring import scored_batches
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.ranking.order import best_first

RANKS_PER_WRITE = 1 << 21
ZIP64_FROM = 200_000_000  # ranks; so many could pass the 2 GB of a plain zip's member


class RankedSplit(NamedTuple):
    """A value per candidate, in the split's own order."""

    scores: Array
    ranks: Array  # from 1, with no ties


def rank_split(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol
) -> RankedSplit:
    scores = np.zeros(len(split.candidates.values), np.float32)
    ranks = np.zeros(len(scores), np.int32)
    for batch in scored_batches(scorer, data, split, protocol):
        in_split = split.candidates.indices(batch.impressions)
        order = best_first(batch.requests, batch.scores, scorer.hashes)
        scores[in_split] = batch.scores
        ranks[in_split[order]] = batch.requests.candidates.positions + 1
    return RankedSplit(distributed.add_up_array(scores), distributed.add_up_array(ranks))


def write_submission(path: Path, data: Dataset, split: Impressions, ranks: Array) -> None:
    member = "predictions.txt" if data.source == "ebnerd" else "prediction.txt"
    rank_lists = split.candidates.with_values(ranks)
    with (
        atomic_write(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.comment = FILE_MARK
        with archive.open(member, "w", force_zip64=len(ranks) > ZIP64_FROM) as file:
            for part in batches(rank_lists.lengths, RANKS_PER_WRITE):
                file.write(_lines(split.id[part], rank_lists.take(part)).encode())


def _lines(impression_ids: Array, rank_lists: Ragged) -> str:
    ids = pl.Series(impression_ids).cast(pl.String)
    ranks = rank_lists.join(pl.Series(rank_lists.values).cast(pl.String), ",")
    lines = ids + " [" + ranks + "]\n"
    return lines.str.join("").item()
