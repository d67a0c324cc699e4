"""Nested sampling with dynesty. It shares no proposal with the other samplers, so it can check them.

Runs are merged until they reach the effective sample size. Only dynesty's documented interface is used.
"""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from popinfer.sampling.draws import Draws
from popinfer.sampling.driver import SamplerContext
from popinfer.sampling.importance.mode_search import maximize_from_tempered_samples
from popinfer.sampling.target import from_unit
from popinfer.sampling.weights import compute_resampled_size, log_sum_exp, resample
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

REMAINING_LOG_EVIDENCE = 0.05  # a run ends when its live points could add less than this to ln Z
MAX_UNIFORM_DIMENSIONS = 5  # above it, ellipsoids bound a contour so loosely that slice sampling is cheaper
MAX_PEAK_EXCESS = 3.0  # of a local maximum's ln L over every point of the runs; more means a missed mode


class _BudgetExhaustedError(Exception):
    """Interrupts dynesty within an iteration. Its own `maxcall` is checked only between iterations."""


class NestedSampler:
    def __init__(self, context: SamplerContext) -> None:
        self.evaluate, self.support = context.evaluate, context.support
        self.rng, self.report = context.rng, context.report
        self.dimensions = len(self.evaluate.priors.free)
        self._runs: list[Any] = []
        self._prior_unit, self._prior_values = np.empty((0, self.dimensions)), np.empty(0)
        """The initial live points of every run."""
        self._proposed_count = self._finite_count = 0
        self._calls_to_finish = 0.0
        self._min_live_count = max(200, 25 * self.dimensions)

    def run(self, effective_samples: int) -> Draws:
        if not len(self._prior_values):
            live_count = int(effective_samples / (2 * np.sqrt(self.dimensions + 1)))
            self._add_run(max(self._min_live_count, live_count))
        while (draws := self._make_draws(effective_samples)).calls_needed and self.evaluate.remaining:
            self._add_run(round(len(self._prior_values) * draws.calls_needed / self.evaluate.calls))
        if self._runs and not draws.calls_needed:
            self._check_for_missed_mode(draws, effective_samples)
        return draws

    def _draw_live_points(self, count: int) -> tuple[Array, Array]:
        """Prior samples with a finite ln L. Batches find them where dynesty's own search would give up."""
        unit, values = np.empty((0, self.dimensions)), np.empty(0)
        while len(unit) < count and self.evaluate.remaining:
            proposed = self.support.draw(min(count, self.evaluate.remaining))
            log_likelihood = self.evaluate(from_unit(proposed))
            self.evaluate.check_nonzero_likelihood()
            finite = log_likelihood > -np.inf
            unit, values = np.vstack([unit, proposed[finite]]), np.append(values, log_likelihood[finite])
            self._proposed_count += len(proposed)
            self._finite_count += int(finite.sum())
        if len(unit) < count and not len(self._prior_values):
            raise UserError(
                f"max_evaluations was reached with {len(unit)} of {count} live points found. Raise it."
            )
        return unit[:count], values[:count]

    def _add_run(self, live_count: int) -> None:
        unit, values = self._draw_live_points(live_count)
        with warnings.catch_warnings():
            # Its advice concerns settings that users cannot change; `_make_draws` judges convergence.
            warnings.filterwarnings("ignore", module="dynesty")
            results = self._run_dynesty(unit, values) if self.evaluate.remaining else None
        if results is not None:
            self._runs.append(results)
        self._prior_unit = np.vstack([self._prior_unit, unit])
        self._prior_values = np.append(self._prior_values, values)

    def _run_dynesty(self, unit: Array, values: Array) -> Any:
        """dynesty's results, or None if it made no iteration, as on a constant likelihood."""
        import dynesty  # slow to import

        def compute_log_likelihood(point: Array) -> float:
            if not self.evaluate.remaining:
                raise _BudgetExhaustedError
            return float(self.evaluate(from_unit(point[None]))[0])

        live_count = len(unit)
        sampler = dynesty.NestedSampler(
            compute_log_likelihood,
            np.array,
            self.dimensions,
            nlive=live_count,
            sample="unif" if self.dimensions <= MAX_UNIFORM_DIMENSIONS else "rslice",
            enlarge=1.2 * 1.1**self.dimensions,
            bootstrap=0,
            # The whole cube is a poor bound from the start if most of the prior fails its cuts.
            first_update={"min_ncall": 0, "min_eff": 100},
            live_points=[unit.copy(), unit.copy(), values.copy()],
            rstate=self.rng,
        )
        iteration, remaining, calls_before = 0, np.inf, self.evaluate.calls
        is_finished = False
        with suppress(_BudgetExhaustedError):
            for dead in sampler.sample(dlogz=REMAINING_LOG_EVIDENCE, save_bounds=False):
                iteration, remaining = iteration + 1, dead.delta_logz
                if iteration % 100 == 0:
                    status = f"ln Z could gain {min(remaining, 9999):.1f}, {self.evaluate.calls:,} calls"
                    self.report(iteration / (iteration + live_count * (3 + min(remaining, 30))), status)
            is_finished = True
        if not is_finished:
            # Each nat of prior volume costs one iteration for every live point.
            nats = np.log1p(min(remaining, 1e9) / REMAINING_LOG_EVIDENCE) * max(1, self.dimensions / 2)
            calls_per_iteration = (self.evaluate.calls - calls_before) / max(iteration, 1)
            self._calls_to_finish = (nats * calls_per_iteration + 1) * live_count
        if not iteration:
            return None
        sampler.add_final_live(print_progress=False)
        return sampler.results

    def _merge_runs(self) -> tuple[Array, Array, Array, float]:
        """Points of the unit cube, their ln L and ln weights, and the variance of ln Z."""
        from dynesty.utils import merge_runs  # slow to import

        values, count = self._prior_values, len(self._prior_values)
        if not self._runs:
            return self._prior_unit, values, values - np.log(count), 0.0
        merged = self._runs[0] if len(self._runs) == 1 else merge_runs(self._runs, print_progress=False)
        # dynesty's error omits the binomial error of the number of initial points above a plateau.
        plateau_variance = 1 / (values > values.min()).sum() - 1 / count
        return merged.samples, merged.logl, merged.logwt, merged.logzerr[-1] ** 2 + plateau_variance

    def _make_draws(self, effective_samples: int) -> Draws:
        unit, log_likelihood, log_weights, variance = self._merge_runs()
        # Shuffled, because dynesty sorts its points by ln L.
        order = self.rng.permutation(len(unit))
        chosen = order[resample(log_weights[order], 2 * effective_samples, self.rng)]
        size, live_count = compute_resampled_size(chosen), len(self._prior_values)
        draws = Draws(from_unit(unit[chosen]), log_likelihood[chosen], size)
        log_volume = np.log(self._finite_count / self._proposed_count) + self.support.log_volume
        draws.log_evidence = log_sum_exp(log_weights) + log_volume
        draws.log_evidence_error = np.sqrt(variance + 1 / self._finite_count - 1 / self._proposed_count)
        draws.diagnostics = {"live_points": live_count, "runs": len(self._runs)}
        if size < effective_samples:
            growth = max(1.1 * effective_samples / size - 1, self._min_live_count / live_count)
            draws.calls_needed = self.evaluate.calls * growth
        if self._calls_to_finish:
            # The effective size of an unfinished run says little about how many more runs are needed.
            draws.calls_needed = self._calls_to_finish + min(draws.calls_needed, self.evaluate.calls)
            draws.failure_reason = "the live points had not reached the maximum of the likelihood"
        return draws

    def _check_for_missed_mode(self, draws: Draws, effective_samples: int) -> None:
        """A few hundred live points rarely enter a narrow mode. The search adds no point to the result."""
        _, maxima = maximize_from_tempered_samples(
            self.evaluate, draws.points, self.support.density, effective_samples, self.rng
        )
        excess = maxima.max(initial=-np.inf) - max(run.logl[-1] for run in self._runs)
        if excess > MAX_PEAK_EXCESS:
            draws.problems.append(
                f"dynesty missed a narrow mode whose ln L is {excess:.1f} above that of all its points. "
                "Use the importance or emcee sampler, which sample such modes."
            )
