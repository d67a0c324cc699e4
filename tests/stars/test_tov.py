import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate

import popinfer
from popinfer.priors import Priors
from popinfer.stars import compute_derived_quantities, compute_eos_bands, lambda_tilde
from popinfer.stars.derived import compute_pressure_and_sound_speed
from tests.stars import references as ref


@pytest.fixture(scope="module")
def polytrope():
    return popinfer.load("eos", "piecewise-polytrope")


def assert_matches_scipy(eos, parameters, pieces, masses, tolerance=1.5e-3):
    central_pressures, sequence = ref.solve_tov_sequence(eos, parameters)
    for target_mass in masses:
        mass, radius, deformability = ref.solve_star(
            pieces, central_pressures[(sequence > target_mass).argmax()]
        )
        stars = eos.solver.predict(parameters, [mass])
        assert stars.lambdas[0] == pytest.approx(deformability, rel=tolerance)
        assert stars.radii[0] == pytest.approx(radius, rel=tolerance / 4)
    assert stars.max_mass == pytest.approx(
        ref.find_peak_mass(pieces, central_pressures[sequence.argmax()]), rel=5e-4
    )


def test_sly_matches_lal(polytrope):
    stars = popinfer.load("surrogate", "tov", eos=polytrope).predict(ref.SLY, [1.4, 2.04, 2.05])
    assert stars.lambdas[0] == pytest.approx(295.63, rel=3e-4)
    assert stars.radii[0] == pytest.approx(11.706, rel=1e-4)
    assert stars.max_mass == pytest.approx(2.0484, rel=1e-4)
    assert stars.max_sound_speed == pytest.approx(0.9999, abs=1e-3)
    assert np.isfinite(stars.lambdas).tolist() == np.isfinite(stars.radii).tolist() == [True, True, False]


@pytest.mark.parametrize("name", ["piecewise-polytrope, resampled", "spectral, resampled"])
def test_prior_draws_match_lal(name, rng):
    eos = popinfer.load("eos", name.partition(",")[0])
    parameters = ref.draw_prior_parameters(eos, 15, rng)
    max_mass = eos.solver.predict(parameters, []).max_mass
    masses = np.outer(max_mass, [0.55, 0.7, 0.85])
    expected, expected_max_mass = map(
        np.array, zip(*ref.solve_lal_families(name, parameters, masses), strict=True)
    )
    stars, solved = eos.solver.predict(parameters, masses), np.isfinite(expected[:, 0])
    assert solved.mean() > 0.8
    np.testing.assert_allclose(stars.lambdas[solved], expected[:, 0][solved], rtol=2e-3)
    np.testing.assert_allclose(stars.radii[solved], expected[:, 1][solved], rtol=5e-4)
    np.testing.assert_allclose(max_mass[solved[:, 0]], expected_max_mass[solved[:, 0]], rtol=5e-4)


@pytest.mark.parametrize(
    "parameters", [(35.3, 4.9, 2.0, 2.0), (34.82, 4.65, 1.75, 3.09), (35.2, 2.2, 3.2, 3.9)]
)
def test_stiff_and_kinked_polytropes_match_scipy(polytrope, parameters):
    assert_matches_scipy(polytrope, parameters, ref.make_polytrope_pieces(*parameters), [1.0, 1.9])


def test_spectral_matches_scipy():
    parameters = [0.8651, 0.1548, -0.0151, -0.0002]
    assert_matches_scipy(
        popinfer.load("eos", "spectral"), parameters, ref.make_spectral_pieces(*parameters), [1.4], 4e-4
    )


def test_a_phase_transition_matches_scipy():
    eos = popinfer.load("eos", "sound-speed", densities=[2, 4], phase_transition=True)
    parameters = [0.5, 0.9, 1.8, 0.6]
    assert_matches_scipy(
        eos, parameters, ref.make_sound_speed_pieces([2, 4], [0.5, 0.9], 1.8, 0.6), [1.0, 1.4, 1.9]
    )


def test_mass_peak_just_below_a_density_jump():
    eos = popinfer.load("eos", "sound-speed", densities=[2, 4], phase_transition=True)
    pieces = ref.make_sound_speed_pieces([2, 4], [0.9, 0.3], 2.4, 3.0)
    cusp, _, _ = ref.solve_star(pieces, pieces[-2][0] * (1 - 1e-9))
    assert eos.solver.predict([0.9, 0.3, 2.4, 3.0], []).max_mass == pytest.approx(cusp, rel=3e-4)


def test_twin_stars_resolve_to_the_lower_central_density():
    eos = popinfer.load("eos", "sound-speed", densities=[1.5, 2], phase_transition=True)
    parameters, pieces = [0.5, 1.0, 1.6, 1.6], ref.make_sound_speed_pieces([1.5, 2], [0.5, 1.0], 1.6, 1.6)
    central_pressures, masses = ref.solve_tov_sequence(eos, parameters)
    cusp = (np.diff(masses) < 0)[masses[:-1] > 0.5].argmax() + (masses > 0.5).argmax()
    mass, radius, _ = ref.solve_star(pieces, 0.97 * central_pressures[cusp])
    assert masses[cusp:].min() < mass < masses[cusp] < masses.max()
    assert eos.solver.predict(parameters, [mass]).radii[0] == pytest.approx(radius, rel=1e-3)


def test_self_bound_star_includes_the_surface_density_jump():
    from tests.stars.third_party import QuarkBag  # importing it registers a plugin

    surface, speed = 4e14 * ref.DENSITY, 0.5
    pieces = [(1e-12 * surface, 10 * surface, lambda p: (surface + p / speed, 1 / speed))]
    assert_matches_scipy(QuarkBag(), [4e14, speed], pieces, [1.0, 1.8])


def test_spectral_reproduces_the_lvks_gw170817_stars(data):
    parameters = np.loadtxt(data / "bns/GW170817_spectral_EoS_samples.dat")[:, :4]
    expected = np.loadtxt(data / "bns/GW170817_spectral_mass_lambda_radius.dat")
    stars = popinfer.load("eos", "spectral").solver.within_prior(parameters, expected[:, :2])
    np.testing.assert_allclose(stars.radii, expected[:, 4:], rtol=1e-3)
    # The LVK's values include the error of LAL's coarse crust; see `references.make_lal_eos`.
    np.testing.assert_allclose(stars.lambdas, expected[:, 2:4], rtol=7e-3)


def test_spectral_offset_vanishes_when_lal_table_is_resampled():
    parameters, masses = (0.8651, 0.1548, -0.0151, -0.0002), [1.0, 1.4, 2.0]
    coarse, fine = (
        ref.solve_lal_family(name, parameters, masses)[0][0] for name in ("spectral", "spectral, resampled")
    )
    actual = popinfer.load("eos", "spectral").solver.predict(parameters, masses).lambdas
    assert (coarse / fine > 1.0015).all()
    np.testing.assert_allclose(actual, fine, rtol=3e-4)


def test_gap_in_the_sequence_is_not_interpolated():
    # Between its light stars and its dense ones, this EOS has no star with a radius under 100 km.
    parameters = [0.5944987294807076, -0.6015924588672624, 0.11402411956739733, -0.005113113307766804]
    assert not popinfer.load("eos", "spectral").solver.predict(parameters, []).max_mass > 0.2


def test_spectral_admits_what_lal_admits(rng):
    eos = popinfer.load("eos", "spectral")
    parameters = [0.8651, 0.1548, -0.0151, -0.0002] + rng.normal(size=(300, 4)) * [0.3, 0.1, 0.01, 0.0005]
    expected = [ref.lalsim.SimNeutronStarEOS4ParamSDGammaCheck(*row) == 0 for row in parameters]
    assert 0.1 < np.mean(expected) < 0.9
    assert eos.admits(parameters).tolist() == expected


@pytest.mark.parametrize("name", ["piecewise-polytrope", "spectral", "sound-speed"])
def test_uncut_prior_gives_positive_lambda_or_nan(name, rng):
    eos = popinfer.load("eos", name)
    corners = list(itertools.product([0.0, 1.0], repeat=len(eos.names)))
    unit = np.vstack([corners, rng.random((300, len(eos.names)))])
    stars = eos.solver.predict(eos.matrix(Priors(eos.default_priors()).from_unit(unit)), [1.4])
    assert np.isnan(stars.lambdas[~(stars.max_mass >= 1.4)]).all()
    assert (stars.lambdas[np.isfinite(stars.lambdas)] > 0).all()


@given(st.lists(st.floats(), min_size=6, max_size=6))
def test_arbitrary_floats_do_not_crash_the_solver(numbers):
    for name, options in ("piecewise-polytrope", {}), ("spectral", {}), ("sound-speed", {"nodes": 4}):
        stars = popinfer.load("eos", name, **options).solver.predict(numbers[:4], numbers[4:])
        assert not (stars.lambdas <= 0).any()


def test_cuts_apply_in_within_prior_but_not_in_predict(polytrope):
    light, acausal, unjoined = (34.0, 3, 3, 3), (34.384, 3.005, 4.4, 4.4), (35.4, 1.6, 3, 3)
    parameters = np.array([ref.SLY, light, acausal, unjoined])
    assert np.isfinite(polytrope.solver.predict(parameters, [1.4]).max_mass).all()
    kept = polytrope.solver.within_prior(parameters, np.full((4, 1), 1.4))
    assert np.isfinite(kept.max_mass).tolist() == [True, False, False, False]


def test_duplicate_rows_match_single_predictions(polytrope, rng):
    parameters = np.array([ref.SLY, (34.384, 2.988, 3.005, 2.851)])[rng.integers(2, size=12)]
    masses = rng.uniform(1, 2.2, (12, 3))
    single_results = [polytrope.solver.predict(*row) for row in zip(parameters, masses, strict=True)]
    np.testing.assert_equal(
        polytrope.solver.predict(parameters, masses), tuple(map(np.array, zip(*single_results, strict=True)))
    )
    assert polytrope.solver.predict(parameters, []).lambdas.shape == (12, 0)


def test_equality_and_hash_follow_the_options(polytrope):
    same, other = (popinfer.load("eos", "piecewise-polytrope", min_max_mass=mass) for mass in (2.01, 2))
    assert same.solver == polytrope.solver != other.solver
    assert len({polytrope, same, other}) == 2


def test_shape_error_lists_the_parameters(polytrope):
    with pytest.raises(popinfer.UserError, match="log_p1, gamma_1"):
        polytrope.solver.predict([34.4, 3, 3], [1.4])


def test_sound_speed_is_the_slope_of_its_table():
    eos = popinfer.load("eos", "sound-speed", densities=[2, 5])
    (pressure,), (energy,) = eos.table(np.array([[0.3, 0.8]]))
    rows = (energy > 2 * 2.7e14) & (energy < 8 * 2.7e14)
    speeds = np.interp(energy[rows] / 2.7e14, [2, 5], [0.3, 0.8]) * ref.DENSITY / ref.PRESSURE
    np.testing.assert_allclose(
        np.diff(pressure[rows]), np.diff(integrate.cumulative_trapezoid(speeds, energy[rows], initial=0))
    )


def test_bands_and_derived_quantities(polytrope):
    truth = dict(zip(polytrope.names, ref.SLY, strict=True))
    columns = {name: np.full(3, value) for name, value in truth.items()}
    assert compute_derived_quantities(polytrope.solver, columns)["radius_1p4"] == pytest.approx(
        11.706, rel=1e-4
    )
    (pressures,), _ = compute_pressure_and_sound_speed(
        polytrope, np.array([ref.SLY]), 10 ** np.array([14.7, 14.9])
    )
    np.testing.assert_allclose(np.log10(pressures), [34.384, 34.384 + 0.2 * 2.988], atol=1e-5)
    bands = compute_eos_bands(polytrope.solver, columns, truth)
    np.testing.assert_allclose(
        bands["bands/radius"]["radius"].sel(quantile=0.5), bands["bands/radius"]["truth"]
    )


def test_lambda_tilde_matches_bilby():
    from bilby.gw.conversion import lambda_1_lambda_2_to_lambda_tilde

    assert lambda_tilde(1.6, 1.2, 150, 800) == pytest.approx(
        lambda_1_lambda_2_to_lambda_tilde(150, 800, 1.6, 1.2)
    )


def test_sound_speed_matches_lal(polytrope):
    densities, expected = np.array([2e14, 7e14, 1.5e15]), ref.make_lal_eos("piecewise-polytrope", ref.SLY)
    (pressures,), (speeds,) = compute_pressure_and_sound_speed(polytrope, np.array([ref.SLY]), densities)
    de_dp = [ref.lalsim.SimNeutronStarEOSEnergyDensityDerivOfPressure(p / 10, expected) for p in pressures]
    np.testing.assert_allclose(1 / speeds, de_dp, rtol=1e-4)
