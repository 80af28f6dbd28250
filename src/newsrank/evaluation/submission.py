"""Leaderboard zips: a line `17 [3,1,2]` per impression, in the order of the source file."""

import zipfile
from pathlib import Path

import numpy as np
import polars as pl

from newsrank.core.output import FILE_MARK, atomic_write
from newsrank.core.ragged import Array, batches
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Impressions, Protocol
from newsrank.evaluation.scoring import scored
from newsrank.models.scorer import Scorer
from newsrank.ops import distributed
from newsrank.ranking.choose import best_first


def rank_split(
    scorer: Scorer, data: Dataset, split: Impressions, protocol: Protocol
) -> tuple[Array, Array]:
    """Each candidate's score, and its rank from 1 with no ties."""
    scores, ranks = (
        np.zeros(len(split.candidates.values), dtype) for dtype in (np.float32, np.int32)
    )
    for rows, requests, batch in scored(scorer, data, split, protocol):
        at = split.candidates.indices(rows)
        scores[at] = batch
        ranks[at[best_first(requests, batch, scorer.hashes)]] = requests.candidates.positions + 1
    return distributed.add_up_array(scores), distributed.add_up_array(ranks)


def write_submission(path: Path, data: Dataset, split: Impressions, ranks: Array) -> None:
    name = "predictions.txt" if data.source == "ebnerd" else "prediction.txt"
    lists = split.candidates.with_values(ranks)
    with (
        atomic_write(path) as scratch,
        zipfile.ZipFile(scratch, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
    ):
        archive.comment = FILE_MARK
        with archive.open(name, "w", force_zip64=len(ranks) > 200_000_000) as file:
            for part in batches(lists.lengths, 1 << 21):
                some = lists.take(part)
                lines = (
                    pl.Series(split.id[part]).cast(pl.String)
                    + " ["
                    + some.join(pl.Series(some.values).cast(pl.String), ",")
                )
                file.write((lines + "]\n").str.join("").item().encode())
