"""A volume-preserving transform that removes nonlinear correlations."""

import functools
import itertools
from dataclasses import dataclass

import numpy as np
from scipy import special

from popinfer.utils.arrays import Array

TERM_PENALTY = 12.0  # the χ² reduction required of each additional term
MAX_TERMS = 24
MIN_GAIN = 0.03  # nats per point
MAX_FULL_CUBIC_DIMENSIONS = 9  # with more, the only cubic terms are pure cubes


@dataclass
class _Shear:
    """A polynomial that predicts coordinate `axis`. Each row of `terms` indexes three factors."""

    axis: int
    terms: Array
    coefficients: Array

    def __call__(self, factor_rows: Array) -> Array:
        return self.coefficients @ _multiply_factors(factor_rows, self.terms)


class PolynomialShearTransform:
    """Subtracts from each coordinate in turn its cubic regression on the remaining coordinates.

    The regressors are the priors' CDFs. Under uniform priors these are the physical parameters, in which
    degeneracies are simplest, and they are bounded, so the polynomials cannot diverge.
    """

    def __init__(self, points: Array, weights: Array) -> None:
        weights = weights / weights.sum()
        self._dimensions = points.shape[1]
        features = np.hstack([points, special.ndtr(points)])
        self._center = weights @ features
        self._scale = np.sqrt(weights @ (features - self._center) ** 2) + 1e-14
        regression = _Regression(self._compute_factors(points), weights)
        self._shears: list[_Shear] = []
        remaining = list(range(self._dimensions))
        gains = dict.fromkeys(remaining, np.inf)
        while len(remaining) > 1:
            # A coordinate with no gain is not refitted: fewer regressors rarely increase the gain.
            fits = {axis: regression.fit(axis, remaining) for axis in remaining if gains[axis] > MIN_GAIN}
            gains |= {axis: gain for axis, (gain, _) in fits.items()}
            best = max(remaining, key=gains.__getitem__)
            if gains[best] <= MIN_GAIN:
                break
            self._shears.append(fits[best][1])
            remaining.remove(best)
        # Decorrelate the remaining coordinates linearly, so that their tails can be transformed separately.
        while len(remaining) > 1:
            self._shears.append(regression.fit_linear(remaining.pop(), remaining))

    def transform(self, points: Array) -> Array:
        factor_rows, sheared = self._compute_factors(points), points.copy()
        for shear in self._shears:
            sheared[:, shear.axis] -= self._scale[shear.axis] * shear(factor_rows)
        return sheared

    def invert(self, sheared: Array) -> Array:
        points = sheared.copy()
        factor_rows = self._compute_factors(points)
        for shear in reversed(self._shears):
            points[:, shear.axis] += self._scale[shear.axis] * shear(factor_rows)
            rows, values = np.array([shear.axis, shear.axis + self._dimensions]), points[:, shear.axis]
            features = np.array([values, special.ndtr(values)])
            factor_rows[1 + rows] = (features - self._center[rows, None]) / self._scale[rows, None]
        return points

    def _compute_factors(self, points: Array) -> Array:
        """Rows of 1, the standardised coordinates and their standardised CDFs."""
        features = np.concatenate([points.T, special.ndtr(points.T)])
        return np.vstack([np.ones(len(points)), (features - self._center[:, None]) / self._scale[:, None]])


class _Regression:
    """Weighted least squares with forward selection of terms, scored by leave-one-out residuals."""

    def __init__(self, factor_rows: Array, weights: Array) -> None:
        self._dimensions = len(factor_rows) // 2
        self._terms = _enumerate_terms(self._dimensions)
        self._axes = np.where(self._terms == 0, -1, (self._terms - 1) % self._dimensions)
        self._values = _multiply_factors(factor_rows, self._terms) * np.sqrt(weights)
        self._gram = self._values @ self._values.T
        self._size = 1 / (weights @ weights)

    def fit(self, axis: int, remaining: list[int]) -> tuple[float, _Shear]:
        """The best polynomial for `axis` in the other coordinates, and its gain over a linear fit."""
        others = [other for other in remaining if other != axis]
        linear = [0, *(1 + other for other in others)]
        usable = np.asarray(np.isin(self._axes, [-1, *others]).all(axis=1))
        selected = self._select_terms(1 + axis, linear, usable)
        if len(selected) <= len(linear):
            return 0.0, _Shear(axis, self._terms[:0], np.empty(0))
        coefficients, error = self._solve(1 + axis, selected)
        gain = 0.5 * np.log(self._solve(1 + axis, selected[: len(linear)])[1] / error)
        return gain, _Shear(axis, self._terms[selected], coefficients)

    def fit_linear(self, axis: int, others: list[int]) -> _Shear:
        usable = np.zeros(len(self._terms), dtype=bool)
        usable[[1 + other for other in others]] = True
        selected = self._select_terms(1 + axis, [0], usable)
        return _Shear(axis, self._terms[selected], self._solve(1 + axis, selected)[0])

    def _select_terms(self, target: int, linear: list[int], usable: Array) -> list[int]:
        """Forward selection, as a pivoted Cholesky factorization of the Gram matrix."""
        gram = self._gram
        covariances, variances = gram[target].copy(), np.diag(gram).copy()
        floor = 1e-9 * variances + 1e-30
        factors = np.zeros((len(linear) + min(MAX_TERMS, int(self._size / 8)), len(gram)))
        selected: list[int] = []
        for step in range(len(factors)):
            if step < len(linear):
                term = linear[step]
            else:
                gains = np.where(
                    usable & (variances > floor), covariances**2 / np.maximum(variances, floor), 0
                )
                term = int(gains.argmax())
                if self._size * gains[term] <= TERM_PENALTY * max(variances[target], 1e-12):
                    break
            if variances[term] <= floor[term]:
                return []
            factors[step] = (gram[term] - factors[:step, term] @ factors[:step]) / np.sqrt(variances[term])
            covariances -= factors[step, target] * factors[step]
            variances -= factors[step] ** 2
            selected.append(term)
        return selected

    def _solve(self, target: int, selected: list[int]) -> tuple[Array, float]:
        values = self._values[selected]
        inverse = np.linalg.inv(self._gram[np.ix_(selected, selected)]) @ values
        coefficients = inverse @ self._values[target]
        leverage = np.minimum(np.einsum("kn,kn->n", inverse, values), 0.999)
        residuals = (self._values[target] - coefficients @ values) / (1 - leverage)
        return coefficients, float(residuals @ residuals) + 1e-30


def _multiply_factors(factor_rows: Array, terms: Array) -> Array:
    return factor_rows[terms[:, 0]] * factor_rows[terms[:, 1]] * factor_rows[terms[:, 2]]


@functools.cache
def _enumerate_terms(dimensions: int) -> Array:
    """The constant, each coordinate, then the monomials of the CDFs."""
    cdfs = range(dimensions + 1, 2 * dimensions + 1)
    monomials = list(itertools.combinations_with_replacement([0, *cdfs], 3))[1:]
    if dimensions > MAX_FULL_CUBIC_DIMENSIONS:
        monomials = [term for term in monomials if term[0] in (0, term[2])]
    return np.array([*((0, 0, row) for row in range(dimensions + 1)), *monomials])
