"""What a site sends, and the lists that it gets back. The docstrings appear in `/docs`."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from newsrank.core.errors import NotFound
from newsrank.core.time import to_datetime, to_time
from newsrank.data.events import EVENT_TYPES
from newsrank.data.limits import MAX_LIST, MAX_PAGED, NO_NUL, Body, Id, Name, Time
from newsrank.store.answers import Item
from newsrank.store.articles import ArticleEdit, StoredArticle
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
    updated: Time | None = None
    """When it last became news again, as a live blog does. Its age counts from then."""
    expires: Time | None = None
    """It is shown until then, however old, and not after. Here and in `updated`, null removes."""

    def for_store(self) -> ArticleEdit:
        sent = [name for name in ("updated", "expires") if name in self.model_fields_set]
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
            updated=to_time(self.updated) if self.updated else None,
            expires=to_time(self.expires) if self.expires else None,
            cleared=tuple(name for name in sent if getattr(self, name) is None),
        )


@dataclass
class ArticleAnswer:
    """An article as the server has it, under its own id."""

    id: str
    title: str
    category: str
    subcategory: str
    abstract: str
    entities: list[str]
    url: str
    market: str
    published: datetime | None
    updated: datetime | None
    expires: datetime | None

    @staticmethod
    def of(article: StoredArticle | None) -> "ArticleAnswer":
        if article is None or article.deleted:
            raise NotFound("There is no article with this id, or it was deleted.")
        return ArticleAnswer(
            id=article.id,
            title=article.title,
            category=article.category,
            subcategory=article.subcategory,
            abstract=article.abstract,
            entities=list(article.entities),
            url=article.url,
            market=article.market,
            published=None if article.born is None else to_datetime(article.born),
            updated=None if article.updated is None else to_datetime(article.updated),
            expires=None if article.expires is None else to_datetime(article.expires),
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
