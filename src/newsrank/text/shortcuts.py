"""Finds out, by trying them, which shortcuts leave an encoder's states as they are.

Padding changes the states of encoders that mix tokens outside attention, as ConvBERT and FNet do.
Splitting changes those whose forward pass treats a layer by its number, as Gemma 3's does. The
first DeBERTa fails in mixed precision.
"""

from contextlib import suppress

import numpy as np
import torch
from torch import Tensor

from newsrank.core.errors import UserError
from newsrank.core.ragged import Ragged
from newsrank.text.language_model import LanguageModel, Shortcuts

# Shares of a state's length. Batches of other shapes round differently, by up to 1e-5 in BERT;
# equal shapes do not.
_ROUNDING_IN_ONE_SHAPE = 1e-6
_ROUNDING_ACROSS_SHAPES = 1e-4
_MORE_THAN_ROUNDING = 1e-2

_SHORT_TEXT_TOKENS = 5
_READ_THEIR_PADDING = {"convbert", "fnet", "mobilebert", "nystromformer", "yoso"}


@torch.no_grad()
def safe_shortcuts(model: LanguageModel, name: str, token_limit: int) -> Shortcuts:
    """Those with which `model` gives each text the states that it has alone, in one plain pass.

    Raises:
        UserError: The encoder is of no use even with no shortcut.
    """
    texts = _trial_texts(model, token_limit)
    with torch.random.fork_rng([]):  # some encoders draw numbers even when they aren't training
        alone = _states_alone(model, name, texts)
        whole = _try(model, Shortcuts(pad=True, split=False), texts)
        pad = _agree(whole, alone, _ROUNDING_ACROSS_SHAPES)
        if not pad:
            whole = _try(model, Shortcuts(pad=False, split=False), texts)
        if not _agree(whole, alone, _MORE_THAN_ROUNDING):
            raise UserError(
                f"{name} gives one text different states from batch to batch. "
                "Choose another encoder, such as BERT or RoBERTa."
            )
        if not model.tuned:  # the other shortcuts are for training
            return Shortcuts(pad=pad)

        split_batch = _try(model, Shortcuts(pad, split=True), texts)
        # Longformer can be split only at lengths that fill its windows, so each length is tried.
        split_by_length = _try(model, Shortcuts(pad=False, split=True), texts)
        batch_agrees = _agree(split_batch, whole, _ROUNDING_IN_ONE_SHAPE)
        split = batch_agrees and _agree(split_by_length, alone, _ROUNDING_ACROSS_SHAPES)

        with torch.autocast(model.device.type, torch.bfloat16):
            in_bf16 = _try(model, Shortcuts(pad, split), texts.take(np.arange(2)))
    return Shortcuts(pad, split, autocast=in_bf16 is not None)


def shortcuts_of_first_release(model: LanguageModel) -> Shortcuts:
    """Its folders name none, and have no weights yet when this is asked.

    Their models learnt from the states of the split pass, so they keep that.
    """
    return Shortcuts(pad=model.config["model_type"] not in _READ_THEIR_PADDING, split=True)


def _trial_texts(model: LanguageModel, token_limit: int) -> Ragged:
    """Arbitrary ids: as few as a text can have, as many, and two texts of one length between."""
    always_there = len(model.tokens([""], token_limit, special=True).values)
    short = min(_SHORT_TEXT_TOKENS, token_limit)
    lengths = [max(always_there + own, 1) for own in (0, short, short, token_limit)]
    vocabulary = model.tokens.tokenizer.get_vocab_size(with_added_tokens=False)
    generator = np.random.default_rng(0)
    return Ragged.of([generator.integers(vocabulary, size=length).tolist() for length in lengths])


def _states_alone(model: LanguageModel, name: str, texts: Ragged) -> Tensor:
    """[tokens, width]"""
    model.shortcuts = Shortcuts(pad=False, split=False)
    states = []
    for row in range(len(texts)):
        text = texts.take(np.array([row]))
        try:
            states.append(model.uncached_states(text).values)
        except Exception as error:  # each architecture fails in its own way
            first_line = str(error).strip().partition("\n")[0]
            cure = "Lower tokens or abstract_tokens" if row else "Check that it is a text encoder"
            raise UserError(
                f"{name} can't encode a text of {len(text.values)} tokens ({first_line}). "
                f"{cure}, or choose another."
            ) from error
    alone = torch.cat(states)
    if alone.shape[1:] != (model.width,) or not alone.isfinite().all():
        raise UserError(
            f"{name} does not give each token {model.width} finite numbers, its hidden_size. "
            "Choose another encoder, such as BERT or RoBERTa."
        )
    return alone


def _try(model: LanguageModel, shortcuts: Shortcuts, texts: Ragged) -> Tensor | None:
    """The states with these shortcuts, or None if the encoder fails with them."""
    model.shortcuts = shortcuts
    with suppress(Exception):
        return model.uncached_states(texts).values
    return None


def _agree(found: Tensor | None, expected: Tensor | None, tolerance: float) -> bool:
    if found is None or expected is None or found.shape != expected.shape:
        return False
    errors = (found - expected).norm(dim=1)
    return bool((errors <= tolerance * expected.norm(dim=1)).all())
