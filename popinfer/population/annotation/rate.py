"""The merger rate, and the bands of the differential rate in redshift and the masses."""

import itertools

import numpy as np

from popinfer.physics import compute_volume_derivative, get_cosmology
from popinfer.population.annotation.marginals import select_ancestors
from popinfer.population.base_problem import BasePopulationProblem
from popinfer.population.statistics_cache import CACHE_DTYPE
from popinfer.posterior import Posterior, band
from popinfer.results.quantities import name_rate
from popinfer.utils.arrays import Array, Columns, count_rows, select_rows, to_column_vectors

RATE_CURVES = {
    "redshift": ("Merger rate against redshift", "Gpc⁻³ yr⁻¹"),
    "mass_1_source": ("Local merger rate by primary mass", "Gpc⁻³ yr⁻¹ M☉⁻¹"),
    "mass_2_source": ("Local merger rate by secondary mass", "Gpc⁻³ yr⁻¹ M☉⁻¹"),
    "mass_ratio": ("", "Gpc⁻³ yr⁻¹"),
}


def add_rate(
    problem: BasePopulationProblem, posterior: Posterior, hyper: Columns, rng: np.random.Generator
) -> None:
    """Draw the local merger rate, under the prior 1 / rate that the likelihood has integrated out."""
    assert problem.injections is not None
    volume, years = problem.population.comoving_volume(hyper), problem.injections.analysis_time
    if volume is None or not years:
        reason = "no model defines one" if volume is None else "the injections state no observing time"
        posterior.notes.append(f"No merger rate is given, because {reason}.")
        return
    shape = np.shape(posterior.draws[problem.priors.free[0]])
    log_fraction = problem.ledger.read(hyper)["log_detected_fraction"]
    if (missing := np.isnan(log_fraction)).any():
        computed = problem.likelihood.compute_log_detected_fraction(select_rows(hyper, missing))
        log_fraction[missing] = computed.astype(CACHE_DTYPE)
    fraction = np.exp(log_fraction)
    posterior.sample_stats["detected_fraction"] = fraction.reshape(shape)
    rate = rng.gamma(len(problem.catalog), size=count_rows(hyper)) / (fraction * years * volume)
    posterior.draws["rate"] = rate.reshape(shape)
    of_redshift = select_ancestors(problem.models, ["redshift"])
    of_masses = select_ancestors(problem.models, ["mass_1_source", "mass_2_source", "mass_ratio"])
    # If they share a model, the masses at z = 0 are not those of the marginal distribution.
    is_separable = not any(first is second for first, second in itertools.product(of_redshift, of_masses))
    for name in RATE_CURVES if is_separable else ["redshift"]:
        if f"distributions/{name}" in posterior.groups:
            _add_rate_curves(posterior, name, hyper, rate, volume)
    if [model.columns for model in of_redshift] == [("redshift",)]:
        redshifts, vectors = np.array(problem.store.rate_redshifts), to_column_vectors(hyper)
        densities = np.exp(of_redshift[0].log_density({"redshift": redshifts}, vectors))
        rates = _convert_to_rates((rate * volume)[:, None] * densities, redshifts, vectors)
        for redshift, values in zip(redshifts, rates.T, strict=True):
            if (values > 0).any():  # not at z = 0, nor beyond the model's range
                posterior.draws[name_rate(redshift)] = values.reshape(shape)


def _convert_to_rates(densities: Array, redshifts: Array, hyper: Columns) -> Array:
    """R(z) from the mergers per year and unit redshift. `hyper` holds column vectors."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return densities * 1e9 * (1 + redshifts) / compute_volume_derivative(redshifts, *get_cosmology(hyper))


def _add_rate_curves(posterior: Posterior, name: str, hyper: Columns, rate: Array, volume: Array) -> None:
    """Add `rate` to the distribution of the column `name`. If it has a title, it replaces that band."""
    group, (title, units) = posterior.groups[f"distributions/{name}"], RATE_CURVES[name]
    grid, rows = group[name].values, group["posterior_index"].values
    curves = rate[rows, None] * group["probability_density"].values
    if name == "redshift":
        curves = _convert_to_rates(
            curves * volume[rows, None], grid, to_column_vectors(select_rows(hyper, rows))
        )
    group["rate"] = group["probability_density"].dims, curves.astype(np.float32), {"units": units}
    if title:
        dataset = band({name: grid}, "rate", curves, log="y").assign_attrs(title=title)
        dataset["rate"].attrs["units"] = units
        posterior.groups[f"bands/{name}"] = dataset
