"""A pretrained language model as a part of a model."""

import numpy as np
import polars as pl

from newsrank.models.prepared import Prepared, TrainingData
from newsrank.models.settings import EncoderChoice
from newsrank.text.hub import default_language_model
from newsrank.text.language_model import LanguageModel, Shortcuts
from newsrank.text.prefixes import expected_prefix
from newsrank.text.shortcuts import safe_shortcuts, shortcuts_of_first_release
from newsrank.text.tokens import TextTokenizer

ARTICLES_FOR_CENTRE = 1024
_MOST_SPECIAL_TOKENS = 2  # around one text


def language_model(
    settings: EncoderChoice,
    prepared: Prepared,
    token_limit: int,
    tune_layers: int,
    dropout: float = 0,
) -> LanguageModel:
    """With pretrained weights or, for a saved model, ready for the saved ones."""
    # Imported here, because transformers takes seconds to import.
    from newsrank.text.checkpoints import Checkpoint, load_checkpoint

    name = prepared.value("plm", lambda train: _model_id(settings, train))
    if prepared.train is None:
        checkpoint = Checkpoint.empty(prepared.values["config"])
    else:
        prefix = prepared.value("plm_prefix", lambda _: _prefix(settings, name))
        # The tokenizer is not loaded yet, but none makes more tokens than the prefix has bytes.
        longest_text = token_limit + len(prefix.encode()) + _MOST_SPECIAL_TOKENS
        checkpoint, tokenizer = load_checkpoint(name, settings.layers, longest_text)
        prepared.values["config"] = checkpoint.config
        prepared.values["tokenizer"] = tokenizer
    prefix = prepared.values.get("plm_prefix", "")  # the first release had none
    tokens = TextTokenizer(prepared.values["tokenizer"], prefix)
    model = LanguageModel(checkpoint, tokens, tune_layers, dropout).eval()

    if prepared.train is not None:
        prepared.values["plm_shortcuts"] = safe_shortcuts(model, name, token_limit)._asdict()
    if "plm_shortcuts" in prepared.values:
        model.shortcuts = Shortcuts(**prepared.values["plm_shortcuts"])
    else:
        model.shortcuts = shortcuts_of_first_release(model)
    return model


def _model_id(settings: EncoderChoice, train: TrainingData) -> str:
    if settings.plm is None or settings.plm == "auto":
        return default_language_model(train.markets.values())
    return settings.plm


def _prefix(settings: EncoderChoice, name: str) -> str:
    if settings.plm_prefix == "auto":
        return expected_prefix(name)
    return settings.plm_prefix or ""


def sample_for_centre(train: TrainingData) -> pl.DataFrame:
    """A fixed sample of the training articles, for estimating the mean of their states."""
    articles = train.articles
    if not articles["missing"].all():
        articles = articles.filter(~pl.col("missing"))
    shuffled_rows = np.random.default_rng(0).permutation(len(articles))
    return articles[shuffled_rows[:ARTICLES_FOR_CENTRE]]
