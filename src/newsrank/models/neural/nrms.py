"""NRMS (Wu et al., EMNLP 2019).

Multi-head self-attention and additive pooling, first over an article's words and then over a
reader's clicks.
"""

from typing import Any, ClassVar

from torch import Tensor, nn

from newsrank.core.ragged import Array
from newsrank.models.attention import AdditivePooling, SelfAttention
from newsrank.models.prepared import Prepared
from newsrank.models.settings import Count
from newsrank.models.text_encoders import TextEncoder
from newsrank.models.two_tower import PlmTowerSettings, UserEncoder
from newsrank.ops.packed import Packed


class NrmsSettings(PlmTowerSettings):
    WITH_PLM: ClassVar[dict[str, Any]] = PlmTowerSettings.WITH_PLM | {"heads": 16}

    width: Count = 300
    """The width of article and reader vectors. A language model brings its own."""
    heads: Count = 15
    """Heads of self-attention; they must divide the width."""


class SelfAttentionEncoder(TextEncoder[NrmsSettings]):
    def build_context(self, settings: NrmsSettings) -> tuple[nn.Module, int]:
        attention = SelfAttention(self.input.width, settings.width, settings.heads)
        return attention, settings.width


class SelfAttentionUser(UserEncoder):
    def __init__(self, width: int, settings: NrmsSettings, prepared: Prepared) -> None:
        super().__init__()
        self.attention = SelfAttention(width, width, settings.heads)
        self.pool = AdditivePooling(width, settings.attention_size)

    def forward(self, clicks: Packed, users: Array) -> Tensor:
        in_context = self.attention(clicks.values, clicks.layout)  # [clicks, width]
        return self.pool(in_context)  # [requests, width]
