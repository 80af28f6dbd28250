"""The admin routes' bodies and parameters. Those of the site's routes are in `messages`."""

from typing import Annotated

from fastapi import Path
from pydantic import Field

from newsrank.data.limits import Body, Name
from newsrank.data.rules import Rule
from newsrank.serving.flights.plans import Slug
from newsrank.serving.messages import Line
from newsrank.store.models import DEFAULT_MARKET

SEQ_LIMIT = 2**63  # the ids of rules and flights are below it

RuleId = Annotated[int, Path(ge=0, lt=SEQ_LIMIT)]
FlightName = Annotated[Slug, Path()]


class SignedRule(Rule):
    author: Annotated[Name, Field(min_length=1)]


class Promotion(Body):
    arm: Slug


class InMarket(Body):
    market: Name = DEFAULT_MARKET
    """By default, all markets that have no model of their own."""


class Swap(InMarket):
    path: Annotated[Line, Field(min_length=1)]
    """A model's folder, which every worker can read."""
    serve: bool = True
    """If false, the model only becomes available to flights."""
