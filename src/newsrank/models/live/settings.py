"""The settings of `live`. Those that it doesn't have go to its content model."""

from typing import Any, ClassVar, Self

from pydantic import Field

from newsrank.core.errors import UserError
from newsrank.models.baselines import SignalSettings
from newsrank.models.entries import find_entry
from newsrank.models.live.inputs import GROUPS, Group
from newsrank.models.settings import Rate, Settings, Several

FROZEN = "similarity"  # the content model that learns nothing from clicks
CONTENT_PREFIX = "content."  # for a setting of the content model that `live` has too


class LiveSettings(SignalSettings):
    SEARCH_SPACE: ClassVar[dict[str, str]] = {"shrinkage": "0.02:0.2", **Settings.SEARCH_SPACE}

    content: str = FROZEN
    """The model that matches content. Settings not listed here, and `content.*`, are its own."""
    content_settings: dict[str, Any] = Field({})
    """Those settings."""
    signals: Several[Group] = GROUPS
    """The groups of inputs that the ranker may use."""
    trees: int = Field(400, ge=0)
    """The most trees in a ranker."""
    shrinkage: float = Field(0.1, gt=0, le=1)
    """The weight of each new tree; half of it on a log of under 10,000 impressions."""
    max_candidates: int = Field(1_000_000, ge=1000)
    """Past this many candidates, the rankers learn from a sample of the impressions."""
    explore: Rate = 0.02
    """The share of recommended places that go to new articles, by lot."""

    @classmethod
    def parse(cls, given: dict[str, Any]) -> Self:
        own = {}
        for_content = {}
        for name, value in given.items():
            if name in cls.model_fields:
                own[name] = value
            else:
                for_content[name.removeprefix(CONTENT_PREFIX)] = value
        settings = super().parse(own)
        content_settings = settings.content_settings | for_content
        settings = settings.model_copy(update={"content_settings": content_settings})
        settings.for_content()  # refuses what the content model doesn't take
        return settings

    @classmethod
    def knows(cls, name: str, given: dict[str, Any]) -> bool:
        content = find_entry(given.get("content", FROZEN)).settings
        return super().knows(name, given) or content.knows(name.removeprefix(CONTENT_PREFIX), {})

    @property
    def content_is_frozen(self) -> bool:
        return self.content == FROZEN

    def language_model(self) -> str | None:
        return self.for_content().language_model()

    def for_content(self) -> Settings:
        """The content model's settings: its own, over those that it shares with `live`."""
        settings_class = find_entry(self.content).settings
        if issubclass(settings_class, SignalSettings):
            raise UserError(
                f"content={self.content} does not match content. "
                "Choose a model such as fim or nrms."
            )
        shared = {"seed", "device", "memory_gb"}
        if self.content_is_frozen:
            shared.add("history")
        return settings_class.parse(self.model_dump(include=shared) | self.content_settings)
