import tomllib

import numpy as np
import pytest
from scipy import stats

import popinfer
from popinfer.stacking.simulation.measurement import Measurement
from popinfer.tasks.config import read_config
from popinfer.utils.arrays import get_point
from tests.stacking.reference import SLY, ComponentGaussianEvent, make_config

THIRD_GENERATION = {f"detectors.{site}": "cosmic-explorer" for site in ("H1", "L1", "V1")}


@pytest.fixture
def quick_config(examples):
    table = tomllib.loads((examples / "aplus_forecast.toml").read_text("utf-8"))
    table["simulation"] |= {"mode": "quick", "events": 4, "samples": 800}
    return table | {"source": "free-tides", "combiner": [{"effective_samples": 200}]}


def test_a_simulation_that_exceeds_memory_is_rejected(quick_config):
    quick_config["simulation"] |= {"events": 10_000, "samples": 100_000}
    with pytest.raises(popinfer.UserError, match=r"limit of 50,000,000 samples.*samples = 5000 "):
        popinfer.check(quick_config)


def test_measurement_ranks_are_uniform(quick_config, rng):
    """Where events are drawn from the sampling prior, each truth's rank among the samples is uniform."""
    quick_config["simulation"] |= {"events": 150, "from_prior": True, "max_distance": 300}
    task = read_config(quick_config).task
    mergers, binaries = task.mergers, task._binaries
    ranks = []
    for row in range(150):
        source = get_point(binaries, row)
        samples = Measurement.simulate(source, mergers, rng).sample_free_tides(500, rng)
        ranks.append(np.mean(samples["luminosity_distance"] < source["luminosity_distance"]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_detections_follow_a_uniform_volume(quick_config):
    """Nearby, an eighth of the detections pass twice the threshold, and heavier stars are favoured."""
    quick_config["simulation"] |= {"events": 1500, "snr_threshold": 60}
    binaries = read_config(quick_config).task._binaries
    assert np.mean(binaries["observed_snr"] > 120) == pytest.approx(1 / 8, abs=0.025)
    stars = np.concatenate([binaries["mass_1_source"], binaries["mass_2_source"]])
    assert stars.max() < 2.0485
    assert stars.mean() > 1.49  # the mean before selection is 1.46


def test_observing_time_follows_from_the_range(quick_config):
    """Nearby, a detector sees a sphere whose radius is its horizon over 2.264 (Finn & Chernoff 1993)."""
    quick_config["simulation"] |= {"snr_threshold": 200, "truth": {"mmin": 1.4, "mmax": 1.401}}
    quick_config |= {
        "detectors": {"H1": "aplus"},
        "model": ["uniform-mass"],
        "priors": {"mmin": 1.4, "mmax": 1.401},
    }
    task = read_config(quick_config).task
    radius = task.mergers.sensitivity.horizon(1.4 * 2**-0.2) / 200 / 2.264 / 1000
    assert task.mergers.compute_sensitive_volume(task._truth) == pytest.approx(
        4 / 3 * np.pi * radius**3, rel=0.12
    )


def test_counterparts_are_spread_through_the_catalogue(quick_config):
    quick_config["simulation"] |= {"events": 9, "counterparts": 3, "samples": 500}
    events = read_config(quick_config).task.problem.events
    assert [event.name for event in events if event.hosts] == ["event_2", "event_5", "event_8"]


def test_counterparts_lie_within_their_range(quick_config):
    quick_config["simulation"] |= {
        "events": 12,
        "counterparts": 12,
        "counterpart_distance": 300,
        "samples": 500,
    }
    problem = read_config(quick_config).task.problem
    distances = [
        event.samples(["luminosity_distance"]).columns["luminosity_distance"] for event in problem.events
    ]
    has_host = [event.hosts is not None for event in problem.events]
    assert has_host == [np.median(each) < 300 for each in distances]
    assert 0 < sum(has_host) < 12
    assert f"only {sum(has_host)} of the 12 requested" in str(problem.describe())


def test_black_holes_have_exact_distance_posteriors(quick_config, rng):
    """Where the population is the sampling prior, each truth's rank among the samples is uniform."""
    quick_config["simulation"] |= {"events": 150, "snr_threshold": 0, "max_distance": 500}
    priors = {"bh_mmin": 4.0, "bh_mmax": 16.0, "mmin": 1.0, "mmax": 2.0, "H0": 67.74}
    quick_config |= {"source": {"plugin": "free-tides", "binary": "nsbh"}, "model": ["uniform-mass"]}
    quick_config["simulation"]["truth"] = {}
    task = read_config(quick_config | {"priors": priors}).task
    binaries, ranks = task._binaries, []
    assert not binaries["lambda_1"].any()
    assert stats.kstest(binaries["mass_1_source"], stats.loguniform(4, 16).cdf).pvalue > 0.01
    for row in range(150):
        source = get_point(binaries, row)
        samples = Measurement.simulate(source, task.mergers, rng).sample_free_tides(500, rng)
        ranks.append(np.mean(samples["luminosity_distance"] < source["luminosity_distance"]))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_a_mixed_forecast_recovers_its_truth(quick_config):
    quick_config["simulation"] |= {"events": 6, "nsbh_events": 4, "truth": {"bh_mmin": 5.5}}
    quick_config |= {"model": ["uniform-mass"], "growth": False, "priors": {"H0": 67.74}}
    result = popinfer.run(quick_config, quiet=True)["hierarchical"]
    assert "4 with a black hole" in result.attrs["notes"]
    for name in ("bh_mmin", "bh_mmax", "mmax", "radius_1p4"):
        low, high = np.quantile(result["posterior"][name], [0.002, 0.998])
        assert low < result["truth"][name] < high


def test_the_nodes_do_not_depend_on_the_last_bits_of_the_samples(rng):
    samples = ComponentGaussianEvent((1.5, 1.3), 0.03, (190, 470), 80).draw_samples(rng, 1000)
    perturbed = {name: np.nextafter(values, np.inf) for name, values in samples.items()}
    point = {name: np.array([value]) for name, value in SLY.items()}
    first, second = (popinfer.likelihood(make_config({"a": each}))(point) for each in (samples, perturbed))
    assert first == pytest.approx(second, abs=1e-6)


def test_both_modes_draw_the_same_events(quick_config):
    first, second = (
        read_config(quick_config, {"simulation.mode": mode}).task._binaries for mode in ("quick", "strain")
    )
    np.testing.assert_equal(first, second)


def test_a_named_equation_of_state_is_injected_and_another_family_fitted(quick_config):
    quick_config["simulation"] |= {"eos": {"plugin": "tabulated", "name": "H4"}, "truth": {"H0": 67.4}}
    result = popinfer.run(quick_config | {"growth": False}, quiet=True)["hierarchical"]
    assert "log_p1" not in result["truth"]
    assert "H4" in result.attrs["config"]
    assert result["truth"]["radius_1p4"] == pytest.approx(13.7, abs=0.1)  # LAL's is 13.69 km
    assert result["bands/radius"]["truth"].interp(mass=1.4) == pytest.approx(13.7, abs=0.1)
    low, high = np.quantile(result["posterior"]["radius_1p4"], [0.002, 0.998])
    assert 12 < low < 13.7 < high


def test_true_eos_parameters_do_not_shadow_the_fitted_ones(quick_config):
    spectral = {"gamma_0": 0.8651, "gamma_1": 0.1548, "gamma_2": -0.0151, "gamma_3": -0.0002}
    quick_config["simulation"] |= {"eos": "spectral", "truth": spectral, "mode": "strain"}
    task = read_config(quick_config | {"source": "direct-eos"}).task
    assert task._truth["radius_1p4"] == pytest.approx(12.58, abs=0.05)  # LAL's
    assert "gamma_1" not in task._truth | task._analyses[0].truth


def test_a_quick_forecast_recovers_its_truth_and_resumes(quick_config, tmp_path):
    quick_config["simulation"]["counterparts"] = 4
    result = popinfer.run(quick_config, tmp_path, quiet=True)["hierarchical"]
    for name in ("H0", "radius_1p4"):
        low, high = np.quantile(result["posterior"][name], [0.002, 0.998])
        assert low < result["truth"][name] < high
    widths = result["growth"]["H0"].sel(quantile=[0.05, 0.95]).diff("quantile")[0]
    assert list(widths["events"]) == [1, 2, 3, 4]
    assert widths[-1] < min(0.8 * widths[0], 30)
    assert (
        popinfer.run(quick_config, tmp_path, quiet=True)["hierarchical"].attrs["created"]
        == result.attrs["created"]
    )


def test_omitted_truth_defaults_to_typical_values(quick_config):
    quick_config["simulation"]["truth"] = {"mu_1": 1.25}
    truth = read_config(quick_config).task._truth
    assert truth["radius_1p4"] == pytest.approx(12, abs=0.3)
    assert truth["max_mass"] == pytest.approx(2.2, abs=0.1)
    assert (truth["H0"], truth["mu_1"], truth["epsilon"]) == (67.74, 1.25, 0.5)


def test_a_combine_config_can_be_calibrated(rng):
    table = make_config(
        {"a": ComponentGaussianEvent((1.5, 1.3), 0.03, (190, 470), 80).draw_samples(rng, 500)},
        surrogate="mu-tov",
    )
    result = popinfer.calibrate(table | {"combiner": [{"effective_samples": 50}]}, 3, quiet=True)
    assert result["failed"] == 0
    assert "radius_1p4" in result["parameter"]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"simulation.truth.h0": 70}, "Did you mean 'H0'"),
        ({"simulation.truth.eos": "SLY"}, r"under \[simulation\.eos\]"),
        ({"simulation.truth.H0": 0.674}, "outside its prior"),
        ({"simulation.truth.mmin": 2.5}, "no population of stars exists"),
        ({"simulation.counterparts": 9}, "cannot have 9 counterparts"),
        (
            {"simulation.mode": "strain", "source": {"minimum_frequency": 3}, **THIRD_GENERATION},
            "limit for simulated strain",
        ),
        ({"simulation.events": 10**7}, "10000"),
        ({"simulation.mode": "strain", "combiner": ["kde"]}, "Analyse it with direct-eos"),
    ],
)
def test_invalid_config_error_names_the_cause(quick_config, overrides, message):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(quick_config, overrides=overrides)


def test_a_forecast_from_strain_reaches_cosmic_explorers_horizon():
    """The mass prior is so wide that the most asymmetric binaries have no signal, with or without tides."""
    detectors = dict.fromkeys(("H1", "L1"), "cosmic-explorer")
    lines = popinfer.check(
        {"task": "forecast", "seed": 2, "detectors": detectors, "simulation": {"events": 2}}
    )
    assert any("out to 42,610 Mpc" in line for line in lines)
