"""FIM and NRMS as the papers state them: padded, with every article of every request encoded afresh.

They use a newsrank model's weights and token ids, and nothing else of it. The tests hold the fast paths equal to
them, and the benchmark times the two side by side.
"""

import torch
import torch.nn.functional as F


def _padded(model, tokens, lists, slots, newest_first=False):
    """Token ids [requests, slots, tokens], with -1 for padding."""
    ids = torch.full((len(lists), slots, model.settings.tokens), -1)
    for row in range(len(lists)):
        for slot, article in enumerate(lists[row][::-1] if newest_first else lists[row]):
            ids[row, slot, : len(tokens[article])] = torch.tensor(tokens[article])
    return ids


def _inputs(model, words, features, requests, newest_first=False):
    tokens, trained = features["tokens"].ragged(), words.trained.weight
    for lists, slots in (
        (requests.histories, model.settings.history),
        (requests.candidates, requests.candidates.lengths.max()),
    ):
        ids = _padded(model, tokens, lists, slots, newest_first and lists is requests.histories)
        learnt = F.embedding(ids.clamp(0, len(trained) - 1), trained)
        fixed = words.pretrained[(ids - len(trained)).clamp(0)]
        yield (
            torch.where((ids < len(trained))[..., None], learnt, fixed) * (ids >= 0)[..., None],
            ids >= 0,
        )


def _real(scores, requests):
    return scores[
        torch.arange(scores.shape[1]) < torch.tensor(requests.candidates.lengths)[:, None]
    ]


def fim_scores(model, features, requests):
    settings, sides = model.settings, []
    for x, mask in _inputs(model, model.input, features, requests, newest_first=True):
        levels = [x]
        for convolution, norm, dilation in zip(
            model.convolutions, model.norms, settings.dilations, strict=False
        ):
            weight = convolution.taps.weight.view(settings.window, settings.filters, -1).permute(
                1, 2, 0
            )
            out = F.conv1d(
                levels[-1].flatten(0, 1).mT,
                weight,
                convolution.bias,
                padding="same",
                dilation=dilation,
            )
            levels.append(norm(out.mT.relu()).unflatten(0, x.shape[:2]) * mask[..., None])
        sides.append({"all": levels, "first": levels[1:2], "last": levels[-1:]}[settings.levels])
    image = torch.stack(
        [torch.einsum("bhid,bcjd->bchij", h, c) for h, c in zip(*sides, strict=True)], 2
    )
    x = image.flatten(0, 1) / settings.filters**0.5
    for convolution in model.head.convolutions:
        x = F.elu(F.conv3d(x, convolution.weight, convolution.bias, padding="same"))
        x = F.max_pool3d(
            F.pad(x, [n for size in x.shape[:1:-1] for n in (0, -size % 3)], value=-2), 3
        )  # below any ELU
    return _real(model.head.output(x.flatten(1)).view(image.shape[:2]), requests)


def _attend_and_pool(attention, pool, x, mask):
    query, key, value = (
        attention.project(x).unflatten(-1, (3, -1, attention.heads)).movedim(-1, -4).unbind(-2)
    )
    weights = (
        (query @ key.mT / query.shape[-1] ** 0.5)
        .masked_fill(~mask[..., None, None, :], -1e9)
        .softmax(-1)
    )
    x = (weights @ value).movedim(-3, -1).flatten(-2)
    weights = (pool.project(x).tanh() @ pool.query).masked_fill(~mask, -1e9).softmax(-1) * mask
    return (weights[..., None] * x).sum(-2)


def nrms_scores(model, features, requests):
    news, user = model.news, model.user
    read, shown = (
        _attend_and_pool(news.context, news.attention, *side)
        for side in _inputs(model, news.input, features, requests)
    )
    clicked = torch.arange(read.shape[1]) < torch.tensor(requests.histories.lengths)[:, None]
    return _real(
        (shown @ _attend_and_pool(user.attention, user.pool, read, clicked)[..., None]).squeeze(-1),
        requests,
    )
