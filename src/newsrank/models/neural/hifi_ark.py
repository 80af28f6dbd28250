"""Hi-Fi Ark (Liu et al., IJCAI 2019): a history is pooled into a few archives, and the candidate attends over them."""

import torch
from pydantic import Field
from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.text_encoders import CnnSettings
from newsrank.models.two_tower import UserEncoder
from newsrank.ops.packed import Packed


class HifiArkSettings(CnnSettings):
    archives: Count = 5
    """Pooling heads, each of which makes one archive."""
    orthogonality: float = Field(0.1, ge=0)
    """The weight of the penalty that keeps the heads apart."""


class Archives(UserEncoder):
    def __init__(self, width: int, settings: HifiArkSettings, prepared: Prepared) -> None:
        super().__init__()
        self.heads = nn.Parameter(torch.empty(width, settings.archives).uniform_(-0.1, 0.1))
        self.weight = settings.orthogonality

    def archives(self, clicks: Packed) -> Tensor:
        """[requests, archives, width]"""
        x, mask = clicks.padded()  # [requests, clicks, width]
        hidden = -1e9 * ~mask
        x = (x + (x @ x.mT + hidden[:, None]).softmax(2) @ x) * mask[..., None]
        return (x @ self.heads + hidden[..., None]).softmax(1).mT @ x

    def per_candidate(self, clicks: Packed, users: Array, candidates: Packed) -> Tensor:
        archives = self.archives(clicks)
        return candidates.unpadded(
            (candidates.padded()[0] @ archives.mT).softmax(2) @ archives
        ).values

    def penalty(self) -> Tensor:
        overlaps = self.heads.T @ self.heads
        return self.weight * (overlaps - overlaps.diag().diag()).norm()
