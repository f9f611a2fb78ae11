"""95% intervals. With `n_tests`, Bonferroni's rule makes that many hold all at once."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

ALPHA = 0.05

Floats = NDArray[np.float64]


class Interval(NamedTuple):
    value: Floats
    low: Floats
    high: Floats


Method = Callable[[Floats, int], Interval]


def paired_proportions(changes: Floats, n_tests: int) -> Interval:
    """For changes of -1, 0 or 1 along axis 0. Bonett and Price's interval suits small counts."""
    n = len(changes) + 2
    gained, lost = (((changes == sign).sum(0) + 1) / n for sign in (1, -1))
    centre = gained - lost
    margin = stats.norm.isf(ALPHA / 2 / n_tests) * np.sqrt((gained + lost - centre**2) / n)
    return Interval(
        changes.mean(0), np.maximum(centre - margin, -1), np.minimum(centre + margin, 1)
    )


def mean(values: Floats, n_tests: int = 1) -> Interval:
    """Student's interval along axis 0. It is NaN for a single value."""
    centre = values.mean(0)
    if len(values) < 2:
        return Interval(centre, centre * np.nan, centre * np.nan)
    error = values.std(0, ddof=1) / np.sqrt(len(values))
    margin = stats.t.isf(ALPHA / 2 / n_tests, len(values) - 1) * error
    return Interval(centre, centre - margin, centre + margin)


def ratio_terms(numerators: Floats, denominators: Floats) -> Floats:
    """One term a question, whose mean and spread are those of the ratio of the two means.

    This is the delta method. Unlike a mean of ratios, no small denominator can dominate it.
    """
    scale = denominators.mean(0)
    ratio = numerators.mean(0) / scale
    terms: Floats = ratio + (numerators - ratio * denominators) / scale
    return terms
