"""Polynomial interpolation of the exact likelihood: thousands of points from a few dozen evaluations.

ln L is analytic in α and β, so a polynomial approximates it well over the region of the draws. Each
polynomial is validated against the exact likelihood, which is evaluated directly wherever none passes.
"""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from scipy import linalg

from popinfer import Array, Columns
from popinfer.population import PopulationProblem
from popinfer.utils import select_rows
from popinfer_betadnn.latent import to_latent
from popinfer_betadnn.spins import compute_shapes

DEGREES = (4, 6, 8, 10, 12)  # each is tested at the nodes that the next one adds
TOLERANCE = 0.01  # in ln L, at and above the ln L of typical draws
# The tolerance grows as exp(drop in ln L / RELAXATION_SCALE), up to a drop of MAX_DROP.
RELAXATION_SCALE, MAX_DROP = 4.0, 12.0
TEST_COUNT = 12  # also tested: nodes cluster at a region's boundary, but its mass is central
MIN_POINTS = 300  # with fewer, a polynomial saves little


@dataclass
class ChebyshevBasis:
    """Polynomials in order of total degree, on the points' bounding box along their principal axes."""

    center: Array
    scaling: Array

    @classmethod
    def from_points(cls, points: Array) -> ChebyshevBasis:
        axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))[1]
        low, high = (points @ axes).min(axis=0), (points @ axes).max(axis=0)
        return cls(axes @ (low + high) / 2, axes * 2 / np.maximum(high - low, 1e-12))

    def transform(self, points: Array) -> Array:
        return (points - self.center) @ self.scaling

    def count_terms(self, degree: int) -> int:
        return math.comb(degree + len(self.center), degree)

    def __call__(self, points: Array, degree: int) -> Array:
        first, *second = (chebvander(values, degree).T for values in self.transform(points).T)
        if not second:
            return first.T
        return np.vstack([first[: total + 1] * second[0][total::-1] for total in range(degree + 1)]).T


@dataclass
class _Patch:
    basis: ChebyshevBasis
    degree: int
    inverse: Array
    """Maps the basis values at a point to the interpolation weights of the nodes."""
    values: Array
    """ln L and the guard's excess at the nodes."""
    lebesgue_constant: float
    """The largest error amplification over the fitted points. The patch applies up to twice this."""
    excess_error: float


class InterpolatedLikelihood:
    """The problem's ln L with its Monte Carlo guard, for columns that include the fixed parameters."""

    def __init__(self, problem: PopulationProblem) -> None:
        self.problem = problem
        self._patches: list[_Patch] = []
        self.exact_evaluations = 0
        self.max_error = 0.0
        """Over the accepted polynomials, scaled to the error in ln L at a typical draw."""

    def compute_coordinates(self, hyper: Columns) -> Array:
        """The coordinates in which ln L is smoothest. `hyper` must be valid."""
        free = self.problem.priors.free
        if len(free) == 1:
            return np.log(hyper[free[0]])[:, None]
        return to_latent(*compute_shapes(self.problem, hyper))

    def __call__(self, hyper: Columns) -> Array:
        return self.apply_guard(self.evaluate_unguarded(hyper))

    @staticmethod
    def apply_guard(values: Array) -> Array:
        """ln L with the guard, from the result of `evaluate_unguarded`."""
        return np.where(values[:, 1] > 0, -np.inf, values[:, 0])

    def evaluate_unguarded(self, hyper: Columns) -> Array:
        """ln L and the excess of its variance over the guard's limit, (n, 2)."""
        values = self._evaluate_patches(hyper)
        if (missing := np.isnan(values[:, 1])).any():
            values[missing] = self._evaluate_exact(select_rows(hyper, missing))
        return values

    def interpolate(self, hyper: Columns) -> Array:
        """ln L with the guard where a patch applies, and NaN elsewhere."""
        return self.apply_guard(self._evaluate_patches(hyper))

    def fit_patches(self, hyper: Columns) -> None:
        """Fit polynomials over the region of `hyper`, whose first rows must be typical draws."""
        self._fit_or_bisect(select_rows(hyper, np.isnan(self._evaluate_patches(hyper)[:, 0])))

    def _evaluate_exact(self, hyper: Columns) -> Array:
        log_likelihood, variance = self.problem.log_likelihood_and_variance(hyper)
        self.exact_evaluations += len(variance)
        # Positive where the guard cuts, and smooth even where the variance is zero.
        return np.column_stack([log_likelihood, np.log(0.9 * variance / self.problem.max_variance + 0.1)])

    def _evaluate_patches(self, hyper: Columns) -> Array:
        """NaN where no patch applies. Only the excess is NaN where its sign is uncertain."""
        is_valid = self.problem.population.allows(hyper)
        values = np.where(is_valid[:, None], np.nan, [-np.inf, np.inf])
        pending = np.flatnonzero(is_valid)
        points = self.compute_coordinates(select_rows(hyper, pending))
        for patch in self._patches:
            near = np.flatnonzero(np.abs(patch.basis.transform(points)).max(axis=1) < 1.05)
            weights = patch.basis(points[near], patch.degree) @ patch.inverse
            applies = np.abs(weights).sum(axis=1) <= 2 * patch.lebesgue_constant
            found = weights[applies] @ patch.values
            found[np.abs(found[:, 1]) < 3 * patch.excess_error, 1] = np.nan
            values[pending[near[applies]]] = found
            pending, points = np.delete(pending, near[applies]), np.delete(points, near[applies], axis=0)
        return values

    def _fit_or_bisect(self, hyper: Columns) -> None:
        points = self.compute_coordinates(hyper)
        if len(points) < MIN_POINTS:
            return
        basis = ChebyshevBasis.from_points(points)
        if patch := self._fit_patch(hyper, points, basis):
            self._patches.append(patch)
        else:
            positions = basis.transform(points)[:, -1]
            for half in (positions < 0, positions >= 0):
                if not half.all():
                    self._fit_or_bisect(select_rows(hyper, half))

    def _fit_patch(self, hyper: Columns, points: Array, basis: ChebyshevBasis) -> _Patch | None:
        matrix = basis(points, DEGREES[-1] + 2)
        # Pivoting selects Leja points: good nodes at every degree, and the strictest tests of the previous
        # one.
        nodes = TEST_COUNT + np.argsort(linalg.lu(matrix[TEST_COUNT:], p_indices=True, check_finite=False)[0])
        order = np.concatenate([np.arange(TEST_COUNT), nodes])
        exact = np.empty((0, 2))
        for degree in DEGREES:
            size, used = basis.count_terms(degree), order[: TEST_COUNT + basis.count_terms(degree + 2)]
            exact = np.vstack([exact, self._evaluate_exact(select_rows(hyper, used[len(exact) :]))])
            if not np.isfinite(exact).all():
                return None
            inverse = np.linalg.pinv(matrix[nodes[:size], :size])
            values = exact[TEST_COUNT : TEST_COUNT + size]
            errors = np.abs(matrix[used, :size] @ inverse @ values - exact)
            drop = np.clip(np.median(exact[:TEST_COUNT, 0]) - exact[:, 0], 0, MAX_DROP)
            error = (errors[:, 0] * np.exp(-drop / RELAXATION_SCALE)).max()
            if error <= TOLERANCE:
                self.max_error = max(self.max_error, float(error))
                lebesgue_constant = np.abs(matrix[:, :size] @ inverse).sum(axis=1).max()
                return _Patch(basis, degree, inverse, values, lebesgue_constant, errors[:, 1].max())
        return None
