"""An article as the store keeps it, and what each source may change of it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

from sqlalchemy import Row

from newsrank.core.time import ALWAYS, NEVER
from newsrank.data.articles import TEXT, TIMES
from newsrank.store.articles.pages import is_feed_id

Source = Literal["put", "feed", "dataset"]
_CONTENT = (*TEXT, "entities", "mentions")
_STATED = (*_CONTENT, *TIMES)
_HEADLINE = ("title", "abstract")
# Feeds of several markets may carry one article, so none of them says which it belongs to.
_SHARED_BY_COPIES = tuple(name for name in _CONTENT if name != "market")


class StoredArticle(NamedTuple):
    id: str
    seq: int = 0  # of its last change
    title: str = ""
    abstract: str = ""
    category: str = ""
    subcategory: str = ""
    url: str = ""
    market: str = ""
    entities: Sequence[str] = ()
    mentions: Sequence[str] = ()
    published: int | None = None  # it is embargoed until then
    born: int | None = None  # `published`, or else when it arrived; None if only a log can tell
    updated: int | None = None
    expires: int | None = None
    deleted: bool = False
    same_as: str | None = None  # if set, `id` is only another id of that article


class ArticleEdit(NamedTuple):
    """A field that is None keeps its value, unless `cleared` names it."""

    id: str
    title: str | None = None
    abstract: str | None = None
    category: str | None = None
    subcategory: str | None = None
    url: str | None = None
    market: str | None = None
    entities: list[str] | None = None
    mentions: list[str] | None = None
    published: int | None = None
    updated: int | None = None
    expires: int | None = None
    cleared: tuple[str, ...] = ()

    def given(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if getattr(self, name) is not None]


@dataclass
class ArticleRow:
    """An article, with where its fields came from. Workers follow only the article."""

    COLUMNS: ClassVar = (*StoredArticle._fields, "source", "put_fields", "as_of", "page")

    article: StoredArticle
    source: Source | None = None  # who gave it its id, if that is known
    put_fields: Sequence[str] = ()  # no feed changes these
    as_of: int = ALWAYS  # no dataset from before then changes its fields
    page: int | None = None  # see `page_key`

    @staticmethod
    def of(row: Row) -> "ArticleRow":
        *fields, source, put_fields, as_of, page = row
        as_of = ALWAYS if as_of is None else as_of
        return ArticleRow(StoredArticle._make(fields), source, put_fields or (), as_of, page)

    def columns(self) -> dict[str, object]:
        values = (*self.article, self.source, self.put_fields, self.as_of, self.page)
        return dict(zip(self.COLUMNS, values, strict=True))

    def take_put(self, edit: ArticleEdit, time: int) -> None:
        self._arrive(time)
        given = edit.given(_STATED)
        self._copy(edit, given)
        self._set(**dict.fromkeys(edit.cleared))
        if edit.published is not None:
            self._set(born=edit.published)
        elif self.article.published is None and edit.updated is not None:
            self._set(born=min(self.article.born or NEVER, edit.updated))  # it was out by then
        self.source = "put"
        self.put_fields = sorted({*self.put_fields, *given, *edit.cleared})
        self.as_of = time

    def take_feed_entry(self, entry: ArticleEdit, time: int) -> None:
        before = self.article
        is_new = self._arrive(time)
        if entry.id == self.article.id:
            self.source = self.source or "feed"
            self._copy(entry, self._not_put(entry.given(_CONTENT)))
        else:
            self._fill_blanks(entry, _SHARED_BY_COPIES)
            if self.source == "dataset":
                self._copy(entry, entry.given(_HEADLINE))

        # Feeds stamp new dates on old entries, so theirs can only make an article older.
        may_date = self.article.published is None or self.source == "feed"
        born = self.article.born
        latest = NEVER if is_new or born is None else born
        if may_date and entry.published is not None and entry.published < latest:
            self._set(published=entry.published, born=entry.published)
        if self.article != before:
            self.as_of = time

    def take_dataset_row(self, given: StoredArticle, as_of: int) -> None:
        """A blank in a dataset erases nothing, and no dataset undoes a takedown."""
        if self._is_blank and self.source is None:
            self.source = "feed" if is_feed_id(given.id) else "dataset"
            is_deleted = given.deleted or self.article.deleted
            self.article = given._replace(born=given.published, deleted=is_deleted)
            self.as_of = as_of
            return
        is_newer = as_of >= self.as_of
        if given.deleted and (is_newer or self.source == "feed"):
            self._set(deleted=True)

        published = self.article.published
        if is_newer and given.id == self.article.id:
            self._copy(given, [name for name in _STATED if getattr(given, name)])
            self.as_of = as_of
        else:
            self._fill_blanks(given, (*_SHARED_BY_COPIES, *TIMES))
        if self.article.published != published:
            self._set(born=self.article.published)

    def absorb(self, copies: Sequence["ArticleRow"]) -> None:
        """Takes what it lacks from feeds' copies of itself, whose ids then stand for it."""
        for copy in copies:
            other = copy.article
            self._fill_blanks(other, (*_SHARED_BY_COPIES, "updated", "expires"))
            self._set(deleted=self.article.deleted or other.deleted)
            if self.article.published is None and self._is_younger_than(other):
                self._set(published=other.published, born=other.born)
            copy._set(same_as=self.article.id)
            copy.page = None

    def take_market_of(self, copies: Sequence["ArticleRow"]) -> None:
        """As an edit keeps the market that it leaves out, if the copies agree on one."""
        if len({copy.article.market for copy in copies}) == 1:
            self._fill_blanks(copies[0].article, ["market"])

    @property
    def _is_blank(self) -> bool:
        """It is new, or was deleted before it was ever described."""
        return not self.article.title and self.article.born is None

    def _arrive(self, time: int) -> bool:
        """Dates it if it is new, and returns whether it is."""
        is_new = self._is_blank
        if is_new:
            self._set(born=time)
        return is_new

    def _is_younger_than(self, other: StoredArticle) -> bool:
        if self.article.born is None:
            return other.published is not None
        return other.born is not None and other.born < self.article.born

    def _not_put(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self.put_fields]

    def _fill_blanks(self, other: ArticleEdit | StoredArticle, names: Iterable[str]) -> None:
        blank = [name for name in self._not_put(names) if not getattr(self.article, name)]
        self._copy(other, [name for name in blank if getattr(other, name)])

    def _copy(self, other: ArticleEdit | StoredArticle, names: Iterable[str]) -> None:
        self._set(**{name: getattr(other, name) for name in names})

    def _set(self, **values: object) -> None:
        if values:
            self.article = self.article._replace(**values)  # type: ignore[arg-type]
