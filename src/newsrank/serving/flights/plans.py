"""A flight as it is asked for, and the model versions that its arms stand for."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from newsrank.core.errors import unknown
from newsrank.data.limits import Body, Name
from newsrank.serving.messages import Names
from newsrank.serving.state.versions import BASELINES, EXTERNAL
from newsrank.store.control import Control
from newsrank.store.flights import FlightArm

Slug = Annotated[str, Field(pattern=r"^\w[\w.@+-]{0,99}$")]


class Arm(Body):
    name: Slug
    model: Name
    """A model's name, `trending`, `popular`, `recent`, `random`, or `external` for the site's own
    box."""
    share: float = Field(gt=0, le=1e6)
    """Shares are taken relative to their sum."""


class FlightPlan(Body):
    markets: Names | None = None
    arms: list[Arm] = Field(min_length=2, max_length=10)
    """The first is the control."""

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        if len({arm.name for arm in self.arms}) < len(self.arms):
            raise ValueError("two arms have the same name")
        return self


def resolve_arms(plan: FlightPlan, control: Control) -> list[FlightArm]:
    """Fixes each arm's version, and scales the shares to add up to 1."""
    total_share = sum(arm.share for arm in plan.arms)
    return [
        FlightArm(arm.name, arm.model, _version_named(arm.model, control), arm.share / total_share)
        for arm in plan.arms
    ]


def _version_named(name: str, control: Control) -> str:
    """A version stands for itself, and a name for its newest version."""
    if name in control.models:
        return name
    versions = {builtin: builtin for builtin in (*BASELINES, EXTERNAL)}
    versions |= {model.name: model.version for model in control.models.values()}
    if name not in versions:
        raise unknown("model", name, versions)
    return versions[name]


def model_choices(control: Control) -> list[str]:
    """The names that an arm may give, those of the site's own models first."""
    own = [model.name for model in control.models.values()]
    return list(dict.fromkeys([*own, *BASELINES, EXTERNAL]))
