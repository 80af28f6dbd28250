"""The parts of an explanation that only the model itself can give."""

from dataclasses import dataclass

WordWeights = list[tuple[str, float]]  # each token as the text spells it, and its weight


@dataclass(frozen=True)
class Contribution:
    """One input's part in a score. Parts with the same signal and group are shown as their sum.

    Attributes:
        signal: What the input is, in words that an editor can read.
        group: The kind of input that it is.
        contribution: What it adds to the score.

    Example:
        >>> Contribution("reads in the last hour", "reads", 0.4)
    """

    signal: str
    group: str
    contribution: float


@dataclass(frozen=True)
class HeatMap:
    """How strongly each token of a past click matches each token of a candidate.

    Attributes:
        level: The map's title.
        read: The tokens of the past click, one per row.
        candidate: The tokens of the candidate, one per column.
        values: The rows.

    Example:
        >>> HeatMap("Words", read=["storm"], candidate=["rain", "today"], values=[[0.8, 0.1]])
    """

    level: str
    read: list[str]
    candidate: list[str]
    values: list[list[float]]
