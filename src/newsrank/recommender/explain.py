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
from newsrank.ops.arithmetic import repeatable_fp32
from newsrank.ranking.eligibility import EligibleArticles
from newsrank.ranking.pipeline import make_list
from newsrank.ranking.query import Query


@dataclass(frozen=True)
class Explanation:
    """One article's score for one reader. A part that the model doesn't have is empty.

    Attributes:
        model: The model's name.
        protocol: "static" or "live".
        id: The article's id.
        title: Its title.
        score: Its score.
        clicks: The reader's past clicks, by `id` and `title`. `effect` is how much lower the score
            is without that click. The largest comes first.
        signals: The `contribution` of each `signal`, with its `group`. They add up to the score.
        words: The attention on each of the article's tokens.
        heat_maps: How its tokens match those of the click that mattered most.

    Example:
        >>> why = model.explain(data, "N55689", user="U13740")
        >>> why.clicks.head(3)
        >>> why.save("why.html")
    """

    model: str
    protocol: str
    id: str
    title: str
    score: float
    clicks: pl.DataFrame
    signals: pl.DataFrame
    words: list[tuple[str, float]]
    heat_maps: list[HeatMap]

    def as_dict(self) -> dict[str, Any]:
        """The attributes as JSON values, as `newsrank explain --json` prints them."""
        return asdict(self) | {"clicks": self.clicks.to_dicts(), "signals": self.signals.to_dicts()}

    def html(self) -> str:
        """A page that shows all of it, with no outside assets."""
        return render("explanation.html", **self.as_dict())

    def save(self, path: StrPath, force: bool = False) -> None:
        """Writes the page of `html`.

        Args:
            path: The file to write.
            force: Replace the file, if newsrank wrote it.

        Raises:
            UserError: The path is taken.
        """
        with atomic_write(check_output(path, force)) as scratch:
            scratch.write_text(self.html(), "utf-8")


@dataclass(frozen=True)
class ClickEffects:
    score: float
    clicks: Array  # the newest of the history
    falls: Array  # how far the score falls without each of them


def explain(name: str, scorer: Scorer, request: Requests, candidate: int) -> Explanation:
    """For the candidate at this index of one request."""
    model = scorer.model
    article = scorer.articles[int(request.candidates.values[candidate])]
    effects = click_effects(scorer, request, candidate, limit=len(request.histories.values))
    clicks = scorer.articles.select("id", "title")[effects.clicks]
    clicks = clicks.with_columns(effect=effects.falls.astype(np.float64))

    heat_maps = []
    with torch.no_grad(), repeatable_fp32(model.device):
        words = model.word_weights(article, request.users[0])
        if len(effects.clicks):
            weightiest_click = int(effects.clicks[effects.falls.argmax()])
            heat_maps = model.heat_maps(scorer.articles[weightiest_click], article)

    return Explanation(
        model=name,
        protocol=model.protocol,
        id=article["id"].item(),
        title=article["title"].item(),
        score=effects.score,
        clicks=clicks.sort("effect", descending=True, maintain_order=True),
        signals=contributions(scorer, request, candidate),
        words=words,
        heat_maps=heat_maps,
    )


def request_among_rivals(
    scorer: Scorer, query: Query, eligible: EligibleArticles, article: int
) -> tuple[Requests, int]:
    """The request that scores an article beside the query's shortlist, and its index there."""
    candidates = np.array([article])
    if scorer.model.protocol == "live":  # a static score doesn't depend on the other candidates
        shortlist = make_list(scorer, replace(query, size=0), eligible).shortlist
        candidates = np.union1d(shortlist.candidates.values, candidates)
    request = query.request(scorer.model, eligible.signals, candidates)
    return request, int(np.searchsorted(candidates, article))


def click_effects(scorer: Scorer, request: Requests, candidate: int, limit: int) -> ClickEffects:
    """Scores one request again without each of its `limit` newest clicks in turn."""
    history = request.histories.values
    first = max(len(history) - limit, 0)
    histories = [history, *(np.delete(history, click) for click in range(first, len(history)))]
    copies = request.take(np.zeros(len(histories), np.int64))
    scores = scorer(replace(copies, histories=Ragged.of(histories)))
    own_scores = scores.reshape(len(histories), -1)[:, candidate]
    return ClickEffects(float(own_scores[0]), history[first:], own_scores[0] - own_scores[1:])


def contributions(scorer: Scorer, request: Requests, candidate: int) -> pl.DataFrame:
    """One candidate's score, shared out among the model's inputs. The largest part comes first."""
    with torch.inference_mode(), repeatable_fp32(scorer.model.device):
        encoded, located = scorer.on_device(scorer.located(request))
        parts = scorer.model.contributions(encoded, located, candidate)
    schema = {"signal": pl.String, "group": pl.String, "contribution": pl.Float64}
    table = pl.DataFrame([astuple(part) for part in parts], schema, orient="row")
    summed = table.group_by("signal", "group", maintain_order=True).sum()
    size = pl.col("contribution").abs()
    return summed.filter(size > 0).sort(size, descending=True)
