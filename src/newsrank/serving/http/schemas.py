"""The bodies of the API, and their limits."""

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, model_validator

MAX_BODY, MAX_BATCH, MAX_K, MAX_LIST, MAX_PAGED = 16 << 20, 10_000, 200, 5000, 1000
_NO_NUL = r"^[^\x00]*$"  # PostgreSQL can't store it
Id = Annotated[str, Field(min_length=1, max_length=512, pattern=_NO_NUL)]
Name = Annotated[str, Field(max_length=200, pattern=_NO_NUL)]
Line = Annotated[str, Field(max_length=4000, pattern=_NO_NUL)]
User = Annotated[str, Field(max_length=512, pattern=_NO_NUL)]
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]
Time = Annotated[
    AwareDatetime, Field(ge=datetime(1800, 1, 1, tzinfo=UTC), le=datetime(3000, 1, 1, tzinfo=UTC))
]
Slug = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,99}$")]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False)


class Article(Body):
    id: Id
    title: Line
    category: Name | None = None
    subcategory: Name | None = None
    abstract: Annotated[str, Field(max_length=20_000, pattern=_NO_NUL)] | None = None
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


class Rule(Body):
    kind: Literal["pin", "block", "boost", "cap", "max_age", "one_per_story"]
    author: Annotated[Name, Field(min_length=1)]
    article: Id | None = None
    section: Name | None = None
    """A category. A cap or an age limit without one applies to every section."""
    market: Name | None = None
    position: int | None = Field(None, ge=1, le=MAX_PAGED)
    """Of a pin, from 1."""
    weight: float | None = Field(None, ge=-10, le=10)
    """Of a boost: added to the score, in standard deviations of the list's scores. The default is 1."""
    limit: int | None = Field(None, ge=0, le=MAX_LIST)
    """Of a cap: the most articles of one section on a page."""
    hours: float | None = Field(None, gt=0, le=1e6)
    """Of an age limit."""
    expires: Time | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        needs, takes = _RULE_FIELDS[self.kind]
        given = {name for name, value in self if value is not None} - {
            "kind",
            "author",
            "market",
            "expires",
        }
        if self.kind in ("block", "boost") and len(given & {"article", "section"}) != 1:
            raise ValueError(f"a {self.kind} needs either an article or a section")
        if lacking := needs - given:
            raise ValueError(f"a {self.kind} needs the field {min(lacking)}")
        if extra := given - needs - takes:
            raise ValueError(f"a {self.kind} takes no {min(extra)}")
        return self


_RULE_FIELDS: dict[str, tuple[set[str], set[str]]] = {
    "pin": ({"article", "position"}, set()),
    "block": (set(), {"article", "section"}),
    "boost": (set(), {"article", "section", "weight"}),
    "cap": ({"limit"}, {"section"}),
    "max_age": ({"hours"}, {"section"}),
    "one_per_story": (set(), set()),
}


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
