"""A trained model."""

from dataclasses import replace
from datetime import datetime
from typing import Any, get_args

import numpy as np
import polars as pl

from newsrank.core.errors import UserError, unknown
from newsrank.core.output import StrPath, check_output
from newsrank.data.dataset import Dataset
from newsrank.data.impressions import Protocol
from newsrank.data.load import as_dataset
from newsrank.data.markets import only_market
from newsrank.evaluation.results import Evaluation, Submission
from newsrank.evaluation.submission import rank_split, write_submission
from newsrank.models.scorer import Scorer
from newsrank.models.storage import Trained, load_model_folder, save_model
from newsrank.ops import distributed
from newsrank.ranking.builders import Result
from newsrank.ranking.eligibility import MAX_AGE
from newsrank.ranking.pipeline import make_list
from newsrank.ranking.query import USUAL_SIZE
from newsrank.recommender.evaluate import evaluate
from newsrank.recommender.explain import Explanation, explain, request_among_rivals
from newsrank.recommender.offline_site import Articles, Id, Ids, OfflineSite, Rules


class Recommender:
    """A trained model, from `newsrank.train` or `newsrank.load_model`.

    Attributes:
        name: The model's name, such as "fim".
        report: How its training went, as `newsrank train --json` prints it.
        model: The PyTorch module.

    Example:
        >>> data = newsrank.load("mind")
        >>> model = newsrank.train(data, "nrms")
        >>> model.evaluate(data)["auc"]
        >>> model.recommend(data, user="U13740")
    """

    def __init__(self, trained: Trained) -> None:
        self.trained = trained
        self.name = trained.name
        self.model = trained.model
        self.report = trained.report
        self._site: OfflineSite | None = None

    def __repr__(self) -> str:
        return f"<Recommender {self.name}>"

    @property
    def settings(self) -> dict[str, Any]:
        """Every setting's value, defaults included. `newsrank models NAME` describes them."""
        return self.model.settings.model_dump(mode="json")

    @staticmethod
    def load(path: StrPath, device: str = "auto") -> "Recommender":
        """Opens a model's folder. It needs no dataset and no network.

        Args:
            path: A folder that `save` or `newsrank train` wrote. For a model of your own, import
                its plug-in first.
            device: "auto", "cpu", "cuda" or "cuda:N".

        Returns:
            The model, ready to score.

        Raises:
            UserError: The folder holds no model, is damaged, or is from a newer release.

        Example:
            >>> model = newsrank.load_model("models/live")
        """
        return Recommender(load_model_folder(path, device))

    def save(self, path: StrPath, force: bool = False) -> None:
        """Writes a folder that `load_model` and the commands open. It appears whole or not at all.

        Args:
            path: The folder to make.
            force: Replace the folder, if newsrank wrote it.

        Raises:
            UserError: The path is taken.

        Example:
            >>> model.save("models/live")
        """
        save_model(self.trained, path, force)

    def evaluate(
        self,
        data: Dataset | StrPath,
        split: str | None = None,
        *,
        protocol: Protocol | None = None,
        market: str | None = None,
        pool: bool | None = None,
        k: int = USUAL_SIZE,
        max_age: float = MAX_AGE,
    ) -> Evaluation:
        """Measures the model on a labelled split.

        Args:
            data: A dataset, or its path.
            split: "train", "dev" or "test". The default is the last with labels.
            protocol: "static" uses nothing from the split's period; "live" uses what had happened
                by each impression. The default is the model's own.
            market: Measure only this market.
            pool: Also measure hit@k and nDCG@k against all that was eligible. It is the default
                where a log has clicks only.
            k: The length of those lists.
            max_age: Hours after which an article leaves that pool.

        Returns:
            A dict with `auc`, `mrr`, `ndcg@5` and `ndcg@10`, the same by slice and by market, and
            the lists' variety; as `newsrank evaluate --json` prints it.

        Raises:
            UserError: There is no such split or market, or the split has no clicks to measure.

        Example:
            >>> model.evaluate(data, "dev", pool=True)["pool"]["hit@10"]
        """
        data = as_dataset(data)
        split = data.split_name(split, labelled=True)
        if market:
            data = only_market(data, market)
            split = data.split_name(split)  # the market may lack it
        if pool is None:
            pool = data.splits[split].sampled
        _check_size(k)
        protocol = self._protocol(protocol)
        return evaluate(self.trained, data, split, protocol, pool=pool, k=k, max_age=max_age)

    def predict(
        self, data: Dataset | StrPath, split: str | None = None, *, protocol: Protocol | None = None
    ) -> pl.DataFrame:
        """Scores every candidate of a split, which needs no labels.

        Args:
            data: A dataset, or its path.
            split: "train", "dev" or "test". The default is the last.
            protocol: As for `evaluate`.

        Returns:
            A row per candidate, in the split's order: the `row` and the id of its `impression`,
            the `article`, its `score`, its `rank` from 1, and the `protocol`.

        Raises:
            UserError: There is no such split.

        Example:
            >>> model.predict(data, "dev").filter(rank=1)
        """
        data = as_dataset(data)
        protocol = self._protocol(protocol)
        impressions = data.splits[data.split_name(split)]
        ranked = rank_split(Scorer(self.model, data.articles), data, impressions, protocol)
        rows = impressions.candidates.rows
        columns = {
            "row": rows,
            "impression": impressions.id[rows],
            "article": data.articles["id"].gather(impressions.candidates.values),
            "score": ranked.scores,
            "rank": ranked.ranks,
        }
        return pl.DataFrame(columns).with_columns(protocol=pl.lit(protocol))

    def submit(
        self,
        data: Dataset | StrPath,
        path: StrPath,
        split: str | None = None,
        *,
        protocol: Protocol | None = None,
        force: bool = False,
    ) -> Submission:
        """Writes the zip that MIND's or EB-NeRD's leaderboard takes.

        Args:
            data: A dataset, or its path.
            path: The zip to write.
            split: "train", "dev" or "test". The default is the last.
            protocol: As for `evaluate`.
            force: Replace the zip, if newsrank wrote it.

        Returns:
            A dict of what was written: `path`, `model`, `split`, `protocol` and `impressions`.

        Raises:
            UserError: The path is taken, there is no such split, or the log has clicks only.

        Example:
            >>> model.submit(data, "prediction.zip", "test")
        """
        path = check_output(path, force)
        data = as_dataset(data)
        protocol = self._protocol(protocol)
        split = data.split_name(split)
        impressions = data.splits[split]
        if impressions.sampled:
            raise UserError(
                "This log has clicks only, so there are no lists to rank. "
                "Use `recommend` or `evaluate`."
            )
        ranked = rank_split(Scorer(self.model, data.articles), data, impressions, protocol)
        if distributed.rank() == 0:
            write_submission(path, data, impressions, ranked.ranks)
        return Submission(
            path=str(path),
            model=self.name,
            split=split,
            protocol=protocol,
            impressions=len(impressions),
        )

    def recommend(
        self,
        articles: Articles,
        *,
        history: Ids | None = None,
        user: Id | None = None,
        k: int = USUAL_SIZE,
        time: datetime | None = None,
        market: str | None = None,
        max_age: float = MAX_AGE,
        rules: Rules | None = None,
    ) -> pl.DataFrame:
        """Chooses the best unread articles, as the server's `/v1/recommend` does.

        Articles of unknown age fill the list up if too few are known to be young enough.

        Args:
            articles: A frame with `id` and `title`, or with any names that `load_tables` knows; or
                a dataset, whose events the model then knows too.
                Encodings are kept from call to call while it stays the same.
            history: The ids of the articles read, oldest first.
            user: A reader of the dataset, whose own history is the default.
            k: The length of the list.
            time: When the list is made. The default is the end of the data.
            market: Whose articles to choose from. The default is that of the last read.
            max_age: Hours after which an article is too old.
            rules: Editors' rules, oldest first, as `POST /v1/rules` takes them but with no author.
                The default is the dataset's: a store's export has those that were in force.

        Returns:
            A row per article, best first: `id`, `title`, `score` and `protocol`.

        Raises:
            UserError: An article, the reader or the market is unknown, or a rule is not valid.

        Example:
            >>> model.recommend(data.articles, history=["N55189", "N42782"], k=5)
            >>> model.recommend(data, user="U13740", rules=[{"kind": "cap", "limit": 2}])
        """
        _check_size(k)
        site = self._site_of(articles)
        query = replace(site.query(user, history, time), size=k)
        if market is not None:
            query = site.in_market(query, market)
        result = make_list(site.scorer, query, site.eligible(query, rules, max_age))
        return self._frame(site, result)

    def rank(
        self,
        articles: Articles,
        candidates: Ids,
        *,
        history: Ids | None = None,
        user: Id | None = None,
        time: datetime | None = None,
        rules: Rules | None = None,
    ) -> pl.DataFrame:
        """Puts given articles in order. Only a rule, a takedown or an expiry leaves one out.

        Args:
            articles: As for `recommend`, and so are `history`, `user`, `time` and `rules`.
            candidates: The ids to put in order. They may be read, old or not yet published.

        Returns:
            A row per candidate, best first: `id`, `title`, `score` and `protocol`.

        Raises:
            UserError: An article or the reader is unknown, or a rule is not valid.

        Example:
            >>> model.rank(data.articles, ["N55689", "N35729"], history=["N55189"])
        """
        site = self._site_of(articles)
        rows = site.find(candidates)
        query = site.query(user, history, time)
        query = replace(query, candidates=rows, market=site.market_of(rows))
        result = make_list(site.scorer, query, site.eligible(query, rules))
        return self._frame(site, result)

    def explain(
        self,
        articles: Articles,
        article: Id,
        *,
        history: Ids | None = None,
        user: Id | None = None,
        time: datetime | None = None,
    ) -> Explanation:
        """Shows why an article gets its score.

        A live model scores it among the others that `recommend` would choose from.

        Args:
            articles: As for `recommend`, and so are `history`, `user` and `time`.
            article: The id of the article.

        Returns:
            The effect of each past click, and whatever else the model can say.

        Raises:
            UserError: An article or the reader is unknown.

        Example:
            >>> model.explain(data, "N55689", user="U13740").save("why.html")
        """
        site = self._site_of(articles)
        query = site.query(user, history, time)
        rows = site.find([article])
        if self.model.protocol == "static":  # its scores need no rivals, and so no replay
            request = query.request(self.model, self.model.new_signals(), rows)
            return explain(self.name, site.scorer, request, candidate=0)
        request, candidate = request_among_rivals(site.scorer, query, site.eligible(query), rows[0])
        return explain(self.name, site.scorer, request, candidate)

    def _site_of(self, articles: Articles) -> OfflineSite:
        if self._site is None or not self._site.holds(articles):
            self._site = OfflineSite(self.model, articles)
        return self._site

    def _protocol(self, protocol: Protocol | None) -> Protocol:
        if protocol is None:
            return self.model.protocol
        if protocol not in get_args(Protocol):
            raise unknown("protocol", str(protocol), get_args(Protocol))
        return protocol

    def _frame(self, site: OfflineSite, result: Result) -> pl.DataFrame:
        rows = np.array([entry.article for entry in result.entries], np.int64)
        scores = np.array([entry.score for entry in result.entries], np.float64)
        listed = site.data.articles.select("id", "title")[rows]
        return listed.with_columns(score=scores, protocol=pl.lit(self.model.protocol))


load_model = Recommender.load


def _check_size(k: int) -> None:
    if k < 1:
        raise UserError(f"k is {k}. It must be at least 1.")
