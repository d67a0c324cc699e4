"""The base class of the paper's estimators: one spin value per event, with no hierarchical model."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar, Literal, Self

import numpy as np
import xarray as xr
from pydantic import Field, model_validator

from popinfer import Array, PopulationEstimator, Posterior, UserError
from popinfer.population import PopulationProblem
from popinfer_betadnn.spins import PAPER, beta_density, check_single_beta, iter_event_chunks

SPIN_EPSILON = 1e-6  # spins of exactly 0 or 1 are rounding artifacts


class PublishedEstimator(PopulationEstimator):
    published: ClassVar[bool] = True
    citations: ClassVar[tuple[str, ...]] = (PAPER,)

    values: Literal["bootstrap", "central"] = "bootstrap"
    """Either each event's median spin (central), or many catalogues of one sample per event (bootstrap)."""
    effective_samples: int = Field(1000, ge=10, le=1_000_000)
    """The number of MC-bootstrap catalogues, or of effective samples in MCMC on central values."""
    error_reduction: float | None = Field(None, ge=1)
    """The paper's C: bootstrap from a normal about each median, with the event's σ divided by C."""

    @model_validator(mode="after")
    def _check_error_reduction(self) -> Self:
        if self.error_reduction and self.values == "central":
            raise UserError('central values have no errors to reduce. Use values = "bootstrap".')
        return self

    def check(self, problem: PopulationProblem) -> None:
        check_single_beta(problem, self.plugin)
        if problem.priors.free != ("alpha_chi", "beta_chi") or problem.priors.fixed["amax"] != 1:
            raise UserError(
                f"the estimator {self.plugin} fits alpha_chi and beta_chi, both free, with amax = 1. "
                "For other priors use beta-dnn or emcee."
            )

    @abstractmethod
    def fit(
        self, problem: PopulationProblem, catalogs: Iterable[Array], rng: np.random.Generator
    ) -> Posterior:
        """Fit α and β to spins (catalogue, event), which `catalogs` yields in chunks of events."""

    def infer(self, problem: PopulationProblem, rng: np.random.Generator) -> Posterior:
        if self.values == "central":
            medians = np.hstack(list(self._iter_catalogs(problem, rng)))
            posterior = self.fit(problem, [medians], rng)
            posterior.groups["curves/central_values"] = _build_histogram_curves(medians, posterior)
            caveat = "Each event's median spin is taken as exact, so measurement errors are ignored."
        else:
            posterior = self.fit(problem, self._iter_catalogs(problem, rng), rng)
            caveat = "MC-bootstrap is broadened by measurement errors, and biased toward the sampling prior."
        posterior.notes.insert(0, caveat)
        if problem.injections is not None:
            posterior.notes.append("The recipe has no selection effects, so the injections were not used.")
        return posterior

    def _iter_catalogs(self, problem: PopulationProblem, rng: np.random.Generator) -> Iterator[Array]:
        """Yield spins (catalogue, event) in chunks of events. Central values form one catalogue."""
        table, size = problem.event_table, self.effective_samples
        for rows, offsets in iter_event_chunks(table, size):
            weights = np.exp(table.log_weights[rows], dtype=float)
            columns = [np.asarray(column[rows], dtype=float) for column in table.columns.values()]
            if self.values == "central":
                spins = [_compute_medians(column, weights, offsets)[None] for column in columns]
            elif self.error_reduction:
                spins = [
                    _draw_with_reduced_errors(column, weights, offsets, self.error_reduction, size, rng)
                    for column in columns
                ]
            else:
                chosen = _find_quantile_rows(weights, offsets, rng.random((len(offsets) - 1, size))).T
                spins = [column[chosen] for column in columns]
            yield np.clip(np.hstack(spins), SPIN_EPSILON, 1 - SPIN_EPSILON)


def _build_histogram_curves(medians: Array, posterior: Posterior) -> xr.Dataset:
    spins = (np.arange(200) + 0.5) / 200
    lines = {"medians": ("spin", np.repeat(np.histogram(medians, 10, (0, 1), density=True)[0], 20))}
    alpha, beta = (float(np.median(posterior.draws[name])) for name in ("alpha_chi", "beta_chi"))
    if min(alpha, beta) > 0:
        lines["fit"] = "spin", beta_density(spins, alpha, beta)
    attributes = {"quantity": "probability_density", "title": "The events' median spins, and the fitted Beta"}
    return xr.Dataset(lines, {"spin": spins}, attributes)


def _find_quantile_rows(weights: Array, offsets: Array, levels: Array) -> Array:
    """The rows at which each event's cumulative weight reaches `levels`, (event, level)."""
    cumulative = np.concatenate([[0], np.cumsum(weights)])
    start, stop = cumulative[offsets[:-1], None], cumulative[offsets[1:], None]
    rows = np.searchsorted(cumulative, start + levels * (stop - start), "right") - 1
    return np.clip(rows, offsets[:-1, None], offsets[1:, None] - 1)


def _compute_medians(spins: Array, weights: Array, offsets: Array) -> Array:
    order = np.lexsort([spins, np.repeat(np.arange(len(offsets) - 1), np.diff(offsets))])
    # From both sides, so that an even count of equal weights gives the mean of its middle pair.
    middle = _find_quantile_rows(weights[order], offsets, 0.5 + np.array([-1e-9, 1e-9]))
    return spins[order][middle].mean(axis=1)


def _draw_with_reduced_errors(
    spins: Array, weights: Array, offsets: Array, factor: float, size: int, rng: np.random.Generator
) -> Array:
    mean, square = (np.add.reduceat(weights * spins**power, offsets[:-1]) for power in (1, 2))
    errors = np.sqrt(np.maximum(square - mean**2, 0)) / factor
    drawn = rng.normal(_compute_medians(spins, weights, offsets), errors, (size, len(errors)))
    return 1 - np.abs(1 - np.abs(drawn))  # reflected into [0, 1]
