"""The groups, notes and diagnostics that are added to any population estimator's draws."""

import numpy as np
import xarray as xr

from popinfer.catalog.events import format_names
from popinfer.population.annotation.bands import compute_distributions
from popinfer.population.annotation.leave_one_out import add_leave_one_out
from popinfer.population.annotation.monte_carlo import report_statistics
from popinfer.population.annotation.predictive import add_predictive_checks, draw_event_posteriors
from popinfer.population.annotation.rate import add_rate
from popinfer.population.annotation.remaining_error import report_remaining_error
from popinfer.population.base_problem import BasePopulationProblem
from popinfer.population.method_choice import MethodChoice
from popinfer.posterior import Posterior
from popinfer.utils.arrays import Columns, count_rows, select_rows

NO_SELECTION_NOTE = (
    "No selection effects were given, so this describes the detected population, not the astrophysical one."
)


def annotate_posterior(
    problem: BasePopulationProblem, posterior: Posterior, rng: np.random.Generator
) -> None:
    if posterior.log_evidence is not None:
        normalization = problem.catalog.describe_normalization(list(problem.event_table.columns))
        posterior.set_diagnostics(evidence_normalization=normalization)
    if unconverged := list(problem.catalog.get_unconverged_events()):
        posterior.problems.append(
            f"The samples of {format_names(unconverged)} come from runs that did not converge. Resolve the "
            "problems that those results record and run them again."
        )
    choice = problem.method_choice
    if choice.method == "smooth" and not problem.is_smooth:
        choice = MethodChoice("monte-carlo", "no event has a smooth fit")
        posterior.notes.append("No event has a smooth fit, so the plain sums are used, with the guard.")
    posterior.diagnostics |= {"likelihood_method": choice.method, "likelihood_method_reason": choice.reason}
    if problem.injections is None:
        posterior.notes.append(NO_SELECTION_NOTE)
    if not posterior.draws.keys() >= set(problem.priors.free):
        return
    shape = np.shape(posterior.draws[problem.priors.free[0]])
    free = {name: np.ravel(posterior.draws[name]) for name in problem.priors.free}
    hyper = problem.priors.with_fixed(free, int(np.prod(shape)))
    # A method that does not use the likelihood can return values at which no population exists.
    if not len(allowed_rows := np.flatnonzero(problem.population.allows(hyper))):
        return
    posterior.groups |= compute_distributions(problem.models, hyper, allowed_rows, rng, problem.truth)
    add_predictive_checks(problem, posterior, select_rows(hyper, allowed_rows), rng)
    variance = report_statistics(problem, posterior, hyper, rng)
    if problem.injections is not None and len(allowed_rows) == count_rows(hyper):
        add_rate(problem, posterior, hyper, rng)
    if "log_likelihood" in posterior.sample_stats:  # the error of ln L moves only a method that samples it
        report_remaining_error(problem, posterior, hyper, variance, rng)
    if problem.store.event_terms or problem.store.leave_one_out:
        event_terms = _compute_event_terms(problem, hyper, shape[-1])
        if problem.store.event_terms:
            posterior.groups["log_likelihood"] = event_terms
        if problem.store.leave_one_out:
            terms = event_terms["event_terms"].values.reshape(-1, len(problem.catalog))
            add_leave_one_out(problem, posterior, terms, rng)
    if problem.store.event_posteriors:
        posterior.groups["event_posteriors"] = draw_event_posteriors(problem, hyper, allowed_rows, rng)


def _compute_event_terms(problem: BasePopulationProblem, hyper: Columns, draw_count: int) -> xr.Dataset:
    """Each event's term of ln L, including its factor 1 / ξ for selection."""
    values = np.full((count_rows(hyper), len(problem.catalog)), -np.inf)
    for rows, terms in problem.likelihood.iterate_batches(hyper):
        values[rows] = terms.event_log_means - terms.log_detected_fraction[:, None]
    by_chain = values.reshape(-1, draw_count, len(problem.catalog))
    axes = {"chain": np.arange(len(by_chain)), "draw": np.arange(draw_count), "event": problem.catalog.names}
    return xr.Dataset({"event_terms": (tuple(axes), by_chain)}, axes)
