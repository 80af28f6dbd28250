"""Why a model gave an article its score."""

from dataclasses import asdict, astuple, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from newsrank.core.output import StrPath, atomic_write, check_output
from newsrank.core.pages import render
from newsrank.core.ragged import Array, Ragged
from newsrank.data.requests import Requests
from newsrank.models.explanation import HeatMap
from newsrank.models.scorer import Scorer


@dataclass(frozen=True)
class Explanation:
    model: str
    protocol: str
    id: str
    title: str
    score: float
    clicks: (
        pl.DataFrame
    )  # id, title, and effect: how much lower the score is without the click. Largest first.
    signals: (
        pl.DataFrame
    )  # signal, group, contribution; they add up to the score. Only `live` has them.
    words: list[tuple[str, float]]  # the attention on each token
    heat_maps: list[HeatMap]  # FIM's, for the click that mattered most

    def as_dict(self) -> dict[str, Any]:
        return asdict(replace(self, clicks=self.clicks.to_dicts(), signals=self.signals.to_dicts()))  # type: ignore[arg-type]

    def html(self) -> str:
        return render("explanation.html", **self.as_dict())

    def save(self, path: StrPath, force: bool = False) -> None:
        with atomic_write(check_output(path, force)) as scratch:
            scratch.write_text(self.html(), "utf-8")


def effects(scorer: Scorer, request: Requests, clicks: int) -> tuple[Array, Array]:
    """The scores of one request, and [clicks, candidates]: how far each falls without one of the newest clicks."""
    history = request.histories.values
    places = range(max(len(history) - clicks, 0), len(history))
    variants = request.take(np.zeros(len(places) + 1, np.int64))
    scores = scorer(
        replace(
            variants, histories=Ragged.of([history, *(np.delete(history, at) for at in places)])
        )
    )
    scores = scores.reshape(len(variants), -1)
    return scores[0], scores[0] - scores[1:]


def contributions(scorer: Scorer, request: Requests, at: int) -> pl.DataFrame:
    """One candidate's score, shared out among the model's inputs. The largest part comes first."""
    with torch.inference_mode():
        encoded, located = scorer.on_device(scorer.located(request))
        parts = scorer.model.contributions(encoded, located, at)
    schema = {"signal": pl.String, "group": pl.String, "contribution": pl.Float64}
    table = pl.DataFrame([astuple(part) for part in parts], schema, orient="row")
    summed = table.group_by("signal", "group", maintain_order=True).sum()
    size = pl.col("contribution").abs()
    return summed.filter(size > 0).sort(size, descending=True)


def explain(name: str, scorer: Scorer, request: Requests, at: int) -> Explanation:
    """For the candidate at place `at` of one request."""
    model, history, row = scorer.model, request.histories.values, int(request.candidates.values[at])
    scores, falls = effects(scorer, request, len(history))
    clicks = scorer.articles.select("id", "title")[history].with_columns(
        effect=falls[:, at].astype(np.float64)
    )
    with torch.no_grad():
        words, maps = model.word_weights(scorer.articles[row], request.users[0]), []
        if len(history):
            click = int(history[falls[:, at].argmax()])
            maps = model.heat_maps(scorer.articles[click], scorer.articles[row])
    id, title = scorer.articles.select("id", "title").row(row)
    clicks = clicks.sort("effect", descending=True, maintain_order=True)
    return Explanation(
        name,
        model.protocol,
        id,
        title,
        float(scores[at]),
        clicks,
        contributions(scorer, request, at),
        words,
        maps,
    )
