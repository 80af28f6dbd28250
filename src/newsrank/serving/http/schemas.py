"""The bodies of the API, and their limits."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, Field, model_validator

from newsrank.data.limits import MAX_LIST, MAX_PAGED, NO_NUL, Body, Id, Name, Time
from newsrank.data.rules import Rule

MAX_BODY = 16 << 20
MAX_BATCH = 10_000
MAX_K = 200
Line = Annotated[str, Field(max_length=4000, pattern=NO_NUL)]
User = Annotated[str, Field(max_length=512, pattern=NO_NUL)]
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]
Slug = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,99}$")]


class Article(Body):
    id: Id
    title: Line
    category: Name | None = None
    subcategory: Name | None = None
    abstract: Annotated[str, Field(max_length=20_000, pattern=NO_NUL)] | None = None
    entities: Annotated[list[Name], Field(max_length=200)] | None = None
    url: Line | None = None
    market: Name | None = None
    published: Time | None = None
    """An article is embargoed until this time. The default is when it is first sent."""


class Event(Body):
    id: Id
    """An event counts once per id, so a batch can safely be sent again."""
    type: Literal["impression", "click", "pageview"]
    user: User | None = None
    article: Id
    time: Time | None = None
    """A time in the future is taken as now."""
    request_id: Id | None = None


class Ask(Body):
    user: User | None = None
    history: Ids | None = None
    """Oldest first. It takes the place of the reads that the server knows of."""
    time: Time | None = None
    market: Name | None = None
    personalize: bool = True
    """If false, the reader is not looked up, not put in a flight, and not recorded."""


class Recommend(Ask):
    k: int = Field(10, ge=1, le=MAX_K)
    categories: Annotated[list[Name], Field(max_length=200)] | None = None
    exclude: Ids | None = None
    cursor: Annotated[str, Field(max_length=6 * MAX_PAGED)] | None = None
    """From the page before."""


class Rank(Ask):
    candidates: Ids


class Item(BaseModel):
    id: str
    score: float
    reason: Literal[
        "pinned",
        "boosted",
        "new",
        "similar",
        "trending",
        "recent",
        "ranked",
        "archive",
        "fallback",
        "external",
    ]


class Answer(BaseModel):
    request_id: str
    model: str
    arm: str | None
    protocol: str
    items: list[Item]
    cursor: str | None


class SignedRule(Rule):
    author: Annotated[Name, Field(min_length=1)]


class Arm(Body):
    name: Slug
    model: Name
    """A model's name, `trending`, `popular`, `recent`, `random`, or `external` for the site's own box."""
    share: float = Field(gt=0, le=1e6)
    """Shares are taken relative to their sum."""


class FlightPlan(Body):
    markets: Annotated[list[Name], Field(max_length=200)] | None = None
    arms: list[Arm] = Field(min_length=2, max_length=10)
    """The first is the control."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms have the same name")
        return self


class Promotion(Body):
    arm: Slug


class InMarket(Body):
    market: Name = ""
    """By default, all markets that have no model of their own."""


class Swap(InMarket):
    path: Annotated[Line, Field(min_length=1)]
    """A model's folder, which every worker can read."""
    serve: bool = True
    """If false, the model only becomes available to flights."""


def problem(error: dict[str, Any]) -> str:
    """One of pydantic's errors in words, without the value, which may name a reader."""
    place = " ".join(
        f"index {part}" if isinstance(part, int) else str(part)[:60]
        for part in error["loc"]
        if part != "body"
    )
    return f"{place}: ".lstrip(": ") + error["msg"].removeprefix("Value error, ")
