"""A third party's plug-in: a model that learns by counting, and explains its scores by word."""

import torch

from newsrank.models.base import Model
from newsrank.models.explanation import Contribution, HeatMap
from newsrank.models.registry import Cost, register
from newsrank.models.settings import TextSettings
from newsrank.ops.packed import Packed, gather_sum
from newsrank.training.job import TrainerReport, TrainingJob


class OverlapSettings(TextSettings):
    smoothing: float = 1
    """What is added to each word's counts."""


def title_words(train):
    return sorted({word for title in train.articles["title"] for word in title.split()})


class WordOverlap(Model):
    """The sum of the weights of the words that a title shares with the history."""

    def __init__(self, settings, prepared):
        super().__init__(settings)
        self.words = prepared.value("words", title_words)
        self.number_of = {word: number for number, word in enumerate(self.words)}
        self.register_buffer("weights", torch.zeros(len(self.words)))

    def features(self, articles):
        has_word = torch.zeros(len(articles), len(self.words))
        for row, title in enumerate(articles["title"]):
            known = [self.number_of[word] for word in title.split() if word in self.number_of]
            has_word[row, known] = 1
        return {"has word": has_word}

    def shared_words(self, encoded, requests):
        """[candidates, words]"""
        in_history = gather_sum(encoded["has word"], requests.histories, mode="max")
        candidates = Packed.gathered(encoded["has word"], requests.candidates)
        return candidates.values * candidates.spread(in_history)

    def score(self, encoded, requests):
        return self.shared_words(encoded, requests) @ self.weights

    def contributions(self, encoded, request, candidate):
        parts = self.shared_words(encoded, request)[candidate] * self.weights
        return [
            Contribution(word, "shared words", part)
            for word, part in zip(self.words, parts.tolist(), strict=True)
        ]

    def word_weights(self, article, user):
        weight_of = dict(zip(self.words, self.weights.tolist(), strict=True))
        return [(word, weight_of.get(word, 0.0)) for word in article["title"][0].split()]

    def heat_maps(self, click, article):
        read = click["title"][0].split()
        shown = article["title"][0].split()
        rows = []
        for read_word in read:
            rows.append([float(read_word == word) for word in shown])
        return [HeatMap("Same word", read, shown, rows)]


def count_shared_words(job: TrainingJob[WordOverlap]) -> TrainerReport:
    """A word's weight is the log odds of a click on a title that shares it with the history."""
    model = job.model
    requests = job.data.requests(job.impressions, "static", model.settings.history)
    encoded = model.features(job.data.articles)
    shared = model.shared_words(encoded, requests)
    is_clicked = torch.tensor(job.impressions.clicked.values == 1)
    clicked = shared[is_clicked].sum(0) + model.settings.smoothing
    skipped = shared[~is_clicked].sum(0) + model.settings.smoothing
    model.weights.copy_((clicked / skipped).log())
    return {"samples": int(is_clicked.sum())}


register(
    "word-overlap",
    "The words that a title shares with the history",
    WordOverlap,
    OverlapSettings,
    trainer=count_shared_words,
    cost=Cost(seconds_per_click=2),
)
