"""No window, grid or default prior truncates a posterior, and a user's prior that does marks the result."""

import json

import numpy as np
import pytest
from scipy import special

import popinfer
from popinfer.event import DEFAULT_TIME, parameters, priors
from popinfer.event.fast import engine
from popinfer.event.waveform import Waveform
from popinfer.priors import parse_prior
from tests.event import cases

LEVELS = (0.05, 0.5, 0.95)
BLACK_HOLES = {"chi_1": 0, "chi_2": 0, "lambda_1": 0, "lambda_2": 0}
ANGLES = {name: cases.INJECTION[name] for name in ("ra", "dec", "psi", "theta_jn")}
SOURCE = {"waveform": "IMRPhenomXAS", "minimum_frequency": 20, "maximum_frequency": 300}


def make_heavy_config(event=None):
    return cases.make_config(
        8.5,
        BLACK_HOLES | {"mass_1": 100, "mass_2": 100},
        event,
        source=SOURCE,
        detectors={"H1": "aplus"},
        priors=BLACK_HOLES
        | ANGLES
        | {"chirp_mass": "Uniform(30, 200)", "mass_ratio": 1, "luminosity_distance": "Uniform(500, 60000)"},
        sampler={"effective_samples": 1000},
    )


def compute_grid_quantiles(config):
    """Chirp-mass quantiles from a grid in chirp mass, distance and time, with the phase integral exact."""
    analysis, strain = cases.make_analysis(config), cases.make_strain(config)
    waveform = Waveform(analysis.source, strain.frequencies)
    chirps, times = np.linspace(30, 200, 171), np.arange(-0.1, 0.1, 0.001)
    distances = analysis.priors["luminosity_distance"].quantile(np.linspace(0, 1, 60))[:, None]
    shifts = np.exp(-2j * np.pi * np.outer(strain.frequencies, times))
    log_posterior = []
    for chirp in chirps:
        masses = dict.fromkeys(parameters.COMPONENTS, chirp * 2**0.2)
        (signal,) = strain.compute_signal(waveform, analysis.truth | masses | {"luminosity_distance": 1})
        overlaps = np.abs((strain.filters[0] * signal) @ shifts) / distances
        norms = strain.weights[0] @ np.abs(signal) ** 2 / distances**2
        log_posterior.append(special.logsumexp(overlaps + np.log(special.i0e(overlaps)) - norms / 2))
    weights = special.softmax(log_posterior)
    return np.interp(LEVELS, np.cumsum(weights) - weights / 2, chirps)


def assert_grid_agreement(config):
    expected = compute_grid_quantiles(config)
    tree = popinfer.run(config, quiet=True)["one"]
    assert tree.attrs["converged"]
    quantiles = np.quantile(tree["posterior/chirp_mass"], LEVELS)
    np.testing.assert_allclose(quantiles, expected, atol=0.07 * np.ptp(expected))
    return expected


def test_heavy_binary_agrees_with_a_grid():
    low, median, high = assert_grid_agreement(make_heavy_config())
    assert high - low > 0.2 * median


def test_heavy_binary_at_a_known_distance_agrees_with_a_grid():
    config = make_heavy_config()
    config["priors"]["luminosity_distance"] = config["event"][0]["injection"]["luminosity_distance"]
    assert_grid_agreement(config)


def test_trigger_window_is_widened(monkeypatch):
    monkeypatch.setattr(priors, "MAX_TRIGGER_WINDOW", 0.05)
    assert_grid_agreement(make_heavy_config({"chirp_mass": 87}))


def test_time_grid_is_widened(monkeypatch):
    find_reference = engine.find_reference

    def find_early_reference(*arguments):
        fit = find_reference(*arguments)
        return fit._replace(reference=fit.reference._replace(time=fit.reference.time - 0.044))

    config = make_heavy_config()
    expected = np.quantile(popinfer.run(config, quiet=True)["one"]["posterior/geocent_time"], LEVELS)
    monkeypatch.setattr(engine, "find_reference", find_early_reference)
    quantiles = np.quantile(popinfer.run(config, quiet=True)["one"]["posterior/geocent_time"], LEVELS)
    np.testing.assert_allclose(quantiles - DEFAULT_TIME, expected - DEFAULT_TIME, atol=0.1 * np.ptp(expected))


def make_spinning_config(**stated_priors):
    """The spin is 0.3, and its default prior ends at 0.05."""
    injection = BLACK_HOLES | {"mass_1": 40, "mass_2": 30, "chi_1": 0.3}
    fixed = {name: value for name, value in injection.items() if name != "chi_1"}
    return cases.make_config(
        20,
        injection,
        source=SOURCE,
        detectors={"H1": "aplus"},
        priors=fixed | {"luminosity_distance": "PowerLaw(2, 100, 20000)"} | stated_priors,
        sampler={"effective_samples": 200},
    )


def test_default_spin_prior_is_widened_and_recorded():
    tree = popinfer.run(make_spinning_config(), quiet=True)["one"]
    low, high = np.quantile(tree["posterior/chi_1"], [0.05, 0.95])
    assert tree.attrs["converged"]
    assert 0.05 < low < 0.3 < high < parse_prior(json.loads(tree.attrs["sampling_prior"])["chi_1"]).maximum


def test_user_spin_prior_marks_result_unconverged():
    with pytest.warns(RuntimeWarning, match="chi_1 = 0.05.*ln L rises by"):
        tree = popinfer.run(make_spinning_config(chi_1="Uniform(-0.05, 0.05)"), quiet=True)["one"]
    assert not tree.attrs["converged"]
    assert tree["posterior/chi_1"].max() <= 0.05


def test_default_distance_prior_is_widened():
    config = make_spinning_config(chi_1=0.3, **ANGLES)
    del config["priors"]["luminosity_distance"]
    config["event"][0]["injection"]["luminosity_distance"] = 1150
    tree = popinfer.run(config, quiet=True)["one"]
    low, high = np.quantile(tree["posterior/luminosity_distance"], [0.05, 0.95])
    assert tree.attrs["converged"]
    assert low < 1150 < high
