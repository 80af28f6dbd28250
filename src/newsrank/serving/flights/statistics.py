"""Intervals for a gain that stay valid however often one looks.

They are the asymptotic confidence sequence of Waudby-Smith et al. (arXiv 2103.06476): the usual interval, with 1.96
replaced by a factor that depends on the number of readers. A gain is a ratio of ratios, so its error comes from the
delta method on the log scale, with the reader as the unit.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtri

from newsrank.core.ragged import Array

ALPHA, POWER = 0.05, 0.8
SCALE = 1000  # readers; the factor is smallest, near 3, at about ten times this
MIN_ACTIVE = 20  # readers with a count, per arm; with fewer the normal approximation is poor


def factor(readers: float, alpha: float) -> float:
    r = readers / SCALE
    return float(np.sqrt((1 + 1 / r) * np.log((1 + r) / alpha**2)))


@dataclass(frozen=True)
class Rate:
    """A sum over readers, per reader or per another such sum."""

    value: float
    log_variance: float
    readers: int

    @staticmethod
    def of(counts: Array, per: Array | None = None) -> "Rate":
        per = np.ones(len(counts)) if per is None else per
        value = counts.sum() / per.sum() if per.any() else 0.0
        if np.count_nonzero(counts) < MIN_ACTIVE or not value:
            return Rate(float(value), np.inf, len(counts))
        return Rate(
            float(value),
            float(np.square(counts - value * per).sum() / counts.sum() ** 2),
            len(counts),
        )


def gain(control: Rate, arm: Rate, alpha: float = ALPHA) -> dict[str, float | None]:
    """Relative to the control: 0.08 is 8% more. `low` and `high` are None while there is too little to say."""
    ratio = arm.value / control.value if control.value else None
    error = np.sqrt(control.log_variance + arm.log_variance)
    if ratio is None or not np.isfinite(error):
        return {"gain": None if ratio is None else ratio - 1, "low": None, "high": None}
    width = factor(control.readers + arm.readers, alpha) * error
    return {
        "gain": ratio - 1,
        "low": float(ratio * np.exp(-width) - 1),
        "high": float(ratio * np.exp(width) - 1),
    }


def readers_needed(control: Rate, arm: Rate, wanted: float, alpha: float = ALPHA) -> int | None:
    """In the two arms together, to find a true gain of `wanted` with `POWER`, if readers go on behaving as so far."""
    spread = (control.log_variance + arm.log_variance) * (control.readers + arm.readers)
    if not 0 < spread < np.inf:
        return None

    def shortfall(log_readers: float) -> float:
        return (
            np.log1p(wanted) * np.sqrt(np.exp(log_readers) / spread)
            - factor(np.exp(log_readers), alpha)
            - ndtri(POWER)
        )

    return int(np.exp(brentq(shortfall, -20, 60))) + 1
