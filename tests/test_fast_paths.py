"""The fast paths against plain, padded statements of the definitions."""

import doctest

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
from newsrank.models import attention
from newsrank.models.neural.fim.kernels import convolution_forward
from newsrank.models.user_encoders import Gru
from newsrank.ops import attention_kernel, packed
from newsrank.ops.attention import fast_self_attention, padded_self_attention
from newsrank.ops.hardware import choose_kernels
from newsrank.ops.packed import Packed
from newsrank.testing import TOPICS, planted_log

UNTRAINED_WORDS = ["zebra", "violin"]
WORDS = " ".join(TOPICS).split() + UNTRAINED_WORDS


def untrained(name, **settings):
    """With noise on every weight, since some start at zero."""
    model = newsrank.train(planted_log(), name, epochs=0, **settings).model
    torch.manual_seed(0)
    for weight in model.parameters():
        weight.data += 0.02 * torch.randn_like(weight)
    return model


def features_of(model, titles):
    articles = [{"id": str(number), "title": title} for number, title in enumerate(titles)]
    return model.features(as_articles(articles))


def requests_of(histories, candidates):
    users = np.array([""] * len(histories))
    times = np.zeros(len(histories), np.int64)
    return Requests(users, times, Ragged.of(histories), Ragged.of(candidates))


def ragged_batch(model, seed):
    """Titles and histories from empty to full, and more candidates than fit one of FIM's tiles."""
    rng = np.random.default_rng(seed)
    titles = ["", " ".join(WORDS)]
    for _ in range(20):
        titles.append(" ".join(rng.choice(WORDS, rng.integers(1, 22))))
    full = model.settings.history
    history_sizes = (0, 1, full, rng.integers(full) + 1)
    histories = [rng.integers(len(titles), size=size) for size in history_sizes]
    candidates = [[0, 1]] + [rng.integers(len(titles), size=size) for size in (18, 2, 1)]
    return features_of(model, titles), requests_of(histories, candidates)


def scores_of(model, features, requests):
    return model.score(model.encode(features), requests)


def centred_scores(recommender, log):
    """The loss can't see an offset that all scores share, so Adam moves it by rounding errors."""
    scores = torch.tensor(recommender.predict(log)["score"].to_list())
    return scores - scores.mean()


def assert_close(fast, slow):
    torch.testing.assert_close(fast, slow, atol=2e-4, rtol=1e-4)


def assert_same_with_gradients(fast, slow, weights):
    assert_close(fast, slow)
    direction = torch.randn(fast.shape, generator=torch.Generator().manual_seed(0))
    fast_gradients = torch.autograd.grad(fast, weights, direction)
    slow_gradients = torch.autograd.grad(slow, weights, direction)
    for found, expected in zip(fast_gradients, slow_gradients, strict=True):
        error = (found.to_dense() - expected.to_dense()).norm()
        # Rounding can flip a near tie in a pool, and with it a small part of the gradient.
        assert error <= 1e-2 * expected.to_dense().norm() + 1e-6


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"levels": "first", "history": 7},
        {"levels": "last", "history": 4, "window": 2},
        {"history": 10, "window_3d": 2, "filters_3d": [16, 8], "dilations": [1]},
        {"history": 5, "window_3d": 5, "filters_3d": [12], "filters": 50},
        {
            "history": 11,
            "window_3d": 4,
            "filters_3d": [8, 8, 5],
            "tokens": 13,
            "dilations": [1, 2, 3, 4, 5],
        },
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_fim(settings):
    model = untrained("fim", **settings)
    features, requests = ragged_batch(model, seed=len(str(settings)))
    fast = scores_of(model, features, requests)
    choose_kernels(model, "plain")
    assert_close(fast, scores_of(model, features, requests))
    as_in_the_paper = plain.fim_scores(model, features, requests)
    assert_same_with_gradients(fast, as_in_the_paper, list(model.parameters()))


@pytest.mark.parametrize(
    "settings",
    [{}, {"history": 3, "width": 68, "heads": 17}, {"history": 9, "width": 64, "heads": 2}],
)
def test_nrms(settings):
    model = untrained("nrms", **settings)
    features, requests = ragged_batch(model, seed=len(settings))
    fast = scores_of(model, features, requests)
    as_in_the_paper = plain.nrms_scores(model, features, requests)
    assert_same_with_gradients(fast, as_in_the_paper, list(model.parameters()))


@pytest.mark.parametrize("name", ["fim", "nrms"])
def test_plain_pytorch_gives_the_same_scores_without_the_kernels(name, tmp_path, monkeypatch):
    log = planted_log()
    settings = {"history": 6, "max_steps": 2}
    with_kernels = newsrank.train(log, name, **settings)
    expected = centred_scores(with_kernels, log)

    monkeypatch.delattr(attention_kernel, "forward")
    monkeypatch.delattr(convolution_forward, "run")
    with pytest.raises(AttributeError):
        with_kernels.predict(log)

    trained = newsrank.train(log, name, kernels="plain", **settings)
    trained.save(tmp_path / "model")
    for recommender in trained, newsrank.Recommender.load(tmp_path / "model"):
        assert_close(centred_scores(recommender, log), expected)


def test_the_padded_attention_equals_the_kernel():
    heads = 5
    head_width = 4
    table = torch.randn(9, 3 * head_width * heads, requires_grad=True)
    sequences = Ragged.of([[1, 2, 2, 8], [], [0], [3, 4, 5, 6, 7]])
    fast = fast_self_attention(table, sequences, heads)
    padded = padded_self_attention(table, sequences, heads)
    assert_same_with_gradients(fast, padded, [table])


def test_the_packed_gru_equals_pytorchs():
    ours = Gru(6, 5)
    theirs = torch.nn.GRU(6, 5)
    theirs.weight_ih_l0.data = ours.from_input.weight.data
    theirs.bias_ih_l0.data = ours.from_input.bias.data
    theirs.weight_hh_l0.data = ours.from_state.weight.data
    theirs.bias_hh_l0.data = ours.from_state.bias.data
    items = torch.randn(7, 6, requires_grad=True)
    _, after_first = theirs(items[:2])
    _, after_last = theirs(items[2:])
    expected = torch.cat([after_first, torch.zeros(1, 5), after_last])
    found = ours(Packed(items, np.array([0, 2, 2, 7])))
    assert_same_with_gradients(found, expected, [items])


def test_a_language_model_in_two_parts_equals_the_whole():
    nrms = newsrank.train(planted_log(), "nrms", plm=TINY, tune_layers=1, epochs=0).model
    ours = nrms.news.input.model
    whole = AutoModel.from_pretrained(TINY)
    texts = ["goal", "", " ".join(WORDS), "rain today"]
    tokens = ours.tokens(texts, 30, special=True)
    fast = ours(tokens, ours.frozen_states(tokens)).values
    one_by_one = [torch.tensor(tokens[row]).long()[None] for row in range(len(texts))]
    slow = torch.cat([whole(ids).last_hidden_state[0] for ids in one_by_one])
    torch.testing.assert_close(fast, slow, atol=1e-4, rtol=1e-4)

    for states in fast, slow:
        states[:, :5].square().sum().backward()
    frozen_layer, tuned_layer = ours.encoder.encoder.layer
    found = tuned_layer.intermediate.dense.weight.grad
    expected = whole.encoder.layer[1].intermediate.dense.weight.grad
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-3)
    assert all(weight.grad is None for weight in frozen_layer.parameters())


def test_every_click_and_every_token_can_move_fims_score():
    model = untrained("fim")
    clicks = model.settings.history
    titles = [" ".join(np.roll(WORDS, shift)) for shift in range(clicks + 1)]
    levels = model.encode(features_of(model, titles))["levels"]
    values = torch.randn(levels.values.shape, requires_grad=True)
    request = requests_of(histories=[range(clicks)], candidates=[[clicks]])
    score = model.score({"levels": levels.with_values(values)}, request)
    (gradient,) = torch.autograd.grad(score, values)
    moved = gradient.abs().sum(1).view(len(titles), model.settings.tokens) > 0
    assert moved.any(1).all(), "an article has no effect"
    assert moved[:clicks].any(0).all(), "a place in the clicks' titles has no effect"
    assert moved[clicks].all(), "a token of the candidate has no effect"


@pytest.mark.parametrize("module", [packed, attention])
def test_the_examples_for_plug_in_authors_hold(module):
    results = doctest.testmod(module)
    assert results.attempted > 0
    assert results.failed == 0
