"""What a site sends, and the lists that it gets back. The docstrings appear in `/docs`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from newsrank.core.time import to_time
from newsrank.data.events import EVENT_TYPES
from newsrank.data.limits import MAX_LIST, MAX_PAGED, NO_NUL, Body, Id, Name, Time
from newsrank.store.answers import Item
from newsrank.store.articles import ArticleEdit
from newsrank.store.events import NewEvent

MAX_BATCH = 10_000  # articles or events
MAX_K = 200
MAX_ABSTRACT = 20_000
MAX_CURSOR = 6 * MAX_PAGED  # four bytes a place, in base64

Line = Annotated[str, Field(max_length=4000, pattern=NO_NUL)]
User = Annotated[str, Field(max_length=512, pattern=NO_NUL)]
Ids = Annotated[list[Id], Field(max_length=MAX_LIST)]
Names = Annotated[list[Name], Field(max_length=200)]


class Article(Body):
    id: Id
    title: Line
    category: Name | None = None
    subcategory: Name | None = None
    abstract: Annotated[str, Field(max_length=MAX_ABSTRACT, pattern=NO_NUL)] | None = None
    entities: Names | None = None
    url: Line | None = None
    market: Name | None = None
    published: Time | None = None
    """An article is embargoed until this time. The default is when it is first sent."""

    def for_store(self) -> ArticleEdit:
        return ArticleEdit(
            id=self.id,
            title=self.title,
            abstract=self.abstract,
            category=self.category,
            subcategory=self.subcategory,
            url=self.url,
            market=self.market,
            entities=self.entities,
            mentions=self.entities,
            published=to_time(self.published) if self.published else None,
        )


class Event(Body):
    id: Id
    """An event counts once per id, so a batch can safely be sent again."""
    type: Literal["impression", "click", "pageview"]
    user: User | None = None
    article: Id
    time: Time | None = None
    """A time in the future is taken as now."""
    request_id: Id | None = None

    def for_store(self, received: int) -> NewEvent:
        kind = EVENT_TYPES.index(self.type)
        time = min(to_time(self.time), received) if self.time else received
        return NewEvent(self.id, kind, self.user or None, self.article, time, self.request_id)


class ListRequest(Body):
    user: User | None = None
    history: Ids | None = None
    """Oldest first. It takes the place of the reads that the server knows of."""
    time: Time | None = None
    market: Name | None = None
    personalize: bool = True
    """If false, the reader is not looked up, not put in a flight, and not recorded."""

    @property
    def reader(self) -> str | None:
        """The user, unless the request is anonymous or must be treated so."""
        return self.user if self.user and self.personalize else None


class Recommend(ListRequest):
    k: int = Field(10, ge=1, le=MAX_K)
    categories: Names | None = None
    exclude: Ids | None = None
    cursor: Annotated[str, Field(max_length=MAX_CURSOR)] | None = None
    """From the page before."""


class Rank(ListRequest):
    candidates: Ids


@dataclass
class Answer:
    request_id: str
    model: str
    arm: str | None
    protocol: str
    items: list[Item]
    cursor: str | None
