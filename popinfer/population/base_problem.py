"""The data and priors of a population problem, with its likelihood: smooth, or guarded plain sums."""

import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from popinfer.catalog import Catalog, Injections, SampleTable
from popinfer.plugin.options import Options
from popinfer.population.differentiable import DifferentiableLikelihood
from popinfer.population.likelihood import HierarchicalLikelihood, LikelihoodTerms
from popinfer.population.method_choice import PILOT_CALLS, LikelihoodMethod, MethodChoice, choose_method
from popinfer.population.model import PopulationModel
from popinfer.population.product import Population
from popinfer.population.smooth import SmoothLikelihood
from popinfer.population.statistics_cache import StatisticsCache
from popinfer.population.sum_errors import SumErrorEstimator
from popinfer.priors import Priors
from popinfer.sampling import LikelihoodSum, Target
from popinfer.sampling.method import Problem
from popinfer.utils.arrays import Array, Columns, count_rows, select_rows
from popinfer.utils.jax_import import import_jax

# From these sizes on, the likelihood calls that an emulator saves cost more than its training.
MIN_EMULATED_PARAMETERS, MIN_EMULATED_WEIGHTS = 10, 20_000
MAX_EMULATED_TERMS = 96  # in a larger catalogue, a term is a group of events
MAX_UNCORRECTED_EVENTS = 1000  # with more events, the bias of ln L can shift a posterior


class LikelihoodConfig(Options):
    """How each event's likelihood and the detected fraction are integrated over the population."""

    method: LikelihoodMethod | None = None
    """`"smooth"` integrates fits to the samples and injections; `"monte-carlo"` sums over them, as the LVK
    does. By default it is smooth where the plain sums would move the posterior by over 0.1σ."""
    double_precision: bool = False
    """Never compute the plain sums' weights in single precision. `popinfer.likelihood` defaults to true."""


class GuardConfig(Options):
    """The limit on the Monte Carlo variance of ln L, which excludes spurious peaks of the plain sums."""

    max_variance: PositiveFloat | None = None
    """Populations at which ln L has a larger variance get zero likelihood. A limit that is set here is part
    of the model. The default, whose cut counts as an error, is 4, plus 0.1 for each event beyond 100."""


class StoreConfig(Options):
    """Optional groups to store in each result."""

    event_terms: bool = False
    """Store each event's term of ln L at each draw, as the group `log_likelihood`."""
    event_posteriors: bool = False
    """Store each event's samples, resampled with the fitted population as prior, as `event_posteriors`."""
    leave_one_out: bool = False
    """Store how far each parameter moves without each event, as `tables/leave_one_out`."""
    rate_redshifts: tuple[NonNegativeFloat, ...] = Field((0.2,), max_length=20)
    """The redshifts at which the posterior has the merger rate besides z = 0: 0.2 gives `rate_0p2`."""


@dataclass(eq=False)
class BasePopulationProblem(Problem):
    """The part of `PopulationProblem` that its checks and annotations operate on."""

    catalog: Catalog
    population: Population
    priors: Priors
    injections: Injections | None = None
    truth: Mapping[str, float] = field(default_factory=dict)
    guard_options: GuardConfig = field(default_factory=GuardConfig)
    store: StoreConfig = field(default_factory=StoreConfig)
    expected_calls: int = 10_000
    """The expected number of likelihood evaluations, which decides whether to load compiled code."""
    likelihood_options: LikelihoodConfig = field(default_factory=LikelihoodConfig)

    def __getstate__(self) -> dict[str, Any]:
        # The cached tables and features are quicker to recompute than to send to a worker.
        names = {*self.__dataclass_fields__, "method_choice"}
        return {name: value for name, value in vars(self).items() if name in names}

    @property
    def models(self) -> tuple[PopulationModel, ...]:
        return self.population.models

    @functools.cached_property
    def event_table(self) -> SampleTable:
        """The events' samples in the population's coordinates."""
        return self._make_table(self.catalog)

    @functools.cached_property
    def injection_table(self) -> SampleTable | None:
        return None if self.injections is None else self._make_table(self.injections)

    def load_tables(self) -> tuple[SampleTable, SampleTable | None]:
        """Build and cache `event_table` and `injection_table`. Raises `UserError` on invalid input."""
        return self.event_table, self.injection_table

    def _make_table(self, samples: Catalog | Injections) -> SampleTable:
        if not {"H0", "Om0", "w0"}.isdisjoint(self.priors.free):
            samples.require_stated_cosmology(self.population.columns)
        return samples.table(self.population.columns)

    @property
    def size(self) -> int:
        """The number of samples plus injections."""
        return sum(int(table.offsets[-1]) for table in self.load_tables() if table is not None)

    @functools.cached_property
    def method_choice(self) -> MethodChoice:
        """The likelihood's `method` and the `reason` for it. Every estimator of a run gets the same."""
        if method := self.likelihood_options.method:
            return MethodChoice(method, "the config selects it")
        return choose_method(self.make_error_estimator(), self.priors, self.support, self.guard_limit)

    @property
    def is_smooth(self) -> bool:
        """Whether the smooth likelihood is used. Unlike `method_choice`, this fits the events."""
        return self._smooth_likelihood is not None

    @functools.cached_property
    def _smooth_likelihood(self) -> SmoothLikelihood | None:
        """None too if no event can be fitted, since the plain sums need the guard."""
        if self.method_choice.method != "smooth":
            return None
        likelihood = SmoothLikelihood(*self._likelihood_inputs, self.expected_calls, cache=not self.truth)
        return None if set(likelihood.fallback_events) >= set(self.catalog.names) else likelihood

    @property
    def guard_limit(self) -> float:
        # The variance grows with the catalogue, but the posterior narrows, and noise that is constant across
        # it is harmless. The default tends to 10 effective samples and 10 effective injections per event.
        return self.guard_options.max_variance or 4.0 + max(0, len(self.catalog) - 100) / 10

    @property
    def max_variance(self) -> float:
        """The guard's limit on the Monte Carlo variance of ln L; infinite for the smooth likelihood."""
        return np.inf if self.is_smooth else self.guard_limit

    @property
    def removes_bias(self) -> bool:
        """Whether estimators sample ln L minus its Monte Carlo bias, which grows as √events / samples."""
        return len(self.catalog) > MAX_UNCORRECTED_EVENTS and not self.is_smooth

    @functools.cached_property
    def likelihood(self) -> HierarchicalLikelihood:
        """The hierarchical likelihood by the chosen method, specialised to `priors.fixed`."""
        if self._smooth_likelihood:
            return self._smooth_likelihood
        if self.plain_sums.is_compiled or self.likelihood_options.method == "monte-carlo":
            return self.plain_sums
        return self.make_plain_sums(self.expected_calls)

    @functools.cached_property
    def plain_sums(self) -> HierarchicalLikelihood:
        """The plain sums, on which the inputs are checked and the method is chosen."""
        calls = self.expected_calls if self.likelihood_options.method == "monte-carlo" else PILOT_CALLS
        return self.make_plain_sums(calls)

    def make_plain_sums(self, expected_calls: int, specialize: bool = True) -> HierarchicalLikelihood:
        is_double = self.likelihood_options.double_precision
        return HierarchicalLikelihood(
            *self._likelihood_inputs, expected_calls, specialize, double_precision=is_double
        )

    @functools.cached_property
    def _unspecialized_likelihood(self) -> HierarchicalLikelihood:
        if self.is_smooth:
            return self.likelihood
        return self.make_plain_sums(self.expected_calls, specialize=False)

    @property
    def _likelihood_inputs(self) -> tuple[Population, Priors, SampleTable, SampleTable | None, float]:
        total = np.inf if self.injections is None else self.injections.total_generated
        return self.population, self.priors, *self.load_tables(), total

    def make_error_estimator(self) -> SumErrorEstimator:
        is_large = len(self.catalog) > MAX_UNCORRECTED_EVENTS
        return SumErrorEstimator(self.population, *self.load_tables(), self.plain_sums, is_large)

    @functools.cached_property
    def ledger(self) -> StatisticsCache:
        """The cached Monte Carlo statistics of the points at which `target` was evaluated."""
        return StatisticsCache(list(self.priors.names))

    def _iterate_batches(self, hyper: Columns) -> Iterator[tuple[Array, LikelihoodTerms]]:
        overrides_fixed = any((hyper[name] != value).any() for name, value in self.priors.fixed.items())
        return (self._unspecialized_likelihood if overrides_fixed else self.likelihood).iterate_batches(hyper)

    def _add_fixed(self, columns: Columns) -> dict[str, Array]:
        hyper = {name: np.asarray(values, dtype=float) for name, values in columns.items()}
        return self.priors.with_fixed(hyper, count_rows(hyper))

    def log_likelihood(self, columns: Columns) -> Array:
        """ln L (n,) of hyperparameters (n,), without the guard. It is −inf where no population exists."""
        log_likelihood = np.full(count_rows(columns), -np.inf)
        for rows, terms in self._iterate_batches(self._add_fixed(columns)):
            log_likelihood[rows] = terms.log_likelihood
        return log_likelihood

    def log_likelihood_and_variance(self, columns: Columns) -> tuple[Array, Array]:
        """The ln L of `target` before the guard is applied, and the variance that the guard limits."""
        parts, variance = self._compute_parts(columns, 1)
        return parts[:, 0], variance

    def _compute_parts(self, columns: Columns, part_count: int) -> tuple[Array, Array]:
        """ln L as (point, part), where each part is a group of events, and its guarded variance."""
        hyper = self._add_fixed(columns)
        parts, variance = (
            np.full((count_rows(hyper), part_count), -np.inf),
            np.full(count_rows(hyper), np.inf),
        )
        for rows, terms in self._iterate_batches(hyper):
            parts[rows] = terms.split_log_likelihood(part_count)
            if self.removes_bias:
                parts[rows] -= terms.bias[:, None] / part_count
            variance[rows] = terms.guarded_variance
            self.ledger.record(select_rows(hyper, rows), terms)
        self.ledger.evict_oldest()
        return parts, variance

    def terms(self, columns: Columns) -> LikelihoodTerms:
        """The contributions of each event, and of the injections, to ln L and to its variance."""
        return self.likelihood.compute_terms(self._add_fixed(columns))

    def support(self, hyper: Columns) -> Array:
        """Whether a population exists at each point, and the point passes the priors' constraints."""
        return self.priors.restrict_support(self.population.allows, self.population.derived)(hyper)

    @property
    def target(self) -> Target:
        """The posterior to sample: ln L is −inf where its variance is above `max_variance`."""
        is_emulated = len(self.priors.free) >= MIN_EMULATED_PARAMETERS and self.size >= MIN_EMULATED_WEIGHTS
        count = min(len(self.catalog), MAX_EMULATED_TERMS)
        terms = LikelihoodSum(functools.partial(self._compute_guarded_parts, part_count=count), count)
        return Target(
            self.priors,
            self._compute_guarded_log_likelihood,
            self.support,
            make_differentiable=self.make_differentiable,
            emulated=terms if is_emulated else None,
        )

    def _compute_guarded_log_likelihood(self, hyper: Columns) -> Array:
        return self._compute_guarded_parts(hyper, 1)[:, 0]

    def _compute_guarded_parts(self, hyper: Columns, part_count: int) -> Array:
        parts, variance = self._compute_parts(hyper, part_count)
        is_valid = variance <= self.max_variance
        if self.priors.constraints:
            is_valid &= self.support(self._add_fixed(hyper))
        return np.where(is_valid[:, None], parts, -np.inf)

    def make_differentiable(self) -> Callable[[Columns], tuple[Array, Array]]:
        """A `jax.tree_util.Partial` from one packed point to ln L and the violation of `target`'s cuts."""
        function = DifferentiableLikelihood(
            self.population, self.priors, self.max_variance, self.removes_bias
        )
        return import_jax().tree_util.Partial(function, self.likelihood.make_pure_function())

    def derived(self, hyper: Columns) -> dict[str, Array]:
        return self.population.derived(hyper)
