"""Importance sampling that corrects the network's approximate likelihood to the exact posterior."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from popinfer import Array, Columns, Posterior
from popinfer.population import PopulationProblem
from popinfer.sampling import effective_size, sample_adaptive
from popinfer.utils import select_rows, track_progress
from popinfer_betadnn.grid import GridDensity
from popinfer_betadnn.interpolation import ChebyshevBasis, InterpolatedLikelihood

type LogLikelihood = Callable[[Columns], Array]

PILOT_SIZE = 500
PRIOR_FRACTION = 0.01  # of the draws, to find any mode that the network missed
MIN_NEWTON_SAMPLES = 5e6  # posterior samples; with more, evaluations are expensive and ln L is unimodal
TARGET_EFFICIENCY = 0.6
MAX_NEWTON_STEPS = 8


def sample_corrected(
    problem: PopulationProblem,
    approximation: LogLikelihood,
    effective_samples: int,
    max_evaluations: int,
    rng: np.random.Generator,
) -> Posterior:
    """Importance sampling from prior × `approximation`, which is called only at valid hyperparameters."""
    likelihood = InterpolatedLikelihood(problem)
    efficiencies: list[float] = []
    if problem.size < MIN_NEWTON_SAMPLES:
        density = _build_proposal(likelihood, approximation, PRIOR_FRACTION, rng)
    else:
        density, efficiencies = _optimize_proposal(likelihood, approximation, rng)
    target = replace(problem.target, log_likelihood=likelihood)
    posterior = sample_adaptive(
        target, rng, effective_samples, proposal=density, max_evaluations=max_evaluations
    )
    diagnostics = posterior.diagnostics
    if efficiencies:
        diagnostics["initial_efficiency"] = efficiencies[0]
        diagnostics["adaptations"] = diagnostics.get("adaptations", 0) + len(efficiencies) - 1
    diagnostics["exact_evaluations"] = likelihood.exact_evaluations
    diagnostics["interpolation_error"] = likelihood.max_error
    # A run that fell back to MCMC has no `adaptations`, and has a separate note.
    if diagnostics.get("adaptations"):
        posterior.notes.append(
            f"The network's importance efficiency was {diagnostics['initial_efficiency']:.0%} here, so its "
            "proposal was adapted to the exact likelihood. This increases the run time, not the error."
        )
    return posterior


def _build_proposal(
    likelihood: InterpolatedLikelihood,
    approximation: LogLikelihood,
    prior_fraction: float,
    rng: np.random.Generator,
) -> GridDensity:
    """Build the density of prior × `approximation`, and fit `likelihood`'s polynomials over its region."""

    def evaluate_allowed(hyper: Columns) -> Array:
        allowed = likelihood.problem.population.allows(hyper)
        values = np.full(len(allowed), -np.inf)
        values[allowed] = approximation(select_rows(hyper, allowed))
        return values

    density = GridDensity(likelihood.problem.priors, evaluate_allowed, prior_fraction)
    likelihood.fit_patches(density.draw_coverage_points(rng, PILOT_SIZE))
    return density


def _optimize_proposal(
    likelihood: InterpolatedLikelihood, approximation: LogLikelihood, rng: np.random.Generator
) -> tuple[GridDensity, list[float]]:
    """A density at the mode, found by Newton's method from `approximation`, and each step's efficiency.

    The sampler would also find the mode, but with thousands of exact evaluations.
    """
    densities, efficiencies = [], []
    with track_progress("Maximizing the exact likelihood", MAX_NEWTON_STEPS) as update:
        for step in range(MAX_NEWTON_STEPS):
            densities.append(_build_proposal(likelihood, approximation, 0.0, rng))
            draws = densities[-1].draw(rng, PILOT_SIZE)
            draws = select_rows(draws, likelihood.problem.population.allows(draws))
            values = likelihood.evaluate_unguarded(draws)
            log_weights = likelihood.apply_guard(values) - densities[-1].log_ratio(draws)
            efficiencies.append(effective_size(log_weights) / PILOT_SIZE)
            update(step + 1, f"efficiency {efficiencies[-1]:.0%}")
            finite = np.isfinite(values[:, 0])
            if efficiencies[-1] >= TARGET_EFFICIENCY or finite.sum() < 10:
                break
            approximation = _extrapolate(likelihood, select_rows(draws, finite), values[finite, 0])
    return densities[np.argmax(efficiencies)], efficiencies


def _extrapolate(likelihood: InterpolatedLikelihood, draws: Columns, values: Array) -> LogLikelihood:
    """The interpolated ln L where a patch applies, and elsewhere a quadratic fit of `values` at `draws`."""
    points = likelihood.compute_coordinates(draws)
    basis = ChebyshevBasis.from_points(points)
    coefficients = np.linalg.lstsq(basis(points, 2), values)[0]

    def evaluate(hyper: Columns) -> Array:
        interpolated = likelihood.interpolate(hyper)
        extrapolated = basis(likelihood.compute_coordinates(hyper), 2) @ coefficients
        return np.where(np.isnan(interpolated), extrapolated, interpolated)

    return evaluate
