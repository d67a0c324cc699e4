"""How far each parameter moves without each event: by importance sampling, or by a refit where that fails."""

from dataclasses import replace

import numpy as np
import xarray as xr

from popinfer.catalog.events import format_names
from popinfer.population.base_problem import BasePopulationProblem
from popinfer.population.default_estimator import needs_gradient
from popinfer.posterior import Posterior
from popinfer.sampling import sample_adaptive, sample_nuts
from popinfer.sampling.weights import MAX_PARETO_SHAPE, smooth_weights
from popinfer.utils.arrays import Array

MAX_REFITS = 10
REFIT_SAMPLES = 500  # effective ones, which give a mean to 0.05σ
MIN_WEIGHTED_FRACTION = 0.05  # of the draws: with a smaller effective size, the event is refitted


def add_leave_one_out(
    problem: BasePopulationProblem, posterior: Posterior, event_terms: Array, rng: np.random.Generator
) -> None:
    """`event_terms` is (draw, event). The table has a column for each free parameter that is a scalar."""
    if len(problem.catalog) < 2 or "log_likelihood" not in posterior.sample_stats:
        posterior.notes.append(
            "leave_one_out needs two events, and an estimator that samples the likelihood."
        )
        return
    names = [name for name in problem.priors.free if "[" not in name] or list(problem.priors.free)
    values = np.column_stack([posterior.flat()[name] for name in names])
    # A repeated draw would look like a tie in the tail of the weights.
    _, distinct, counts = np.unique(values, axis=0, return_index=True, return_counts=True)
    points = values[distinct]
    means, shapes, is_reliable = [], [], []
    for terms in event_terms.T:
        weights, shape = smooth_weights(-terms[distinct])
        weights = weights * counts / (weights @ counts)
        means.append(weights @ points)
        shapes.append(shape)
        is_reliable.append(
            shape <= MAX_PARETO_SHAPE and weights @ weights * len(weights) < 1 / MIN_WEIGHTED_FRACTION
        )
    methods = np.where(np.array(is_reliable), "reweighted", "unreliable")
    failed = [index for index in np.argsort(shapes)[::-1] if not is_reliable[index]]
    for index in failed[:MAX_REFITS]:
        refit = _refit_without(problem, problem.catalog.names[index], rng)
        if not refit.problems:
            means[index], methods[index] = np.array([refit.draws[name].mean() for name in names]), "refitted"
    shifts = (np.array(means) - values.mean(axis=0)) / values.std(axis=0)
    columns = {
        "max_shift": np.abs(shifts).max(axis=1),
        "parameter": np.array(names)[np.abs(shifts).argmax(axis=1)],
        "method": methods,
        "pareto_k": np.clip(shapes, -9, 9),
        **{f"{name}_shift": column for name, column in zip(names, shifts.T, strict=True)},
    }
    table = xr.Dataset(
        {name: ("event", column) for name, column in columns.items()},
        {"event": problem.catalog.names},
        {"title": "Without each event", "caption": "The shift of each posterior mean, in the full fit's σ."},
    )
    posterior.groups["tables/leave_one_out"] = table.sortby("max_shift", ascending=False)
    if unreliable := table["event"].values[methods == "unreliable"].tolist():
        posterior.notes.append(
            f"The leave-one-out shifts of {format_names(unreliable)} may be too small: reweighting failed, "
            f"and the refit did not converge or was beyond the limit of {MAX_REFITS}. Run without each."
        )


def _refit_without(problem: BasePopulationProblem, event: str, rng: np.random.Generator) -> Posterior:
    options = problem.likelihood_options.model_copy(update={"method": problem.method_choice.method})
    reduced = replace(problem, catalog=problem.catalog.drop_event(event), likelihood_options=options)
    return (sample_nuts if needs_gradient(problem.priors) else sample_adaptive)(
        reduced.target, rng, REFIT_SAMPLES
    )
