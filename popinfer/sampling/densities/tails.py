"""A coordinate-wise transform that makes skewed and heavy tails closer to normal."""

import numpy as np

from popinfer.utils.arrays import Array

POWERS = np.linspace(0.1, 1, 7)  # at most 1: a higher power would shorten a tail that is only undersampled
POWER_PENALTY = 4.0  # on ln L at power 0; regularizes fits to few points toward the identity


class YeoJohnsonTransform:
    """Yeo and Johnson's (2000) transform, with a separate power for each side of the median."""

    def __init__(self, points: Array, weights: Array) -> None:
        weights = weights / weights.sum()
        self._center = np.quantile(points, 0.5, axis=0, weights=weights, method="inverted_cdf")
        self._scale = 0.5 * np.sqrt(weights @ (points - self._center) ** 2) + 1e-100
        above, logs = self._split_offsets(points)
        sides = np.array([~above, above]) * weights[:, None]
        candidates = np.expm1(POWERS[:, None, None] * logs) / POWERS[:, None, None]
        # The likelihood of a normal fit, for every pair of powers: (below, above, coordinate).
        first = np.einsum("snd,pnd->spd", sides, candidates)
        second = np.einsum("snd,pnd->spd", sides, candidates**2)
        shift = (POWERS - 1)[:, None]
        gain = shift * (sides * logs).sum(axis=1)[:, None] - POWER_PENALTY * (weights @ weights) * shift**2
        variance = second[0][:, None] + second[1] - (first[1] - first[0][:, None]) ** 2
        log_likelihood = gain[0][:, None] + gain[1] - 0.5 * np.log(variance + 1e-100)
        best = log_likelihood.reshape(-1, len(self._scale)).argmax(axis=0)
        self._lower_powers, self._upper_powers = POWERS[best // len(POWERS)], POWERS[best % len(POWERS)]

    def _split_offsets(self, points: Array) -> tuple[Array, Array]:
        offsets = (points - self._center) / self._scale
        return offsets > 0, np.log1p(np.abs(offsets))

    def transform(self, points: Array) -> tuple[Array, Array]:
        """The transformed points, and ln of the Jacobian."""
        above, logs = self._split_offsets(points)
        powers = np.where(above, self._upper_powers, self._lower_powers)
        transformed = np.where(above, 1, -1) * np.expm1(powers * logs) / powers
        return transformed, ((powers - 1) * logs).sum(axis=1) - np.log(self._scale).sum()

    def invert(self, transformed: Array) -> Array:
        powers = np.where(transformed > 0, self._upper_powers, self._lower_powers)
        distances = np.expm1(np.log1p(powers * np.abs(transformed)) / powers)
        return self._center + self._scale * np.sign(transformed) * distances
