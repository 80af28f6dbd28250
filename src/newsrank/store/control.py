"""All that editors and operators have set, as of one moment."""

from dataclasses import dataclass, field

from sqlalchemy import Connection

from newsrank.store.flights import Flight, running_flights
from newsrank.store.models import DEFAULT_MARKET, StoredModel, deployed_versions, known_models
from newsrank.store.rules import StoredRule, rules_in_force


@dataclass(frozen=True, eq=False)
class Control:
    """Everything in it is in order, the oldest first."""

    rules: list[StoredRule] = field(default_factory=list)  # in force when they were read
    models: dict[str, StoredModel] = field(default_factory=dict)  # by version
    deployments: dict[str, list[str]] = field(default_factory=dict)  # each market's versions
    flights: list[Flight] = field(default_factory=list)  # running

    @property
    def served(self) -> dict[str, str]:
        """The version of each market that has a deployment."""
        return {market: versions[-1] for market, versions in self.deployments.items()}

    @property
    def versions_in_use(self) -> set[str]:
        """Those that are served, or are in a running flight."""
        versions = set(self.served.values())
        for flight in self.flights:
            versions.update(arm.version for arm in flight.arms)
        return versions

    def versions_for(self, market: str) -> list[str]:
        """The market's own deployments, or else the default ones, or else the first market's."""
        if market in self.deployments:
            return self.deployments[market]
        if DEFAULT_MARKET in self.deployments:
            return self.deployments[DEFAULT_MARKET]
        return next(iter(self.deployments.values()))


def read_control(db: Connection) -> Control:
    # A model is added before it is deployed or flown. Read last, the models lack no version.
    deployments = deployed_versions(db)
    flights = running_flights(db)
    return Control(rules_in_force(db), known_models(db), deployments, flights)
