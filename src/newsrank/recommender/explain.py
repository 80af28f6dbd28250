"""Why a model gave an article its score."""

from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import torch

from newsrank.core.output import StrPath, atomic_write, check_output
from newsrank.core.pages import render
from newsrank.core.ragged import Array, Ragged
from newsrank.data.requests import Requests
from newsrank.models.base import Model
from newsrank.models.live.features import INPUTS
from newsrank.models.live.model import Live
from newsrank.models.neural.fim.model import Fim
from newsrank.models.neural.npa import Npa
from newsrank.models.scorer import Scorer
from newsrank.models.two_tower import TwoTower
from newsrank.ops.packed import to_device


@dataclass(frozen=True)
class HeatMap:
    level: str
    read: list[str]  # the tokens of the past click, one per row
    candidate: list[str]
    values: list[list[float]]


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
    """`live`'s score for one candidate, shared out among its inputs by their SHAP values."""
    model, schema = (
        scorer.model,
        {"signal": pl.String, "group": pl.String, "contribution": pl.Float64},
    )
    if not isinstance(model, Live):
        return pl.DataFrame(schema=schema)
    with torch.inference_mode():
        table = model.inputs(*scorer.on_device(scorer.located(request)))[at : at + 1]
    ((name, _),) = model.choose(request)
    ranker = model.rankers[name]
    rows: list[tuple[str, str, Any]] = [
        (*INPUTS[x], weight * table[0, x]) for x, weight in ranker.linear.items()
    ]
    rows.append(("age", "age", np.sum(model.freshness(name, request, table))))
    if len(ranker.trees):
        import lightgbm

        trees = lightgbm.Booster(model_str=ranker.trees.text)
        *shares, base = np.asarray(
            trees.predict(table[:, ranker.trees.columns], pred_contrib=True, num_threads=1)
        )[0]
        rows += [
            (*INPUTS[column], share)
            for column, share in zip(ranker.trees.columns, shares, strict=True)
        ]
        rows.append(("any article's starting score", "base", base))
    shared = (
        pl.DataFrame([(a, b, float(c)) for a, b, c in rows], schema, orient="row")
        .group_by("signal", "group", maintain_order=True)
        .sum()
    )
    return shared.filter(pl.col("contribution") != 0).sort(
        pl.col("contribution").abs(), descending=True
    )


def _words(model: Model, article: pl.DataFrame, user: str) -> list[tuple[str, float]]:
    if isinstance(model, Npa):
        return model.word_weights(article, user)
    return model.news.word_weights(article) if isinstance(model, TwoTower) else []


def _heat_maps(model: Fim, pair: pl.DataFrame) -> list[HeatMap]:
    levels = model.encode(to_device(model.features(pair), model.device))["levels"]
    read, shown = (model.input.pieces(pair[at], model.text) for at in range(2))
    image = model.head.image(levels, Ragged.of([[0]]), Ragged.of([[1]]))[
        0, :, 0, : len(read), : len(shown)
    ]
    convolutions = enumerate(model.settings.dilations[: len(model.convolutions)], 1)
    names = [
        "Embeddings",
        *(f"Convolution {number}, dilation {dilation}" for number, dilation in convolutions),
    ]
    return (
        [
            HeatMap(name, read, shown, level.tolist())
            for name, level in zip(names[model.kept], image, strict=True)
        ]
        if read and shown
        else []
    )


def explain(name: str, scorer: Scorer, request: Requests, at: int) -> Explanation:
    """For the candidate at place `at` of one request."""
    model, history, row = scorer.model, request.histories.values, int(request.candidates.values[at])
    scores, falls = effects(scorer, request, len(history))
    clicks = scorer.articles.select("id", "title")[history].with_columns(
        effect=falls[:, at].astype(np.float64)
    )
    content = model.content if isinstance(model, Live) else model
    with torch.no_grad():
        words, maps = _words(content, scorer.articles[row], request.users[0]), []
        if isinstance(content, Fim) and len(history):
            maps = _heat_maps(content, scorer.articles[[int(history[falls[:, at].argmax()]), row]])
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
