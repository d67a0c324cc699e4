"""The main loop of adaptive importance sampling."""

import numpy as np

from popinfer.sampling.densities.fitted import FittedDensity
from popinfer.sampling.densities.simple import Density, KernelDensity, PriorDensity, make_defensive_mixture
from popinfer.sampling.densities.thinned import ThinnedDensity
from popinfer.sampling.draws import Draws, ProgressCallback
from popinfer.sampling.evaluator import Evaluator
from popinfer.sampling.importance.mode_search import (
    maximize_from_prior_samples,
    maximize_from_tempered_samples,
)
from popinfer.sampling.importance.pool import Batch, Pool, clip_weights
from popinfer.sampling.mixture import compute_whitening
from popinfer.sampling.target import LikelihoodSum, is_within_range
from popinfer.sampling.weights import (
    compute_resampled_size,
    effective_size,
    estimate_pareto_shape,
    has_heavy_tail,
    log_sum_exp,
    normalize_weights,
    resample,
)
from popinfer.utils.arrays import Array
from popinfer.utils.jax_import import import_jax

MIN_PRIOR_DRAWS = 1000  # prior draws before the first fit
MIN_USER_EFFICIENCY = 0.3  # a caller's density is kept if it reaches this
TARGET_EFFICIENCY = 0.7  # above it, a refit gains little
MIN_EMULATED_EFFICIENCY = 0.2  # a refit of the emulator costs as much as thousands of calls
STALLED_EFFICIENCY = 0.005  # below it, MCMC is more efficient
MIN_STALL_BATCHES = 200  # minimum-size batches before a low efficiency counts as a stall
DILUTION_PENALTY = 0.05  # earlier batches are used if they are this fraction as efficient as the later ones
MIN_EMULATOR_POINTS = 300  # of nonzero likelihood
MAX_POINT_WEIGHT = 25  # in effective samples; a larger weight indicates a region that the density misses


class ImportanceSampler:
    """Alternates between drawing a batch and refitting the density to all batches so far."""

    def __init__(
        self,
        evaluate: Evaluator,
        density: Density,
        rng: np.random.Generator,
        report: ProgressCallback = lambda done, status: None,
        fallback: Density | None = None,
        emulated: LikelihoodSum | None = None,
    ) -> None:
        self.evaluate = evaluate
        self.density = density
        self.rng = rng
        self.report = report
        self.dimensions = len(evaluate.priors.free)
        self.stalled = False
        self.mode_search_calls = 0
        """Likelihood calls of the tempered search for narrow modes."""
        self._requested_samples = 0
        self._fallback = fallback or PriorDensity(self.dimensions)
        self._pool = Pool(self.dimensions)
        self._emulation = None
        if emulated:
            import_jax()  # deferred, with the module that needs it: it takes 2 s
            from popinfer.sampling.importance.emulated import EmulatedAdaptation

            self._emulation = EmulatedAdaptation(evaluate, emulated, self._fallback, rng)
        self._batches: list[Batch] = []
        self._pooled_count = self._outdated_count = 0
        self._prior_batch: Batch | None = None
        self._at_posterior = False
        self._adaptations = 0
        self._training_size = 40 + 10 * self.dimensions
        self._batch_size = 4 * self._training_size

    def run(self, effective_samples: int) -> Draws:
        self.explore(effective_samples)
        while True:
            draws = self.make_draws(effective_samples)
            if self._prior_batch and self._adaptations and (self._at_posterior or not draws.calls_needed):
                self._search_modes(self._prior_batch, draws)
                continue
            if not draws.calls_needed or not self.evaluate.remaining or self.stalled:
                return draws
            self.report(draws.effective_size / effective_samples, draws.format_status(self.evaluate.calls))
            min_efficiency = TARGET_EFFICIENCY if self._adaptations else MIN_USER_EFFICIENCY
            if self._is_emulated:
                min_efficiency = MIN_EMULATED_EFFICIENCY
            if draws.failure_reason or self._batches[-1].efficiency < min_efficiency:
                self.adapt()
            draw_count = sum(batch.size for batch in self._batches)
            # Small batches while refits still gain much; large ones if the caller's density is efficient.
            max_size = (
                draw_count // (6 if self._at_posterior else 25) if self._adaptations else 8 * draw_count
            )
            if self._is_emulated:
                max_size = self.evaluate.calls // 6
            self.draw(int(np.clip(draws.calls_needed, self._batch_size / 2, max(max_size, self._batch_size))))
            is_inefficient = max(batch.efficiency for batch in self._batches[-5:]) < STALLED_EFFICIENCY
            self.stalled = is_inefficient and draw_count > MIN_STALL_BATCHES * self._batch_size

    @property
    def _is_emulated(self) -> bool:
        return bool(self._emulation and self._emulation.density)

    def adapt(self) -> None:
        pool = self._update_pool()
        if len(pool.points) < 2 * self.dimensions + 5:
            self.density = self._fallback
            return
        if self._emulation and sum(len(batch.points) for batch in self._batches) >= MIN_EMULATOR_POINTS:
            arguments = pool.points, pool.log_weights, self._requested_samples, self.report
            self.density, self._at_posterior = self._emulation.adapt(*arguments), True
            self._adaptations += 1
            return
        training_size = min(self._training_size, len(pool.points) // 2)
        weights, self._at_posterior = pool.compute_training_weights(training_size)
        fractions = normalize_weights(pool.log_weights)
        outliers = np.argsort(fractions)[-4:]
        outliers = outliers[fractions[outliers] > 5 * (weights @ weights)]
        fitted: Density = FittedDensity(pool.points, self.rng, weights, pool.points[outliers])
        if self.evaluate.costly and self._at_posterior:
            fitted = ThinnedDensity(fitted, pool.points, pool.log_likelihood, weights)
        self.density = make_defensive_mixture(fitted, self._fallback)
        self._adaptations += 1

    def draw(self, size: int) -> Batch:
        """Draw, evaluate and store one batch, within the evaluation budget."""
        size = max(min(size, self.evaluate.remaining), 1)
        points = self.density.draw(self.rng, size)
        points = points[is_within_range(points)]
        values = self._emulation.evaluate(points) if self._emulation else self.evaluate(points)
        points, values = points[values > -np.inf], values[values > -np.inf]
        batch = Batch(self.density, size, points, values, self.density.log_ratio(points))
        if len(self._batches) > self._pooled_count and self._batches[-1].density is self.density:
            self._batches[-1] += batch
        else:
            self._batches.append(batch)
        return batch

    def draw_distinct_points(self, count: int) -> Array | None:
        """`count` approximate posterior draws without replacement, or None if the pool has fewer points."""
        pool = self._update_pool()
        if len(pool.points) < count:
            return None
        scores = clip_weights(pool.log_weights) + self.rng.gumbel(size=len(pool.points))
        return pool.points[np.argsort(scores)[-count:]]

    def make_draws(self, effective_samples: int) -> Draws:
        batches = self._select_batches()
        log_weights = np.concatenate([batch.log_weights for batch in batches])
        draw_count, kish_size = sum(batch.size for batch in batches), effective_size(log_weights)
        indices = resample(log_weights, 2 * effective_samples, self.rng)
        draws = Draws(
            np.concatenate([batch.points for batch in batches])[indices],
            np.concatenate([batch.log_likelihood for batch in batches])[indices],
            compute_resampled_size(indices),
            log_sum_exp(log_weights) - np.log(draw_count),
            np.sqrt(max(1 / kish_size - 1 / draw_count, 0)),
        )
        if self._emulation and (density := self._emulation.density):
            draws.log_evidence_error = np.hypot(draws.log_evidence_error, density.normalization_error)
        draws.diagnostics = {
            "efficiency": kish_size / draw_count,
            "initial_efficiency": self._batches[0].efficiency,
            "adaptations": self._adaptations,
            "mode_search_evaluations": self.mode_search_calls,
            "pareto_k": float(np.clip(estimate_pareto_shape(log_weights), -9, 9)),
        }
        if draws.effective_size < effective_samples:
            draws.calls_needed = draw_count * (1.05 * effective_samples / draws.effective_size - 1)
        if kish_size < min(effective_samples, self._training_size) / 4:
            draws.calls_needed = min(draws.calls_needed, self.evaluate.calls + 2 * effective_samples)
            draws.failure_reason = "the proposal had not yet reached the bulk of the posterior"
        elif has_heavy_tail(log_weights) or (
            not draws.calls_needed and self._has_outlier(len(batches), kish_size)
        ):
            draws.calls_needed = max(draws.calls_needed, draw_count / 4)
            draws.failure_reason = "a few importance weights dominate the sample"
        return draws

    def explore(self, effective_samples: int) -> None:
        """Draw until a point has nonzero likelihood. The prior sample grows with `effective_samples`."""
        self._requested_samples = self._requested_samples or effective_samples
        while not any(len(batch.points) for batch in self._batches):
            if self._batches:
                self.evaluate.check_nonzero_likelihood()
                self.density = self._fallback
            size = max(self._batch_size, self.evaluate.calls // 2)
            if self.density is self._fallback:
                self._prior_batch = self.draw(max(size, MIN_PRIOR_DRAWS, effective_samples // 2))
            else:
                self.draw(size)

    def _search_modes(self, prior_batch: Batch, draws: Draws) -> None:
        self._prior_batch = None
        if self.evaluate.remaining < prior_batch.size + 100 * self.dimensions + 3 * self._batch_size:
            return
        pool = self._update_pool()
        _, cholesky = compute_whitening(pool.points, normalize_weights(clip_weights(pool.log_weights)))
        covariance = cholesky @ cholesky.T
        peak = draws.points[draws.log_likelihood.argmax()]
        calls_before = self.evaluate.calls
        tempered = maximize_from_tempered_samples(
            self.evaluate, draws.points, self._fallback, self._requested_samples, self.rng
        )
        self.mode_search_calls = self.evaluate.calls - calls_before
        separated = maximize_from_prior_samples(self.evaluate, prior_batch, peak, covariance, self.rng)
        maxima, values = map(np.concatenate, zip(tempered, separated, strict=True))
        is_high = values > np.quantile(draws.log_likelihood, 0.05)
        is_missed = values - self.density.log_ratio(maxima) > draws.log_evidence + np.log(MAX_POINT_WEIGHT)
        if (is_high & is_missed).any():
            self.density = KernelDensity(maxima[is_high & is_missed], covariance)
            self.draw(2 * self._batch_size)
            self._outdated_count = len(self._batches)
            self.adapt()
            self.draw(self._batch_size)

    def _update_pool(self) -> Pool:
        # Filled lazily, since an efficient density from the caller needs no pool.
        for batch in self._batches[self._pooled_count :]:
            self._pool.add(batch)
        self._pooled_count = len(self._batches)
        return self._pool

    def _has_outlier(self, used_count: int, kish_size: float) -> bool:
        """Whether a batch excluded from the result sampled a region that the later batches miss."""
        if used_count == len(self._batches):
            return False
        return bool(normalize_weights(self._update_pool().log_weights).max() * kish_size > MAX_POINT_WEIGHT)

    def _select_batches(self) -> list[Batch]:
        """The most recent batches, as many as maximize the effective sample size."""
        batches = self._batches[self._outdated_count :][::-1]
        log_sums = np.logaddexp.accumulate([batch.log_sums[0] for batch in batches])
        log_square_sums = np.logaddexp.accumulate([batch.log_sums[1] for batch in batches])
        # A batch that missed the posterior adds slightly to that size, but would dilute the evidence.
        penalties = DILUTION_PENALTY * np.log(np.cumsum([batch.size for batch in batches]))
        return batches[: np.argmax(2 * log_sums - np.maximum(log_square_sums, -1e308) - penalties) + 1]
