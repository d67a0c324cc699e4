"""Maximization of a batched ln L within a box. It needs no gradient and tolerates ln L = −inf."""

from collections.abc import Callable

import numpy as np

from popinfer.utils.arrays import Array

MAX_GENERATIONS = 80
STALL_GENERATIONS, MIN_GAIN = 4, 0.1  # the search stops when ln L gains less over this many generations
LINE_SEARCH_STEPS = 2.0 ** np.arange(6)[:, None]


class BoxMaximizer:
    """An evolution strategy with CMA-ES's rank-μ update, plus a line search along the mean's last shift.

    It keeps every evaluated point, so that a search in one box starts from the optima of the others.
    """

    def __init__(self, log_likelihood: Callable[[Array], Array], start_points: Array) -> None:
        self._log_likelihood = log_likelihood
        self._rng = np.random.default_rng(0)
        self._start_covariance = np.atleast_2d(np.cov(start_points.T))
        self._batch_size = 12 + 3 * start_points.shape[1]
        self._points, self._values = start_points[:0], np.empty(0)
        self.evaluate(start_points[: self._batch_size])

    def evaluate(self, points: Array) -> Array:
        values = self._log_likelihood(points)
        values = np.where(np.isfinite(values), values, -np.inf)
        self._points, self._values = np.vstack([self._points, points]), np.append(self._values, values)
        return values

    def get_best(self, box: Array) -> tuple[Array, float]:
        """The best evaluated point within `box`, of shape (2, dimensions), and its ln L."""
        inside = ((self._points >= box[0]) & (self._points <= box[1])).all(axis=1)
        values = np.where(inside, self._values, -np.inf)
        return self._points[values.argmax()], float(values.max())

    def maximize(self, box: Array, stop_value: float = np.inf) -> tuple[Array, float]:
        """The optimum within `box`, or the first point whose ln L exceeds `stop_value`."""
        self.evaluate(np.clip(self._points[np.argsort(-self._values)[:4]], *box))
        mean, best_value = self.get_best(box)
        covariance, shift, history = self._start_covariance, np.zeros_like(mean), [best_value]
        while len(history) <= MAX_GENERATIONS and -np.inf < history[-1] <= stop_value:
            steps = self._draw_steps(covariance)
            if shift.any():
                steps = np.vstack([steps, LINE_SEARCH_STEPS * shift])
            points = np.clip(mean + steps, *box)
            values = self.evaluate(points)
            elite = np.argsort(-values, kind="stable")[: self._batch_size // 4]
            if len(elite := elite[values[elite] > -np.inf]):
                weights = np.log(len(elite) + 0.5) - np.log1p(np.arange(len(elite)))
                weights, steps = weights / weights.sum(), points[elite] - mean
                shift = weights @ steps
                mean, covariance = mean + shift, 0.6 * covariance + 0.4 * (steps.T * weights) @ steps
            else:
                mean, covariance = self.get_best(box)[0], covariance / 4
            history.append(max(history[-1], float(values.max())))
            if len(history) > STALL_GENERATIONS and history[-1] - history[-1 - STALL_GENERATIONS] < MIN_GAIN:
                break
        return self.get_best(box)

    def _draw_steps(self, covariance: Array) -> Array:
        # Factorized as a correlation matrix, because the parameters' scales can differ by 10⁸.
        scales = np.sqrt(np.diag(covariance)) + np.finfo(float).tiny ** 0.25
        eigenvalues, eigenvectors = np.linalg.eigh(covariance / np.outer(scales, scales))
        normal = self._rng.standard_normal((self._batch_size, len(scales)))
        return (normal * np.sqrt(eigenvalues.clip(1e-12))) @ eigenvectors.T * scales
