"""Intervals for a gain that stay valid however often one looks.

They are the asymptotic confidence sequence of Waudby-Smith et al. (arXiv 2103.06476): the usual
interval, with 1.96 replaced by a factor that depends on the number of readers. A gain is a ratio
of ratios, so its error comes from the delta method on the log scale, with the reader as the unit.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import chdtrc, ndtri

from newsrank.core.ragged import Array

ALPHA = 0.05
POWER = 0.8
SCALE = 1000  # readers; the critical value is smallest, near 3, at about ten times this
MIN_ACTIVE = 20  # readers with a count, per arm; with fewer the normal approximation is poor
_LOG_READERS_SEARCHED = (-20, 60)


@dataclass(frozen=True)
class Rate:
    """A sum over readers, per reader or per another such sum."""

    value: float
    log_variance: float  # of the value's logarithm; infinite while too few readers have a count
    readers: int

    @staticmethod
    def of(counts: Array, per: Array | None = None) -> "Rate":
        """`counts` and `per` have a number for each reader."""
        readers = len(counts)
        if per is None:
            per = np.ones(readers)
        value = float(counts.sum() / per.sum()) if per.any() else 0.0
        if np.count_nonzero(counts) < MIN_ACTIVE or not value:
            return Rate(value, np.inf, readers)
        residuals = counts - value * per
        log_variance = np.square(residuals).sum() / counts.sum() ** 2
        return Rate(value, float(log_variance), readers)


class Gain(NamedTuple):
    """Relative to the control: 0.08 is 8% more."""

    estimate: float | None  # None while the control's rate is 0
    low: float | None = None  # None while there is too little to say
    high: float | None = None


def critical_value(readers: float, alpha: float) -> float:
    """How many standard errors an interval reaches to each side."""
    scaled = readers / SCALE
    return float(np.sqrt((1 + 1 / scaled) * np.log((1 + scaled) / alpha**2)))


def gain(control: Rate, arm: Rate, alpha: float = ALPHA) -> Gain:
    if not control.value:
        return Gain(None)
    ratio = arm.value / control.value
    standard_error = np.sqrt(control.log_variance + arm.log_variance)
    if not np.isfinite(standard_error):
        return Gain(ratio - 1)
    reach = critical_value(control.readers + arm.readers, alpha) * standard_error
    low = float(ratio * np.exp(-reach) - 1)
    high = float(ratio * np.exp(reach) - 1)
    return Gain(ratio - 1, low, high)


def readers_needed(control: Rate, arm: Rate, wanted: float, alpha: float = ALPHA) -> int | None:
    """In the two arms together, to find a true gain of `wanted` with the chance `POWER`.

    It takes readers to go on behaving as so far, and is None while there is too little to say.
    """
    readers_so_far = control.readers + arm.readers
    variance_per_reader = (control.log_variance + arm.log_variance) * readers_so_far
    if not 0 < variance_per_reader < np.inf:
        return None

    def surplus(log_readers: float) -> float:
        readers = np.exp(log_readers)
        expected_z = np.log1p(wanted) * np.sqrt(readers / variance_per_reader)
        return expected_z - critical_value(readers, alpha) - ndtri(POWER)

    log_readers = brentq(surplus, *_LOG_READERS_SEARCHED)
    return int(np.exp(log_readers)) + 1


def sample_ratio_p(sizes: Array, shares: Array) -> float:
    """The chance that arms' sizes stray this far from their shares, by Pearson's chi-squared."""
    readers = sizes.sum()
    if not readers:
        return 1.0
    expected = shares * readers
    chi_squared = np.sum((sizes - expected) ** 2 / expected)
    return float(chdtrc(len(sizes) - 1, chi_squared))
