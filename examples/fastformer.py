"""Fastformer's additive attention (Wu et al., arXiv 2108.09084) with one head, as user encoder."""

from torch import nn

from newsrank.models.attention import AdditivePooling
from newsrank.models.registry import register_two_tower
from newsrank.models.text_encoders import CnnEncoder, CnnSettings
from newsrank.models.two_tower import UserEncoder


class Fastformer(UserEncoder):
    def __init__(self, width, settings, prepared):
        super().__init__()
        self.query, self.key, self.out = (nn.Linear(width, width) for _ in range(3))
        self.pools = nn.ModuleList(
            AdditivePooling(width, settings.attention_size) for _ in range(3)
        )

    def forward(self, clicks, users):  # clicks.values is [all clicks of the batch, width]
        query = clicks.with_values(self.query(clicks.values))
        key = clicks.with_values(self.key(clicks.values) * clicks.spread(self.pools[0](query)))
        value = self.out(query.values * clicks.spread(self.pools[1](key)))
        return self.pools[2](clicks.with_values(value + query.values))


register_two_tower(
    "fastformer", "Additive attention over clicks", CnnEncoder, Fastformer, CnnSettings
)
