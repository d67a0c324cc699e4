"""Detection of quantities whose posterior equals their prior. scipy's KS test is too slow to import."""

import numpy as np

from popinfer.utils.arrays import Array, Columns

MAX_CDF_DISTANCE = 0.1


def find_unconstrained(posterior_draws: Columns, prior_draws: Columns) -> list[str]:
    """The names whose posterior and prior CDFs differ by less than `MAX_CDF_DISTANCE` everywhere."""
    return [
        name
        for name, values in posterior_draws.items()
        if name in prior_draws
        and len(np.unique(prior_draws[name])) > 1
        and _compute_cdf_distance(np.ravel(values), prior_draws[name]) < MAX_CDF_DISTANCE
    ]


def _compute_cdf_distance(first: Array, second: Array) -> float:
    """The Kolmogorov-Smirnov statistic. NaN, as for a star that does not exist, sorts above every value."""
    pooled = np.concatenate([first, second])
    cdfs = [np.searchsorted(np.sort(each), pooled, "right") / len(each) for each in (first, second)]
    return float(np.abs(cdfs[0] - cdfs[1]).max())
