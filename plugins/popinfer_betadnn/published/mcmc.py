"""The `emcee-published` estimator: the paper's two MCMC fits."""

import functools
from collections.abc import Iterable
from dataclasses import replace
from typing import ClassVar

import numpy as np
from scipy import special

from popinfer import Array, Columns, Posterior
from popinfer.population import PopulationProblem
from popinfer.sampling import Target, sample_ensemble
from popinfer_betadnn.published.base import PublishedEstimator
from popinfer_betadnn.spins import PAPER

STEP_COUNT = 200  # of each bootstrap catalogue's chain: about 20 autocorrelation times
MIN_ACCEPTANCE = 0.1


class EmceePublished(PublishedEstimator):
    """The paper's MCMC: a Beta fitted to one spin value per event, with no measurement error."""

    citations: ClassVar[tuple[str, ...]] = (PAPER, "Foreman-Mackey et al. 2013, PASP 125, 306 (emcee)")

    def fit(
        self, problem: PopulationProblem, catalogs: Iterable[Array], rng: np.random.Generator
    ) -> Posterior:
        sums = np.asarray(sum(map(_compute_sufficient_statistics, catalogs)))
        average = functools.partial(_log_likelihood, problem, sums.mean(axis=1))
        target = Target(problem.priors, average, problem.population.allows)
        posterior = sample_ensemble(target, rng, self.effective_samples)
        if self.values == "bootstrap":
            posterior = _sample_bootstrap_posteriors(problem, sums, posterior, rng)
        # This evidence is of point estimates, so it is not comparable with that of hierarchical methods.
        posterior.diagnostics.pop("log_evidence_error", None)
        return replace(posterior, log_evidence=None, sample_stats={})


def _compute_sufficient_statistics(spins: Array) -> Array:
    """The number of spins, Σ ln a and Σ ln(1 − a), as (3, catalogue)."""
    return np.array(
        [np.full(len(spins), spins.shape[1]), np.log(spins).sum(axis=1), np.log1p(-spins).sum(axis=1)]
    )


def _log_likelihood(problem: PopulationProblem, sums: Array, hyper: Columns) -> Array:
    alpha, beta = hyper["alpha_chi"], hyper["beta_chi"]
    with np.errstate(all="ignore"):
        values = (alpha - 1) * sums[1] + (beta - 1) * sums[2] - sums[0] * special.betaln(alpha, beta)
    return np.where(problem.population.allows(hyper), values, -np.inf)


def _sample_bootstrap_posteriors(
    problem: PopulationProblem, sums: Array, average: Posterior, rng: np.random.Generator
) -> Posterior:
    """One draw from each catalogue's posterior, by random-walk Metropolis started from `average`.

    emcee cannot vectorize this: each chain has a different target.
    """
    names, count = problem.priors.free, sums.shape[1]
    start = np.column_stack([average.flat()[name] for name in names])
    step_cholesky = 1.5 * np.linalg.cholesky(np.cov(start.T))

    def log_posterior(points: Array) -> Array:
        hyper = problem.priors.with_fixed(dict(zip(names, points.T, strict=True)), count)
        return _log_likelihood(problem, sums, hyper) + problem.priors.log_prob(hyper)

    points = rng.choice(start, count)
    values, accepted_count = log_posterior(points), 0
    for _ in range(STEP_COUNT):
        proposals = points + rng.standard_normal(points.shape) @ step_cholesky.T
        proposed_values = log_posterior(proposals)
        accepted = proposed_values > values - rng.exponential(size=count)
        points[accepted], values[accepted] = proposals[accepted], proposed_values[accepted]
        accepted_count += int(accepted.sum())
    acceptance = float(accepted_count / (STEP_COUNT * count))
    posterior = Posterior(dict(zip(names, points.T, strict=True)), count, problems=average.problems)
    posterior.diagnostics = {"catalogs": count, "steps": STEP_COUNT, "acceptance_fraction": acceptance}
    if acceptance < MIN_ACCEPTANCE:
        posterior.problems.append(f"The MCMC acceptance rate is only {acceptance:.0%}. Widen the priors.")
    return posterior
