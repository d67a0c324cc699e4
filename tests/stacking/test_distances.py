"""H0, selection effects and counterparts, against plain Monte Carlo and quadrature."""

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import popinfer
from popinfer.event import Network
from popinfer.event.noise import NoiseCurve
from popinfer.physics import cosmology
from popinfer.stacking.sensitivity import draw_angles
from tests.stacking.reference import SLY, TOV, compute_scatter, lambda_tilde, make_config

SAMPLING_PRIORS = {
    "mass_1": "Uniform(0.5, 5)",
    "mass_2": "Uniform(0.5, 5)",
    "luminosity_distance": "Uniform(1, 5000)",
    "lambda_1": "Uniform(0, 5000)",
    "lambda_2": "Uniform(0, 5000)",
}
H0 = np.linspace(45, 135, 19)
FREE_H0_PRIORS = SLY | {"H0": "Uniform(40, 140)"}
GRID = np.linspace(0.8, 2.04, 200)


def draw_event_samples(rng, masses, distance, lambdas=None, size=6000):
    tides = rng.uniform(0, 5000, (size, 2)) if lambdas is None else rng.normal(lambdas, 40, (size, 2))
    columns = [*rng.normal(masses, 0.01, (size, 2)).T, rng.normal(distance, 0.1 * distance, size), *tides.T]
    return dict(zip(SAMPLING_PRIORS, columns, strict=True))


def merger_density(distance, H0):
    """Per unit luminosity distance, up to a constant that does not depend on H0."""
    z = cosmology.distance_to_redshift(distance, H0)
    return (
        H0**3
        * cosmology.compute_volume_derivative(z, H0)
        / (1 + z)
        / cosmology.compute_distance_derivative(z, H0)
    )


def compute_detected_fraction(rng, H0, mmax, curve="aplus", max_distance=1500, size=200_000, lamb=0):
    """The fraction of all mergers that pass SNR 12, up to the constant of `merger_density`."""
    light, heavy = np.sort(rng.uniform(1, mmax, (2, size)), axis=0)
    distance = rng.uniform(1, max_distance, size)
    one_plus_z = 1 + cosmology.distance_to_redshift(distance, H0)
    binaries = {"mass_1": heavy * one_plus_z, "mass_2": light * one_plus_z, "luminosity_distance": distance}
    network = Network({name: NoiseCurve(curve=curve) for name in ("H1", "L1")})
    snr = network.optimal_snr(binaries | draw_angles(size, rng), 20, 2048)
    return np.mean(merger_density(distance, H0) * one_plus_z**lamb * special.ndtr(snr - 12))


def test_tides_measure_the_redshift(rng):
    samples = draw_event_samples(rng, (1.85, 1.6), 1000, (170, 400))
    curve = TOV.predict(list(SLY.values()), GRID).lambdas
    expected = []
    for value in H0:
        one_plus_z = 1 + cosmology.distance_to_redshift(samples["luminosity_distance"], value)
        first, second = (np.interp(samples[name] / one_plus_z, GRID, curve) for name in ("mass_1", "mass_2"))
        tides = stats.norm.pdf(first, 170, 40) * stats.norm.pdf(second, 400, 40)
        expected.append(
            np.log(np.mean(tides * merger_density(samples["luminosity_distance"], 67.74) / one_plus_z**2))
        )
    actual = popinfer.likelihood(make_config({"a": samples}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS))(
        {"H0": H0}
    )
    assert np.ptp(expected) > 5
    assert compute_scatter(actual, np.array(expected)) < 0.1


def test_tides_finer_than_the_spacing_of_the_samples(rng):
    """Λ̃ is measured to one part in 3,000, so few of the samples' distances are consistent with it."""
    size, masses, centre, error = 1000, (1.85, 1.6), 300, 0.1
    samples = {
        "mass_1": rng.normal(masses[0], 1e-5, size),
        "mass_2": rng.normal(masses[1], 1e-5, size),
        "luminosity_distance": stats.norm.ppf((rng.permutation(size) + rng.random(size)) / size, 1000, 100),
        "lambda_tilde": rng.normal(centre, error, size),
    }
    stated = {name: SAMPLING_PRIORS.get(name, "Uniform(0, 5000)") for name in samples}
    values, distance = np.linspace(50, 100, 200), np.linspace(500, 1500, 20_001)[:, None]
    one_plus_z = 1 + cosmology.distance_to_redshift(distance, values)
    curve = TOV.predict(list(SLY.values()), GRID).lambdas
    tides = lambda_tilde(*masses, *(np.interp(mass / one_plus_z, GRID, curve) for mass in masses))
    density = stats.norm.pdf(distance, 1000, 100) * merger_density(distance, 67.74) / one_plus_z**2
    expected = special.xlogy(1, (density * stats.norm.pdf(tides, centre, error)).sum(axis=0))
    actual = popinfer.likelihood(make_config({"a": samples}, stated, priors=FREE_H0_PRIORS))({"H0": values})
    assert np.ptp(expected) > 4
    assert compute_scatter(actual, expected, max_drop=3) < 0.08


@pytest.mark.parametrize("evolving", [False, True])
def test_selection_by_a_threshold(evolving, rng):
    samples, curve = draw_event_samples(rng, (1.9, 1.8), 2000), "cosmic-explorer" if evolving else "aplus"
    selection = {"detectors": {"H1": curve, "L1": curve}, "snr_threshold": 12, "max_distance": 4000}
    table = make_config(
        {"a": samples},
        SAMPLING_PRIORS,
        priors=FREE_H0_PRIORS | {"mmax": "Uniform(1.5, 2)"},
        selection=selection,
    )
    points = {"H0": np.array([60.0, 60, 110, 110]), "mmax": np.array([1.7, 2, 1.7, 2])}
    if evolving:
        table["model"], points["lamb"] = ["uniform-mass", "redshift-power-law"], np.array([0.0, 3, -2, 5])
    expected = []
    for value, mmax, lamb in zip(points["H0"], points["mmax"], points.get("lamb", np.zeros(4)), strict=True):
        one_plus_z = 1 + cosmology.distance_to_redshift(samples["luminosity_distance"], value)
        inside = (samples["mass_2"] / one_plus_z > 1) & (samples["mass_1"] / one_plus_z < mmax)
        density = (
            inside
            * merger_density(samples["luminosity_distance"], value)
            * one_plus_z ** (lamb - 2)
            / (mmax - 1) ** 2
        )
        fraction = compute_detected_fraction(
            np.random.default_rng(1), value, mmax, curve, 4000 if evolving else 1500, lamb=lamb
        )
        expected.append(np.log(density.mean() / fraction))
    assert np.ptp(popinfer.likelihood(table)(points) - expected) < 0.03
    assert np.ptp(expected) > 0.3


def test_ignored_selection_fits_the_redshifts_of_the_detected(rng):
    samples, lambs = draw_event_samples(rng, (1.9, 1.8), 2000, size=2000), np.array([-6.0, -2, 0, 3])
    table = make_config({"a": samples}, SAMPLING_PRIORS, priors=SLY, selection={"ignore": True})
    table["model"] = ["uniform-mass", {"plugin": "redshift-power-law", "z_max": 1.0}]
    distance, grid = samples["luminosity_distance"], np.linspace(0, 1, 2001)[:, None]
    one_plus_z = 1 + cosmology.distance_to_redshift(distance)
    total = (cosmology.compute_volume_derivative(grid) * (1 + grid) ** (lambs - 1)).sum(axis=0)
    expected = np.log(merger_density(distance, 67.74) @ one_plus_z[:, None] ** (lambs - 2) / total)
    assert np.ptp(expected) > 1
    assert np.ptp(popinfer.likelihood(table)({"lamb": lambs}) - expected) < 0.03


def test_injections_agree_with_their_threshold(rng, tmp_path):
    size, network = 400_000, Network({name: NoiseCurve(curve="aplus") for name in ("H1", "L1")})
    light, heavy = np.sort(rng.uniform(0.95, 2.9, (2, size)), axis=0)
    injections = {"mass_1": heavy, "mass_2": light, "luminosity_distance": rng.uniform(1, 1200, size)}
    found = network.optimal_snr(injections | draw_angles(size, rng), 20, 2048) + rng.normal(size=size) > 12
    pd.DataFrame(injections | {"prior": 2 / 1.95**2 / 1199})[found].to_csv(
        tmp_path / "found.csv", index=False
    )
    common = {"priors": FREE_H0_PRIORS | {"mmax": "Uniform(1.5, 2)"}}
    samples = {"a": draw_event_samples(rng, (1.45, 1.35), 150)}
    by_injections = {"injections": tmp_path / "found.csv", "frame": "detector", "total_generated": size}
    by_threshold = {"detectors": {"H1": "aplus", "L1": "aplus"}, "snr_threshold": 12}
    points = {"H0": H0, "mmax": rng.uniform(1.6, 2, len(H0))}
    first, second = (
        popinfer.likelihood(make_config(samples, SAMPLING_PRIORS, selection=each, **common))(points)
        for each in (by_injections, by_threshold)
    )
    assert first == pytest.approx(second, abs=0.06)
    result = popinfer.run(
        make_config(samples, SAMPLING_PRIORS, selection=by_injections, **common), quiet=True
    )["hierarchical"]
    assert popinfer.results.storage.get_attribute(result, "diagnostics")["reweighting_efficiency"] > 0.95


def siren_likelihood(distance, redshift, error):
    """A standard siren's likelihood of H0, for a Gaussian distance and sources that fill space."""
    grid = np.linspace(0.6, 1.4, 2001)[:, None] * distance
    z = cosmology.distance_to_redshift(grid, H0)
    density = stats.norm.pdf(grid, distance, 0.1 * distance) * merger_density(grid, 67.74) / (1 + z) ** 2
    return (density * stats.norm.pdf(z, redshift, error)).sum(axis=0)


@pytest.mark.parametrize("velocity_error", [30.0, 400.0])
def test_a_counterpart_gives_the_standard_siren(velocity_error, rng):
    counterpart = {"event": "a", "redshift": 0.025, "velocity_error": velocity_error}
    table = make_config(
        {"a": draw_event_samples(rng, (1.5, 1.35), 100)},
        SAMPLING_PRIORS,
        priors=FREE_H0_PRIORS,
        counterpart=[counterpart],
    )
    expected = special.xlogy(
        1, siren_likelihood(100, 0.025, 1.025 * velocity_error / cosmology.SPEED_OF_LIGHT)
    )
    assert compute_scatter(popinfer.likelihood(table)({"H0": H0}), expected, max_drop=3) < 0.1


def test_hosts_are_weighted_by_probability_and_sky_position(rng, tmp_path):
    samples = draw_event_samples(rng, (1.5, 1.35), 100) | {
        "ra": rng.normal(1, 0.02, 6000),
        "dec": rng.normal(0, 0.02, 6000),
    }
    hosts = {"redshift": [0.02, 0.033, 0.026], "weight": [1, 3, 100], "ra": [1.0, 1.02, 1.5], "dec": 0.0}
    pd.DataFrame(hosts).to_csv(tmp_path / "hosts.csv", index=False)
    counterpart = {
        "event": "a",
        "hosts": tmp_path / "hosts.csv",
        "redshift_error": 0.001,
        "velocity_error": 0,
        "complete_to": 10,
    }
    actual = popinfer.likelihood(
        make_config({"a": samples}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS, counterpart=[counterpart])
    )({"H0": H0})
    expected = (
        siren_likelihood(100, 0.02, 0.001) / 0.02**2
        + 3 * np.exp(-0.5) * siren_likelihood(100, 0.033, 0.001) / 0.033**2
    )
    assert compute_scatter(actual, np.log(expected), max_drop=3) < 0.12


def test_an_incomplete_host_table_is_rejected_or_completed(rng, tmp_path):
    """Galaxies uniform in volume do not constrain H0, wherever their table ends."""

    def make_table_config(max_redshift, **options):
        redshifts = max_redshift * np.linspace(0.001, 1, 1500) ** (1 / 3)
        pd.DataFrame({"redshift": redshifts}).to_csv(tmp_path / "hosts.csv", index=False)
        counterpart = {"event": "a", "hosts": tmp_path / "hosts.csv", "velocity_error": 100, **options}
        return make_config({"a": samples}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS, counterpart=[counterpart])

    samples = draw_event_samples(rng, (1.5, 1.35), 100, size=2000)
    baseline = popinfer.likelihood(make_config({"a": samples}, SAMPLING_PRIORS, priors=FREE_H0_PRIORS))(
        {"H0": H0}
    )
    assert np.ptp(popinfer.likelihood(make_table_config(0.07))({"H0": H0}) - baseline) < 0.1
    with pytest.raises(popinfer.UserError, match=r"end or thin out before a redshift of 0\.045"):
        popinfer.check(make_table_config(0.03))
    assert (
        np.ptp(popinfer.likelihood(make_table_config(0.03, complete_to=0.025))({"H0": H0}) - baseline) < 0.1
    )
    assert np.ptp(popinfer.likelihood(make_table_config(0.03, complete_to=10))({"H0": H0}) - baseline) > 3


def test_pair_mass_model_matches_star_mass_model(rng):
    @popinfer.register("pairs")
    class Pairs(popinfer.PopulationModel):
        columns = ("mass_1_source", "mass_ratio")

        def default_priors(self):
            return {"mmin": 1.0, "mmax": "Uniform(1.5, 2)"}

        def log_density(self, sources, hyper):
            heavy, low, high = sources["mass_1_source"], hyper["mmin"], hyper["mmax"]
            inside = (heavy * sources["mass_ratio"] > low) & (heavy < high)
            return np.where(inside, np.log(2 * heavy / (high - low) ** 2), -np.inf)

        def draw(self, hyper, size, rng):
            raise NotImplementedError

    selection = {"detectors": {"H1": "aplus"}, "snr_threshold": 10}
    table = make_config(
        {"a": draw_event_samples(rng, (1.6, 1.4), 300, (250, 500))}, SAMPLING_PRIORS, selection=selection
    )
    table["priors"] |= FREE_H0_PRIORS | {"mmax": "Uniform(1.5, 2)"}
    points = {"H0": H0, "mmax": rng.uniform(1.6, 2, len(H0))}
    paired = popinfer.likelihood(table | {"model": ["pairs"]})(points)
    assert paired == pytest.approx(popinfer.likelihood(table)(points), abs=0.03)
