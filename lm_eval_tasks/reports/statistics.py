"""Intervals and tests. All intervals are 95%."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import binom, norm
from statsmodels.stats.multitest import multipletests
from statsmodels.stats.proportion import proportion_confint

ALPHA = 0.05
Array = NDArray[Any]


def wilson_interval(share: ArrayLike, count: ArrayLike) -> tuple[Array, Array]:
    """Unlike share ± 1.96 standard errors, it holds near 0, where small models score."""
    share, count = np.asarray(share, dtype=float), np.asarray(count, dtype=float)
    low, high = proportion_confint(share * count, count, alpha=ALPHA, method="wilson")
    return np.clip(low, 0, share), np.clip(high, share, 1)


def mcnemar_p(only_first: ArrayLike, only_second: ArrayLike) -> Array:
    """The exact two-sided test, from how many questions each run alone got right."""
    fewer = np.minimum(only_first, only_second)
    return np.asarray(np.minimum(1.0, 2 * binom.cdf(fewer, np.add(only_first, only_second), 0.5)))


def holm(p_values: Array) -> Array:
    return np.asarray(multipletests(p_values, method="holm")[1]) if len(p_values) else p_values


def drift(true: Array, answered: Array) -> dict[str, float]:
    """How late the answered years are, beside the same answers dealt to the questions at random.

    The shuffled figures are exact means over all shuffles. `excess` is late minus early, less the
    same for the shuffle. It is 0 for a model that always names one year, and also for one that
    knows some answers and names one year for the rest.
    """
    true_years, true_index, true_counts = np.unique(true, return_inverse=True, return_counts=True)
    years, index, counts = np.unique(answered, return_inverse=True, return_counts=True)
    size = len(true)
    errors = answered - true
    shuffled_errors = years[:, None] - true_years[None, :]
    weights = np.outer(counts, true_counts)
    signs = np.sign(shuffled_errors)
    # Each question's influence on the excess, through its own pair and through both margins.
    against_all_events = (signs @ true_counts / size)[index]
    against_all_answers = (counts @ signs / size)[true_index]
    influence = np.sign(errors) - against_all_events - against_all_answers
    excess = float(np.mean(np.sign(errors) - against_all_events))
    margin = norm.isf(ALPHA / 2) * influence.std(ddof=1) / size**0.5 if size > 1 else np.nan
    wrong_years, wrong_counts = np.unique(answered[errors != 0], return_counts=True)
    return {
        "answers_with_year": size,
        "late": float(np.mean(errors > 0)),
        "early": float(np.mean(errors < 0)),
        "median_error": float(np.median(errors)),
        "shuffled_late": weights[signs > 0].sum() / size**2,
        "shuffled_early": weights[signs < 0].sum() / size**2,
        "shuffled_median_error": float(
            np.quantile(
                shuffled_errors.ravel(), 0.5, weights=weights.ravel(), method="inverted_cdf"
            )
        ),
        "excess": excess,
        "excess_low": excess - margin,
        "excess_high": excess + margin,
        "favourite_wrong_year": wrong_years[wrong_counts.argmax()] if errors.any() else np.nan,
        "favourite_share": wrong_counts.max() / wrong_counts.sum() if errors.any() else np.nan,
    }
