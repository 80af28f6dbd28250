"""Hi-Fi Ark (Liu et al., IJCAI 2019).

Self-attention over a reader's clicks, then several heads that each pool them into one archive. A
penalty keeps the heads orthogonal. The candidate attends over the archives.
"""

import torch
from pydantic import Field
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.text_encoders import CnnSettings
from newsrank.models.two_tower import UserEncoder
from newsrank.ops.packed import Packed

PADDING_LOGIT = -1e9  # finite, so that an empty history gives no NaN


class HifiArkSettings(CnnSettings):
    archives: Count = 5
    """Pooling heads, each of which makes one archive."""
    orthogonality: float = Field(0.1, ge=0)
    """The weight of the penalty that keeps the heads apart."""


class Archives(UserEncoder):
    def __init__(self, width: int, settings: HifiArkSettings, prepared: Prepared) -> None:
        super().__init__()
        self.heads = nn.Parameter(torch.empty(width, settings.archives).uniform_(-0.1, 0.1))
        self.penalty_weight = settings.orthogonality

    def archives(self, clicks: Packed) -> Tensor:
        """[requests, archives, width]"""
        history, is_click = clicks.padded()  # [requests, clicks, width], [requests, clicks]
        padding = PADDING_LOGIT * ~is_click

        attention = (history @ history.mT + padding[:, None]).softmax(2)  # between clicks
        history = (history + attention @ history) * is_click[..., None]

        logits = history @ self.heads + padding[..., None]  # [requests, clicks, archives]
        return logits.softmax(1).mT @ history

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        archives = self.archives(clicks)
        queries, _ = candidates.padded()  # [requests, candidates, width]
        weights = (queries @ archives.mT).softmax(2)  # [requests, candidates, archives]
        return candidates.unpadded(weights @ archives).values

    def penalty(self) -> Tensor:
        overlaps = self.heads.T @ self.heads  # [archives, archives]
        off_diagonal = overlaps - overlaps.diag().diag()
        return self.penalty_weight * off_diagonal.norm()
