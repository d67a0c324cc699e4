"""The posterior, and the table of each categorical parameter, from the integrals of the categories."""

from typing import TYPE_CHECKING

import numpy as np

from popinfer.posterior import Posterior
from popinfer.runtime.checkpoint import Checkpoint
from popinfer.sampling.driver import MAX_EVALUATIONS
from popinfer.sampling.enumeration.integrator import NEGLIGIBLE_PROBABILITY, Integrator
from popinfer.sampling.evaluator import EvaluationLog
from popinfer.sampling.target import Target, describe_tail_problems, to_columns
from popinfer.sampling.weights import compute_resampled_size, log_sum_exp, resample
from popinfer.utils.arrays import Array, Columns, count_rows, select_rows

if TYPE_CHECKING:  # xarray is slow to import
    import xarray as xr

MIN_EFFECTIVE_SIZE = 10  # below this, an importance sum is only a lower bound


def sample_enumerated(
    target: Target,
    rng: np.random.Generator,
    effective_samples: int,
    start: Columns,
    max_evaluations: int = MAX_EVALUATIONS,
) -> Posterior:
    """Posterior draws, with the group `tables/NAME` for each categorical parameter.

    `start` holds approximate posterior draws. Without continuous parameters the result is exact.
    """
    sampler_rng = np.random.default_rng(rng.integers(2**63))
    with EvaluationLog(Checkpoint("enumeration", rng)) as log:
        integrator = Integrator(target, sampler_rng, effective_samples, max_evaluations, log)
        integrator.integrate(start)
    return _build_posterior(integrator)


def _build_posterior(integrator: Integrator) -> Posterior:
    exact = not integrator.continuous.free
    fractions, fraction_variances = integrator.measure_support()
    log_masses, masses = integrator.log_priors + integrator.log_integrals, integrator.probabilities
    prior_masses = np.exp(integrator.log_priors) * fractions
    sizes = integrator.effective_sizes
    variances = np.maximum(1 / np.maximum(sizes, 1) - 1 / integrator.draw_counts, 0) * (sizes > 0)
    unresolved = (sizes > 0) & (sizes < MIN_EFFECTIVE_SIZE) & (not exact)

    category_indices = np.repeat(np.arange(integrator.size), [len(each) for each in integrator.samples])
    samples = np.concatenate(integrator.samples)
    log_weights = samples[:, -1] + (integrator.log_priors - np.log(integrator.draw_counts))[category_indices]
    rows = integrator.rng.permutation(resample(log_weights, 2 * integrator.effective_samples, integrator.rng))
    draws = select_rows(integrator.categories, category_indices[rows])
    draws |= to_columns(integrator.continuous, samples[rows, :-2])
    support_error = np.exp(integrator.log_priors) @ np.sqrt(fraction_variances) / prior_masses.sum()
    posterior = Posterior(
        {name: draws[name] for name in integrator.target.priors.free},
        float(count_rows(draws)) if exact else compute_resampled_size(rows),
        log_sum_exp(log_masses) - float(np.log(prior_masses.sum())),
        diagnostics={"prior_support_fraction": float(prior_masses.sum())},
        sample_stats={"log_likelihood": samples[rows, -2]},
    )
    error = float(np.sqrt(masses**2 @ variances + support_error**2))
    calls = integrator.evaluate.calls
    posterior.set_diagnostics(sampler="enumeration", likelihood_evaluations=calls, log_evidence_error=error)
    with np.errstate(divide="ignore", invalid="ignore"):
        log_evidences = np.where(fractions > 0, integrator.log_integrals - np.log(fractions), -np.inf)
        variances += np.nan_to_num(fraction_variances / fractions**2)
    variances[unresolved] = np.inf
    for name, values in integrator.categories.items():
        posterior.groups[f"tables/{name}"] = _tabulate_categories(
            name, values, masses, prior_masses / prior_masses.sum(), log_evidences, variances
        )
    _report_convergence(integrator, posterior, unresolved)
    posterior.problems += describe_tail_problems(integrator.continuous, samples[rows, :-2])
    return posterior


def _report_convergence(integrator: Integrator, posterior: Posterior, unresolved: Array) -> None:
    names = ", ".join(integrator.categories)
    relevant = integrator.probabilities > NEGLIGIBLE_PROBABILITY
    # If the budget is exhausted, a category that no proposal has covered may hold any probability.
    is_interrupted = bool(integrator.continuous.free) and not integrator.evaluate.remaining
    too_few_samples = posterior.effective_sample_size < integrator.effective_samples
    if is_interrupted or too_few_samples or (unresolved & relevant).any():
        posterior.problems.append(
            f"The integrals for the values of {names} did not converge in {integrator.evaluate.calls:,} "
            "likelihood calls. Raise max_evaluations, or narrow the priors."
        )
    elif unresolved.any():
        posterior.notes.append(
            f"For {unresolved.sum():,} values of {names}, each of probability below "
            f"{NEGLIGIBLE_PROBABILITY:g}, log_evidence is a lower bound, and its error is infinite."
        )


def _tabulate_categories(
    name: str, values: Array, masses: Array, prior_masses: Array, log_evidences: Array, variances: Array
) -> xr.Dataset:
    """The table of one parameter, marginalised over the others, in order of decreasing probability."""
    import xarray as xr

    indices = values.astype(int)
    probability, prior_probability = np.bincount(indices, masses), np.bincount(indices, prior_masses)
    # A value of zero prior weight still has an evidence.
    weights = np.where(prior_probability[indices] > 0, prior_masses, 1)
    log_evidence = np.full(len(probability), -np.inf)
    with np.errstate(divide="ignore", invalid="ignore"):
        terms = log_evidences + np.log(weights / np.bincount(indices, weights)[indices])
        np.logaddexp.at(log_evidence, indices, terms)
        variance = np.bincount(
            indices, np.nan_to_num(np.exp(2 * (terms - log_evidence[indices]))) * variances
        )
    columns = {
        "probability": probability,
        "prior_probability": prior_probability,
        "log_evidence": log_evidence,
        "log_evidence_error": np.sqrt(variance),
    }
    order = np.lexsort((-log_evidence, -probability))
    return xr.Dataset({key: (name, column[order]) for key, column in columns.items()}, {name: order})
