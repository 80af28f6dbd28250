"""The fast paths against plain, padded statements of the definitions."""

import numpy as np
import plain
import pytest
import torch
from helpers import TINY
from transformers import AutoModel

import newsrank
from newsrank.core.ragged import Ragged
from newsrank.data.articles import as_articles
from newsrank.data.requests import Requests
from newsrank.models.neural.fim.model import newest_first
from newsrank.models.user_encoders import Gru
from newsrank.ops.attention import fast_self_attention, padded_self_attention
from newsrank.ops.packed import Packed
from newsrank.testing import TOPICS, planted_log

WORDS = [*" ".join(TOPICS).split(), "zebra", "violin"]  # the last two are not trained


def untrained(name, **settings):
    model = newsrank.train(planted_log(), name, epochs=0, **settings).model
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return model


def ragged_batch(model, seed):
    rng, history = np.random.default_rng(seed), model.settings.history
    titles = [
        "",
        " ".join(WORDS),
        *(" ".join(rng.choice(WORDS, rng.integers(1, 22))) for _ in range(20)),
    ]
    features = model.features(
        as_articles([{"id": str(n), "title": title} for n, title in enumerate(titles)])
    )
    histories = Ragged.of(
        [rng.integers(22, size=size) for size in (0, 1, history, rng.integers(history) + 1)]
    )
    candidates = Ragged.of([[0, 1], *(rng.integers(22, size=size) for size in (18, 2, 1))])
    return features, Requests(np.array([""] * 4), np.zeros(4, np.int64), histories, candidates)


def assert_same(fast, slow, weights):
    torch.testing.assert_close(fast, slow, atol=2e-4, rtol=1e-4)
    direction = torch.randn(fast.shape, generator=torch.Generator().manual_seed(0))
    pairs = zip(*(torch.autograd.grad(x, weights, direction) for x in (fast, slow)), strict=True)
    for a, b in pairs:
        assert (
            a.to_dense() - b.to_dense()
        ).norm() <= 1e-2 * b.to_dense().norm() + 1e-6  # rounding can flip a near tie in a pool


@pytest.mark.parametrize(
    "settings",
    [
        {}, {"levels": "first", "history": 7}, {"levels": "last", "history": 4, "window": 2},
        {"history": 10, "window_3d": 2, "filters_3d": [16, 8], "dilations": [1]},
        {"history": 5, "window_3d": 5, "filters_3d": [12], "filters": 50},
        {"history": 11, "window_3d": 4, "filters_3d": [8, 8, 5], "tokens": 13, "dilations": [1, 2, 3, 4, 5]},
    ],
)  # fmt: skip
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_fim(settings):
    model = untrained("fim", **settings)
    features, requests = ragged_batch(model, len(str(settings)))
    fast = model.score(model.encode(features), requests)
    for_gpus = model.head(
        model.encode(features)["levels"], newest_first(requests.histories), requests.candidates
    )
    torch.testing.assert_close(fast, for_gpus, atol=2e-4, rtol=1e-4)
    assert_same(fast, plain.fim_scores(model, features, requests), list(model.parameters()))


@pytest.mark.parametrize(
    "settings",
    [{}, {"history": 3, "width": 68, "heads": 17}, {"history": 9, "width": 64, "heads": 2}],
)
def test_nrms(settings):
    model = untrained("nrms", **settings)
    features, requests = ragged_batch(model, len(settings))
    assert_same(
        model.score(model.encode(features), requests),
        plain.nrms_scores(model, features, requests),
        list(model.parameters()),
    )


def test_the_attention_that_gpus_run_equals_the_kernel():
    table, lists = (
        torch.randn(9, 3 * 4 * 5, requires_grad=True),
        Ragged.of([[1, 2, 2, 8], [], [0], [3, 4, 5, 6, 7]]),
    )
    assert_same(
        fast_self_attention(table, lists, 5), padded_self_attention(table, lists, 5), [table]
    )


def test_the_packed_gru_equals_pytorchs():
    ours, theirs, x = Gru(6, 5), torch.nn.GRU(6, 5), torch.randn(7, 6, requires_grad=True)
    for mine, name in (ours.from_input, "ih"), (ours.from_state, "hh"):
        getattr(theirs, f"weight_{name}_l0").data = mine.weight.data
        getattr(theirs, f"bias_{name}_l0").data = mine.bias.data
    expected = torch.cat([theirs(x[:2])[1], torch.zeros(1, 5), theirs(x[2:])[1]])
    assert_same(ours(Packed(x, np.array([0, 2, 2, 7]))), expected, [x])


def test_a_language_model_in_two_parts_equals_the_whole():
    ours = newsrank.train(
        planted_log(), "nrms", plm=TINY, tune_layers=1, epochs=0
    ).model.news.input.model
    whole = AutoModel.from_pretrained(TINY)
    tokens = ours.tokens(["goal", "", " ".join(WORDS), "rain today"], 30, special=True)
    fast = ours(tokens, ours.frozen_states(tokens)).values
    slow = torch.cat(
        [whole(torch.tensor(tokens[row]).long()[None]).last_hidden_state[0] for row in range(4)]
    )
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)
    for states in fast, slow:
        states[:, :5].square().sum().backward()
    torch.testing.assert_close(
        *(model.encoder.layer[1].intermediate.dense.weight.grad for model in (ours.encoder, whole)),
        atol=1e-3,
        rtol=1e-3,
    )
    assert all(weight.grad is None for weight in ours.encoder.encoder.layer[0].parameters())


def test_every_click_and_every_token_can_move_fims_score():
    model = untrained("fim")
    features = model.features(
        as_articles([{"id": str(n), "title": " ".join(np.roll(WORDS, n))} for n in range(51)])
    )
    levels = model.encode(features)["levels"]
    values = torch.randn(levels.values.shape, requires_grad=True)
    request = Requests(
        np.array([""]), np.zeros(1, np.int64), Ragged.of([range(50)]), Ragged.of([[50]])
    )
    (gradient,) = torch.autograd.grad(
        model.score({"levels": levels.with_values(values)}, request), values
    )
    moved = gradient.abs().sum(1).view(51, 20) > 0
    assert moved.any(1).all() and moved[:50].any(0).all() and moved[50].all()
