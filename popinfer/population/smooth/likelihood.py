"""The hierarchical likelihood from smooth fits, with the plain sums for the events that cannot be fitted."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from popinfer.catalog import SampleTable
from popinfer.population.likelihood import HierarchicalLikelihood, make_terms
from popinfer.population.likelihood_terms import LikelihoodTerms, register_terms_as_pytree
from popinfer.population.product import Population
from popinfer.population.smooth.cache import FitCache
from popinfer.population.smooth.estimates import EventSamples
from popinfer.population.smooth.event_fit import EventFit
from popinfer.population.smooth.factors import make_grid_factors
from popinfer.population.smooth.integrals import FitIntegrals
from popinfer.population.smooth.layout import choose_layout
from popinfer.population.smooth.nodes import choose_node_count, choose_selection_node_count
from popinfer.population.weight_sums import sum_weights
from popinfer.priors import Priors
from popinfer.utils.array_api import get_namespace
from popinfer.utils.arrays import Array, Columns, select_rows
from popinfer.utils.jax_import import import_jax

INJECTION_HALVES = 8  # the injections are one term of ln L, so their error needs several replicates
MIN_HELD_OUT_SAMPLES = 20  # effective ones: with fewer, a plain sum's variance is unreliable
MAX_HELD_OUT_SIGMAS = 4.0


class SmoothLikelihood(HierarchicalLikelihood):
    """ln L with the additive constant of the plain sums. It depends on no seed but the samples themselves.

    The variances in its terms are those of the sums over nodes, as if these were random, and over the samples
    of `fallback_events`. The error of the fits is given by `compute_error_replicates`.
    """

    def __init__(
        self,
        population: Population,
        priors: Priors,
        events: SampleTable,
        injections: SampleTable | None,
        total_generated: float,
        expected_calls: int,
        *,
        cache: bool = True,
    ) -> None:
        self._population, self._priors, self._event_count = population, priors, len(events)
        self._tables = [table for table in (events, injections) if table is not None]
        self._layout = layout = choose_layout(population, events)
        column_count, counts = len(layout.node_columns), events.counts.tolist()
        self._samples = [
            EventSamples(events, index, layout, choose_node_count(count, column_count), False)
            for index, count in enumerate(counts)
        ]
        if injections is not None:
            node_count = choose_selection_node_count(counts, int(injections.counts[0]), column_count)
            self._samples.append(EventSamples(injections, 0, layout, node_count, True))
        self._expected_calls = expected_calls
        fit_cache = FitCache(cache)
        estimates = [each.load_estimate(fit_cache) for each in self._samples]
        fit_cache.evict_oldest()
        self._estimates = {index: estimate for index, estimate in enumerate(estimates) if estimate}
        self._fallbacks = [index for index, estimate in enumerate(estimates) if not estimate]
        self._order = np.argsort([*self._estimates, *self._fallbacks])
        self.fallback_events = tuple(map(self._get_name, self._fallbacks))
        """The events that use the plain sums, and "injections" if those do."""
        fits = [estimate.full for estimate in self._estimates.values()]
        table_size = sum(len(fit.group_sizes) for fit in fits) * len(layout.grid.weights)
        self._factors = make_grid_factors(layout, priors, table_size)
        self._integrals = self._make_integrals(fits) if fits else None
        self._sums = None
        row_counts = np.array([len(fit.log_weights) if layout.node_columns else np.inf for fit in fits])
        if self._fallbacks:
            table = SampleTable.join([self._samples[index].make_table() for index in self._fallbacks])
            self._sums = HierarchicalLikelihood(
                population, priors, table, None, np.inf, expected_calls, specialize=False
            )
            row_counts = np.concatenate([row_counts, table.counts])
        self._inverse_counts = 1 / row_counts[self._order][: len(events)], 1 / total_generated
        self.weight_count = sum(part.weight_count for part in (self._integrals, self._sums) if part)

    def describe(self) -> list[str]:
        """How each column is integrated."""
        layout, lines = self._layout, []
        if layout.grid.axes:
            shape = " × ".join(str(axis.size) for axis in layout.grid.axes)
            lines.append(
                f"{', '.join(layout.grid.columns)}: fitted, and integrated on a grid of {shape} points"
            )
        if layout.node_columns:
            method = (
                "fitted, and summed over a lattice" if layout.can_be_fitted else "summed over the samples"
            )
            lines.append(f"{', '.join(layout.node_columns)}: {method}")
        return lines

    def compute_terms(self, hyper: Columns) -> LikelihoodTerms:
        """A population must exist at every point."""
        parts = [self._integrals.compute(hyper)] if self._integrals else []
        if self._sums:
            parts.append(np.array(_get_sums(self._sums.compute_terms(hyper))))
        log_sums, effective = np.concatenate(parts, axis=2)[:, :, self._order]
        return make_terms(log_sums, effective, *self._inverse_counts)

    def make_pure_function(self) -> Callable[[Columns], LikelihoodTerms]:
        """As that of `HierarchicalLikelihood`."""
        register_terms_as_pytree()
        jax = import_jax()
        self._check_grid_models_differentiable()
        functions = [part.make_pure_function() if part else None for part in (self._integrals, self._sums)]
        data = jax.device_put((self._order, *self._inverse_counts))
        return jax.tree_util.Partial(_compute_pure_terms, *functions, *data)

    def compute_error_replicates(self, hyper: Columns, count: int, rng: np.random.Generator) -> Array:
        """`count` draws of the error of ln L at n points, as (count, n). The errors have zero mean.

        An estimate from a random half of the samples differs from that from all by as much as the latter
        does from the truth. Each replicate adds up the events' differences with random signs.
        """
        terms = self.compute_terms(hyper)
        halves = self._compute_halves(hyper)
        differences = halves[:, : self._event_count] - terms.event_log_means
        if len(self._tables) > 1:
            replicates = np.column_stack([halves[:, -1], self._compute_injection_halves(hyper)])
            scale = self._event_count / np.sqrt(INJECTION_HALVES)
            differences = np.hstack(
                [differences, scale * (replicates - terms.log_detected_fraction[:, None])]
            )
        # Half of the samples may have no weight where a few of all have: that is an error of order one.
        differences = np.nan_to_num(differences, nan=0.0, posinf=2.0, neginf=-2.0)
        return np.asarray(rng.choice([-1.0, 1.0], (count, differences.shape[1])) @ differences.T)

    def find_misfit_events(self, hyper: Columns) -> tuple[str, ...]:
        """The events whose fit to half of the samples disagrees with the other half's sums at `hyper`."""
        if not self._estimates:
            return ()
        indices = np.array(list(self._estimates))
        table = SampleTable.join(
            [self._samples[index].make_table(~self._samples[index].draw_half()) for index in indices]
        )
        log_sums, effective = sum_weights(self._population, table, hyper)
        is_precise = effective >= MIN_HELD_OUT_SAMPLES
        differences = np.subtract(
            self._compute_halves(hyper)[:, indices], log_sums, np.zeros_like(log_sums), where=is_precise
        )
        # The fit is to as many samples, and its variance is at most theirs.
        squares = (differences**2 * effective / 2).sum(axis=0) / np.maximum(is_precise.sum(axis=0), 1)
        return tuple(map(self._get_name, indices[squares > MAX_HELD_OUT_SIGMAS**2]))

    def _check_grid_models_differentiable(self) -> None:
        """Raise the `UserError` of the plain sums, which names the failing line, for a model on the grid."""
        if models := [model for block in self._layout.grid_blocks for model in block]:
            columns = select_rows(self._layout.grid.columns, slice(8))
            table = SampleTable([""], np.array([0, 8]), columns, np.zeros(8), np.zeros(8))
            HierarchicalLikelihood(
                Population(models), self._priors, table, None, np.inf, 0
            ).make_pure_function()

    def _get_name(self, index: int) -> str:
        return self._samples[index].name if index < self._event_count else "injections"

    def _make_integrals(self, fits: Sequence[EventFit]) -> FitIntegrals:
        arguments = self._population, self._priors, self._layout, self._factors
        return FitIntegrals(*arguments, fits, self._expected_calls)

    @functools.cached_property
    def _half_integrals(self) -> FitIntegrals:
        return self._make_integrals([estimate.half for estimate in self._estimates.values()])

    def _compute_halves(self, hyper: Columns) -> Array:
        """ln of each integral from half of its samples, as (point, event and then injections)."""
        parts = [self._half_integrals.compute(hyper)[0]] if self._estimates else []
        if fallbacks := [self._samples[index] for index in self._fallbacks]:
            table = SampleTable.join([each.make_table(each.draw_half()) for each in fallbacks])
            parts.append(sum_weights(self._population, table, hyper)[0])
        return np.hstack(parts)[:, self._order]

    def _compute_injection_halves(self, hyper: Columns) -> Array:
        """ln ξ from each further random half of the injections, as (point, half)."""
        samples = self._samples[-1]
        if self._event_count in self._estimates:
            return np.asarray(
                self._make_integrals(samples.fit_halves(INJECTION_HALVES - 1)).compute(hyper)[0]
            )
        tables = (samples.make_table(samples.draw_half(index)) for index in range(1, INJECTION_HALVES))
        return np.hstack([sum_weights(self._population, table, hyper)[0] for table in tables])


def _get_sums(terms: LikelihoodTerms) -> tuple[Array, Array]:
    return terms.event_log_means, terms.event_effective_samples


def _compute_pure_terms(
    compute_integrals: Any,
    compute_sums: Any,
    order: Array,
    inverse_counts: Array,
    inverse_generated: float,
    point: Columns,
) -> LikelihoodTerms:
    parts = [compute_integrals(point)] if compute_integrals else []
    if compute_sums:
        parts.append(_get_sums(compute_sums(point)))
    log_sums, effective = (get_namespace(order).concatenate(each)[order] for each in zip(*parts, strict=True))
    return make_terms(log_sums, effective, inverse_counts, inverse_generated)
