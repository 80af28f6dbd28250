"""An editor's rule, as the API takes it, the store keeps it and an export carries it."""

from typing import Literal, NamedTuple, Self

from pydantic import Field, model_validator

from newsrank.data.limits import MAX_LIST, MAX_PAGED, Body, Id, Name, Time

RuleKind = Literal["pin", "block", "boost", "cap", "max_age", "one_per_story"]


class _Fields(NamedTuple):
    required: set[str]
    optional: set[str]


_FIELDS_BY_KIND: dict[RuleKind, _Fields] = {
    "pin": _Fields(required={"article", "position"}, optional=set()),
    "block": _Fields(required=set(), optional={"article", "section"}),
    "boost": _Fields(required=set(), optional={"article", "section", "weight"}),
    "cap": _Fields(required={"limit"}, optional={"section"}),
    "max_age": _Fields(required={"hours"}, optional={"section"}),
    "one_per_story": _Fields(required=set(), optional=set()),
}
_FIELDS_OF_ANY_KIND = {"kind", "author", "market", "expires"}


class Rule(Body):
    kind: RuleKind
    article: Id | None = None
    section: Name | None = None
    """A category. A cap or an age limit without one applies to every section."""
    market: Name | None = None
    position: int | None = Field(None, ge=1, le=MAX_PAGED)
    """Of a pin, from 1."""
    weight: float | None = Field(None, ge=-10, le=10)
    """Of a boost: added to the score, in standard deviations of the list's scores. Default: 1."""
    limit: int | None = Field(None, ge=0, le=MAX_LIST)
    """Of a cap: the most articles of one section on a page."""
    hours: float | None = Field(None, gt=0, le=1e6)
    """Of an age limit."""
    expires: Time | None = None

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        fields = _FIELDS_BY_KIND[self.kind]
        given = {name for name, value in self if value is not None} - _FIELDS_OF_ANY_KIND
        targets = given & {"article", "section"}
        if self.kind in ("block", "boost") and len(targets) != 1:
            raise ValueError(f"a {self.kind} needs either an article or a section")
        lacking = fields.required - given
        if lacking:
            raise ValueError(f"a {self.kind} needs the field {min(lacking)}")
        extra = given - fields.required - fields.optional
        if extra:
            raise ValueError(f"a {self.kind} takes no {min(extra)}")
        return self
