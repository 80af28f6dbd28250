"""FIM and NRMS as the papers state them: padded, with every article of a request encoded afresh.

They use a newsrank model's weights and token ids, and nothing else of it. The tests hold the fast
paths equal to them, and the benchmark times the two side by side.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F

PADDING = -1  # as a token id
POOL = 3
BELOW_ANY_ELU = -2
MASKED_LOGIT = -1e9


class Articles(NamedTuple):
    """The clicks, or the candidates, of a batch of requests."""

    vectors: torch.Tensor  # [requests, slots, tokens, width], zero for padding
    mask: torch.Tensor  # [requests, slots, tokens], true for real tokens


def _embed(model, words, features, lists, slots, newest_first=False):
    tokens = features["tokens"].ragged()
    ids = torch.full((len(lists), slots, model.settings.tokens), PADDING)
    for request in range(len(lists)):
        articles = lists[request][::-1] if newest_first else lists[request]
        for slot, article in enumerate(articles):
            ids[request, slot, : len(tokens[article])] = torch.tensor(tokens[article])

    # The lowest ids are the words that are trained. The others keep their pretrained vectors.
    trained_words = len(words.trained.weight)
    trained = F.embedding(ids.clamp(0, trained_words - 1), words.trained.weight)
    pretrained = words.pretrained[(ids - trained_words).clamp(0)]
    vectors = torch.where((ids < trained_words)[..., None], trained, pretrained)
    mask = ids != PADDING
    return Articles(vectors * mask[..., None], mask)


def _clicks_and_candidates(model, words, features, requests, newest_first=False):
    history = model.settings.history
    most_candidates = requests.candidates.lengths.max()
    clicks = _embed(model, words, features, requests.histories, history, newest_first)
    candidates = _embed(model, words, features, requests.candidates, most_candidates)
    return clicks, candidates


def _filled_slots(lists, slots):
    """[requests, slots]"""
    return torch.arange(slots) < torch.tensor(lists.lengths)[:, None]


def _without_padding(scores, requests):
    return scores[_filled_slots(requests.candidates, scores.shape[1])]


def _fim_levels(model, articles):
    """The levels that are matched, each [requests, slots, tokens, width]."""
    settings = model.settings
    levels = [articles.vectors]
    layers = zip(model.convolutions, model.norms, settings.dilations, strict=False)
    for convolution, norm, dilation in layers:
        weight = convolution.taps.weight.view(settings.window, settings.filters, -1)
        weight = weight.permute(1, 2, 0)  # [filters, width, window]
        titles = levels[-1].flatten(0, 1).mT  # [articles, width, tokens]
        convolved = F.conv1d(titles, weight, convolution.bias, padding="same", dilation=dilation)
        level = norm(convolved.mT.relu()).unflatten(0, articles.mask.shape[:2])
        levels.append(level * articles.mask[..., None])
    matched = {"all": levels, "first": levels[1:2], "last": levels[-1:]}
    return matched[settings.levels]


def _max_pool(images):
    depth, rows, columns = images.shape[2:]
    to_whole_pools = (0, -columns % POOL, 0, -rows % POOL, 0, -depth % POOL)
    return F.max_pool3d(F.pad(images, to_whole_pools, value=BELOW_ANY_ELU), POOL)


def fim_scores(model, features, requests):
    clicks, candidates = _clicks_and_candidates(
        model, model.input, features, requests, newest_first=True
    )
    levels = zip(_fim_levels(model, clicks), _fim_levels(model, candidates), strict=True)
    # r: request, c: candidate, k: click, i and j: their tokens, d: the level's width
    matrices = [torch.einsum("rkid,rcjd->rckij", clicked, shown) for clicked, shown in levels]
    images = torch.stack(matrices, 2).flatten(0, 1)  # [pairs, levels, history, tokens, tokens]
    images = images / model.settings.filters**0.5
    for convolution in model.head.convolutions:
        convolved = F.conv3d(images, convolution.weight, convolution.bias, padding="same")
        images = _max_pool(F.elu(convolved))
    scores = model.head.output(images.flatten(1))
    return _without_padding(scores.view(len(requests), -1), requests)


def _self_attention(attention, items, mask):
    """`items` is [..., length, width], and `mask` is [..., length]."""
    projected = attention.project(items).unflatten(-1, (3, -1, attention.heads))
    query, key, value = projected.movedim(-1, -4).unbind(-2)  # [..., heads, length, head width]
    logits = query @ key.mT / query.shape[-1] ** 0.5
    weights = logits.masked_fill(~mask[..., None, None, :], MASKED_LOGIT).softmax(-1)
    return (weights @ value).movedim(-3, -1).flatten(-2)


def _additive_pooling(pool, items, mask):
    logits = pool.project(items).tanh() @ pool.query
    weights = logits.masked_fill(~mask, MASKED_LOGIT).softmax(-1) * mask
    return (weights[..., None] * items).sum(-2)


def _nrms_articles(news, articles):
    """[requests, slots, width]"""
    tokens = _self_attention(news.context, articles.vectors, articles.mask)
    return _additive_pooling(news.attention, tokens, articles.mask)


def nrms_scores(model, features, requests):
    clicks, candidates = _clicks_and_candidates(model, model.news.input, features, requests)
    clicked = _nrms_articles(model.news, clicks)
    shown = _nrms_articles(model.news, candidates)
    mask = _filled_slots(requests.histories, model.settings.history)
    attended = _self_attention(model.user.attention, clicked, mask)
    readers = _additive_pooling(model.user.pool, attended, mask)  # [requests, width]
    scores = (shown @ readers[..., None]).squeeze(-1)
    return _without_padding(scores, requests)
