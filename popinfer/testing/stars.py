"""Conformance of equations of state and surrogates."""

import numpy as np

from popinfer.priors import Priors
from popinfer.stars.interfaces import EquationOfState, Surrogate
from popinfer.testing.assertions import (
    BATCH_DEPENDENCE_MESSAGE,
    are_close,
    assert_picklable,
    assert_shape,
    assert_that,
    report_plugin_name,
)
from popinfer.utils.arrays import Array

DRAW_COUNT = 50
MASS_FRACTIONS = np.linspace(0.55, 0.95, 5)  # of the maximum mass


@report_plugin_name
def check_eos(eos: EquationOfState, seed: int = 0) -> None:
    """Check that tables are monotonic, independent of the batch, and give radii of 5 to 30 km."""
    parameters = _draw_admitted(eos, seed)[:DRAW_COUNT]
    pressure, density = _tabulate(eos, parameters)
    assert_that(pressure.shape == density.shape, "gives pressures and densities of different shapes.")
    for name, values in (("pressure", pressure), ("energy density", density)):
        assert_that(~(values < 0), f"gives a negative {name}.")
        assert_that(
            ~(np.diff(values) < -1e-12 * values[:, 1:]), f"gives a table in which the {name} decreases."
        )
    unbatched = _tabulate(eos, parameters[-1:])[0][0]
    assert_that(
        are_close(unbatched[np.isfinite(unbatched)], pressure[-1][np.isfinite(pressure[-1])]),
        BATCH_DEPENDENCE_MESSAGE,
    )
    radii = eos.solver.predict(_draw_allowed(eos, seed), [1.0]).radii
    assert_that(
        5 < np.median(radii) < 30,
        f"gives a median radius of {np.median(radii):.3g} km. "
        "Return pressure in dyn/cm² and energy density in g/cm³.",
    )
    assert_picklable(eos)


@report_plugin_name
def check_surrogate(surrogate: Surrogate, tolerance: float = 0.03, seed: int = 0) -> None:
    """Shapes, NaN above the maximum mass, and agreement with the exact solver within `tolerance` in Λ.

    Radius and maximum mass must agree within `tolerance / 5`, since Λ scales as their fifth power.
    """
    eos = surrogate.eos
    parameters = _draw_allowed(eos, seed)
    max_masses = eos.solver.predict(parameters, [1.0]).max_mass
    masses = np.maximum(max_masses[:, None] * MASS_FRACTIONS, 1.0)
    stars, exact = surrogate.predict(parameters, masses), eos.solver.predict(parameters, masses)
    single = surrogate.predict(parameters[-1], masses[-1])
    for name, limit in (("lambdas", tolerance), ("radii", tolerance / 5), ("max_mass", tolerance / 5)):
        values, expected = getattr(stars, name), getattr(exact, name)
        assert_shape(values, expected.shape, name)
        assert_shape(getattr(single, name), expected.shape[1:], f"{name}, for one equation of state,")
        assert_that(are_close(getattr(single, name), values[-1]), BATCH_DEPENDENCE_MESSAGE)
        assert_that(np.isfinite(values), f"gives NaN {name} for stars that exist.")
        error = np.abs(values / expected - 1).max()
        assert_that(error <= limit, f"has errors of up to {error:.2%} in {name}; the limit is {limit:.2%}.")
    too_massive = surrogate.predict(parameters, 1.05 * max_masses[:, None])
    assert_that(
        np.isnan([too_massive.lambdas, too_massive.radii]),
        "returns values above the maximum mass. Return NaN there.",
    )
    assert_picklable(surrogate)


def _draw_admitted(eos: EquationOfState, seed: int) -> Array:
    """Draws from the default prior that pass `admits`."""
    priors = Priors.over(eos.default_priors(), {})
    size = 100_000 if priors.free else 2
    draws = priors.sample(np.random.default_rng(seed), size)
    parameters = eos.matrix(draws) if draws else np.empty((size, 0))
    admitted = eos.admits(parameters)
    assert_shape(admitted, (size,), "`admits`")
    assert_that(admitted.any(), f"admits none of {size:,} draws from its default prior.")
    return parameters[admitted]


def _draw_allowed(eos: EquationOfState, seed: int) -> Array:
    parameters = _draw_admitted(eos, seed)[: 20 * DRAW_COUNT]
    allowed = eos.allows(parameters, eos.solver.predict(parameters, np.empty((len(parameters), 0))))
    assert_that(
        allowed.any(),
        "gives no stars that pass the prior's cuts. "
        "Check the table's units (dyn/cm², g/cm³) and density range.",
    )
    return parameters[allowed][:DRAW_COUNT]


def _tabulate(eos: EquationOfState, parameters: Array) -> tuple[Array, Array]:
    pressure, density = map(np.asarray, eos.table(parameters))
    for values in (pressure, density):
        if values.ndim != 1:
            assert_shape(values, (len(parameters), values.shape[-1] if values.ndim else 0), "a table")
    rows = np.zeros((len(parameters), 1))
    return pressure + rows, density + rows
