"""Checks that neither the supported range of masses nor the end of a table bounds the posterior."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from popinfer import Array, Columns, Stars, Surrogate
from popinfer.catalog import format_names
from popinfer.sampling import enumerate_categories
from popinfer.stacking import MAX_STAR_MASS, MIN_STAR_MASS, TRUNCATION_ADVICE, StackingProblem, StarMassModel
from popinfer.utils import count_rows, select_rows
from popinfer_stacking.likelihood import JointLikelihood
from popinfer_stacking.support_checks import MAX_FRACTION_OUTSIDE

MAX_POSTERIOR_CHANGE = 0.1  # the mean of |L with extended tables − L| / L
TABLE_MARGIN = 2.5  # the missing mass is within this factor of its estimate in 95% of truncated LAL tables
SENSITIVITY_EVALUATIONS = 40_000


def check_population_range(problem: StackingProblem, hyper: Columns) -> list[str]:
    """Report a posterior `hyper` with stars outside the masses that the detected fraction covers."""
    model = problem.sources.mass_model
    if problem.selection is None or not isinstance(model, StarMassModel):
        return []
    low, high = model.limits({**hyper, "max_mass": problem.stars(hyper, np.empty(0)).max_mass})
    outside = (np.maximum(MIN_STAR_MASS - low, 0) + np.maximum(high - MAX_STAR_MASS, 0)) / (high - low)
    if not np.nanmean(outside) > MAX_FRACTION_OUTSIDE:
        return []
    return [
        f"The population extends beyond {MIN_STAR_MASS:g} to {MAX_STAR_MASS:g} M☉, where selection "
        "effects are not computed. Keep mmin and mmax within that range under [priors]."
    ]


class _ExtendedSurrogate(Surrogate):
    """The stars of `base`, with the maximum mass of a truncated table raised to its estimated peak."""

    base: Surrogate

    def predict(self, parameters: ArrayLike, masses: ArrayLike) -> Stars:
        stars = self.base.predict(parameters, masses)
        margin = TABLE_MARGIN if self.eos.has_table else 1
        factors = np.exp(margin * self.base.estimate_missing_mass(np.asarray(parameters)))
        return stars._replace(max_mass=stars.max_mass * factors)


def check_truncation(likelihood: JointLikelihood, levels: Array, hyper: Columns) -> list[str]:
    """Compare ln L with that of extended tables, for every category at each draw of the other parameters."""
    problem, solver = likelihood.problem, likelihood.surrogate
    categories, log_priors = enumerate_categories(problem.priors)
    size = len(log_priors)
    draw_count = int(np.clip(SENSITIVITY_EVALUATIONS // size, 4, count_rows(hyper)))
    rows = np.linspace(0, count_rows(hyper) - 1, draw_count).astype(int)
    points = select_rows(hyper, np.tile(rows, size))
    points |= select_rows(categories, np.arange(size).repeat(draw_count))
    truncated = solver.estimate_missing_mass(solver.eos.matrix(points)) > 0
    if not truncated.any():
        return []
    extended_problem = replace(problem, surrogate=_ExtendedSurrogate(eos=solver.eos, base=solver))
    values = np.tile(likelihood(points), (2, 1))
    extended_likelihood = JointLikelihood(extended_problem, levels, fine=True)
    values[1, truncated] = extended_likelihood(select_rows(points, truncated))
    values = values.reshape(2, size, draw_count) + log_priors[:, None]
    original, extended = np.exp(np.minimum(values - np.logaddexp.reduce(values[0]), 50))
    changes = np.abs(extended - original).mean(axis=1)
    if not changes.sum() > MAX_POSTERIOR_CHANGE:
        return []
    names = ""
    if len(categories) == 1:
        labels = dict(enumerate(solver.eos.labels(*categories)))
        order = np.argsort(-changes)[: np.count_nonzero(changes)]
        names = f" ({format_names([labels.get(index, str(index)) for index in order])})"
    return [
        f"The equation of state{names} ends before the stars' mass peaks, and the likelihood depends on the "
        f"missing stars. {TRUNCATION_ADVICE}"
    ]
