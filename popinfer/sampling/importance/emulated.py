"""Proposals for an expensive likelihood of many parameters: the posterior of an emulator of ln L.

A density fit learns only from the few points that have weight, but a regression learns from every value.
"""

import copy

import numpy as np
from scipy import optimize, special

from popinfer.sampling.densities.fitted import FittedDensity
from popinfer.sampling.densities.simple import (
    DEFENSIVE_FRACTION,
    Density,
    MixtureDensity,
    make_defensive_mixture,
)
from popinfer.sampling.draws import ProgressCallback
from popinfer.sampling.evaluator import Evaluator
from popinfer.sampling.importance.emulator import Emulator
from popinfer.sampling.importance.emulator_walkers import WALKER_COUNT, EmulatorWalkers
from popinfer.sampling.importance.pool import clip_weights
from popinfer.sampling.target import LikelihoodSum
from popinfer.sampling.weights import effective_size, resample
from popinfer.utils.arrays import Array

FINAL_POWER = 0.9  # of the emulated likelihood; below 1, so that the proposal's tails are the heavier ones
TEMPERED_ERROR = 2.0  # nats: the power is chosen so that it times the emulator's error is about this
SUFFICIENT_EFFICIENCY = 0.5
MAX_TRAINING_ROUNDS = 60
MAX_TRAINING_POINTS = 40_000
POINTS_PER_REPEAT = 2000  # with more points, a round trains for longer and evaluates more
MAX_CORRELATION = 0.1  # of any coordinate, between successive draws of one walker
MIN_SWEEPS, MAX_SWEEPS = 2, 16  # between those draws
FITTED_SWEEPS = 6
FITTED_FRACTION = 0.06  # of the draws come from a heavy-tailed fit, which covers what the emulator misses


class EmulatedDensity:
    """The distribution of `walkers`, which it moves until they are independent before each use."""

    def __init__(self, walkers: EmulatorWalkers, rng: np.random.Generator) -> None:
        self._walkers = walkers
        self.fitted = FittedDensity(np.concatenate([walkers.sweep(rng) for _ in range(FITTED_SWEEPS)]), rng)
        self.is_mixing, proposed = self._decorrelate(rng)
        self._unused = points = walkers.points
        self._log_normalizer, self.normalization_error = bridge_samples(
            walkers.compute_log_likelihood(points) - self.fitted.log_ratio(points), proposed
        )

    def draw(self, rng: np.random.Generator, size: int) -> Array:
        while len(self._unused) < size:
            self._decorrelate(rng)
            self._unused = np.concatenate([self._unused, self._walkers.points])
        points, self._unused = np.split(self._unused, [size])
        return points

    def log_ratio(self, points: Array) -> Array:
        return self._walkers.compute_log_likelihood(points) - self._log_normalizer

    def _decorrelate(self, rng: np.random.Generator) -> tuple[bool, Array]:
        """Move the walkers. Returns whether that sufficed, and ln of the weights of `fitted`'s proposals."""
        start, proposed = _standardize(self._walkers.points), []
        for count in range(1, MAX_SWEEPS + 1):
            proposed.append(self._walkers.jump(self.fitted, rng))
            correlations = (start * _standardize(self._walkers.sweep(rng))).mean(axis=0)
            # The margin is the sampling noise of the largest of these correlations.
            if count >= MIN_SWEEPS and correlations.max() < MAX_CORRELATION + WALKER_COUNT**-0.5:
                return True, np.concatenate(proposed)
        return False, np.concatenate(proposed)


class EmulatedAdaptation:
    """Evaluates the terms of ln L, and trains an emulator on all of them."""

    def __init__(
        self, evaluator: Evaluator, likelihood: LikelihoodSum, fallback: Density, rng: np.random.Generator
    ) -> None:
        self._evaluator, self._likelihood, self._fallback, self._rng = evaluator, likelihood, fallback, rng
        dimensions = len(evaluator.priors.free)
        self._points, self._terms = np.empty((0, dimensions)), np.empty((0, likelihood.term_count))
        emulator = Emulator.initialize(dimensions, likelihood.term_count, rng)
        self._walkers = EmulatorWalkers(self._points, emulator, 0.0)
        self.density: EmulatedDensity | None = None

    def evaluate(self, points: Array) -> Array:
        """ln L at `points`, which join the training set."""
        terms = self._evaluator.evaluate_terms(points, self._likelihood)
        self._points = np.concatenate([self._points, points])[-MAX_TRAINING_POINTS:]
        self._terms = np.concatenate([self._terms, terms])[-MAX_TRAINING_POINTS:]
        return np.asarray(terms.sum(axis=1))

    def adapt(
        self, points: Array, log_weights: Array, effective_samples: int, report: ProgressCallback
    ) -> Density:
        """A new proposal. `points` and their `log_weights` are the best sample of the posterior so far."""
        walkers, rng = self._walkers, self._rng
        chosen = points[resample(clip_weights(log_weights, WALKER_COUNT // 8), WALKER_COUNT, rng)]
        if self.density is None:
            walkers.points = chosen
            self._train(effective_samples, report)
        else:
            # This seeds any mode that the walkers have missed.
            walkers.points = np.where(rng.random((WALKER_COUNT, 1)) < 0.25, chosen, walkers.points)
        self._refit()
        walkers.power = FINAL_POWER
        walkers.sweep(rng)
        # A copy, because earlier batches need their density's emulator after later refits.
        self.density = density = EmulatedDensity(final := copy.copy(walkers), rng)
        walkers.points = final.points
        if not density.is_mixing:  # its weights would be wrong, whereas those of a fit are only noisy
            return make_defensive_mixture(density.fitted, self._fallback)
        fractions = [FITTED_FRACTION, DEFENSIVE_FRACTION]
        return MixtureDensity([density, density.fitted, self._fallback], [1 - sum(fractions), *fractions])

    def _refit(self) -> int:
        repeats = 1 + len(self._points) // POINTS_PER_REPEAT
        walkers = self._walkers
        walkers.emulator = walkers.emulator.fit(self._points, self._terms, self._rng, min(repeats, 4))
        return repeats

    def _train(self, effective_samples: int, report: ProgressCallback) -> None:
        """Evaluate the walkers and refit, while cooling, until the emulator predicts new points well."""
        walkers, evaluator = self._walkers, self._evaluator
        values = self._terms.sum(axis=1)
        error = np.ptp(np.quantile(values[values > -np.inf], [0.75, 0.95])) / 2
        for _ in range(MAX_TRAINING_ROUNDS):
            sweep_count = min((self._refit() + 1) // 2, 4)
            if evaluator.remaining < (sweep_count + 1) * WALKER_COUNT:
                return
            walkers.power = min(FINAL_POWER, TEMPERED_ERROR / (error + 1e-9))
            points = np.concatenate([walkers.sweep(self._rng) for _ in range(sweep_count)])
            predicted, values = walkers.emulator.predict(points), self.evaluate(points)
            if (values > -np.inf).sum() > 2:
                error = 0.74 * np.ptp(np.quantile((values - predicted)[values > -np.inf], [0.25, 0.75]))
            efficiency = effective_size(values - walkers.power * predicted) / len(points)
            report(0, f"training the emulator, error {error:.2g} nats, {evaluator.calls:,} calls")
            # Training on is worthwhile while the final sample would cost about as much as it has.
            if efficiency > np.clip(3 * effective_samples / evaluator.calls, 0.2, SUFFICIENT_EFFICIENCY):
                return


def _standardize(points: Array) -> Array:
    return (points - points.mean(axis=0)) / (points.std(axis=0) + 1e-300)


def bridge_samples(of_target: Array, of_proposal: Array) -> tuple[float, float]:
    """ln of a target's normalizer and its error, by bridge sampling (Meng & Wong 1996).

    The arguments are ln(target / proposal) at independent draws of each.
    """
    offset = np.log(len(of_target) / len(of_proposal))

    def compute_probabilities(log_normalizer: float) -> Array:
        """That each draw came from the target."""
        return special.expit(np.concatenate([of_target, of_proposal]) - log_normalizer + offset)

    bracket = of_target.min() - 1000, max(of_target.max(), of_proposal.max()) + 30
    root = optimize.brentq(lambda x: compute_probabilities(x).sum() - len(of_target), *bracket)
    information = (probabilities := compute_probabilities(root)) @ (1 - probabilities)
    variance = 1 / (information + 1e-9) - 1 / len(of_target) - 1 / len(of_proposal)
    return float(root), float(np.sqrt(max(variance, 0)))
