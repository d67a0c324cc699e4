"""Wald's sequential probability ratio test for a bias of 1σ in any one parameter."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from popinfer.calibration.ranks import compute_normal_scores

# The log-likelihood ratio at which a bias is excluded. A true bias reaches it with a probability of 6%.
EXCLUSION_THRESHOLD = -2.2


def decide_bias(
    ranks: Mapping[str, Sequence[float]], false_alarm_probability: float
) -> Literal["biased", "unbiased", "undecided"]:
    """The test's decision on the trials so far. It may be called after every trial.

    By Ville's inequality, uniform ranks ever give "biased" with at most `false_alarm_probability`.
    """
    scores = compute_normal_scores(np.array(list(ranks.values())))
    # A row for each sign of each parameter: ln of the likelihood ratio of N(±1, 1) to N(0, 1), by trial.
    log_ratios = np.cumsum(np.concatenate([scores, -scores]) - 0.5, axis=1)
    if log_ratios.max() > np.log(len(log_ratios) / false_alarm_probability):
        return "biased"
    return "unbiased" if np.all(log_ratios.min(axis=1) < EXCLUSION_THRESHOLD) else "undecided"
