"""`hierarchical` at a fixed cosmology, against brute force."""

import numpy as np
import pytest
from scipy import special, stats

import popinfer
from popinfer.physics import compute_tidal_matrix
from popinfer.results.storage import get_attribute
from tests.stacking.reference import (
    EVENT_SETS,
    FLAT_PRIORS,
    SLY,
    ComponentGaussianEvent,
    TildeGaussianEvent,
    compute_quantile_error,
    compute_scatter,
    draw_truncated_normal,
    lambda_tilde,
    make_config,
    run_combiner,
)

MASSES = {name: FLAT_PRIORS[name] for name in ("mass_1_source", "mass_2_source")}


def select_prior_points(prior):
    return {name: values[:1200] for name, values in prior.columns.items()}


@pytest.mark.parametrize("case", EVENT_SETS)
def test_posterior_matches_brute_force(case, prior, rng):
    events = EVENT_SETS[case]
    result = run_combiner(
        make_config({f"e{index}": event.draw_samples(rng) for index, event in enumerate(events)}),
        samples=1500,
    )
    expected = sum(map(prior.log_likelihood, events))
    assert result.attrs["converged"]
    for name, values in prior.derived.items():
        assert compute_quantile_error(result["posterior"][name].values, values, expected) < 0.1


def draw_uninformative_samples(rng, size=2000):
    light, heavy = np.sort(rng.uniform(1.2, 1.6, (2, size)), axis=0)
    return dict(zip(FLAT_PRIORS, (heavy, light, *rng.uniform(0, 5000, (2, size))), strict=True))


@pytest.mark.parametrize("events", [1, 50])
def test_events_with_no_information_return_the_prior(events, prior, rng):
    result = run_combiner(
        make_config({f"e{index}": draw_uninformative_samples(rng) for index in range(events)}), samples=1500
    )
    assert np.ptp(result["sample_stats"]["log_likelihood"].values) < 1e-6
    assert (
        compute_quantile_error(result["posterior"]["radius_1p4"].values, prior.derived["radius_1p4"]) < 0.06
    )


def test_an_event_at_the_edge_of_the_population_is_fitted(rng):
    samples = TildeGaussianEvent(0.885, 0.75, 0.09, 2500, 1000).draw_samples(rng, 8000)
    assert 0 < np.mean(samples["mass_2_source"] > 1) < 0.01
    assert run_combiner(make_config({"a": samples}), samples=100).attrs["log_evidence"] > -np.inf


def test_draws_are_invariant_to_event_order_and_duplicate_rows(rng):
    first, second = (event.draw_samples(rng, 1500) for event in EVENT_SETS["separate"])
    doubled = {name: np.concatenate([values, values[::-1]]) for name, values in first.items()}
    baseline = run_combiner(make_config({"a": first, "b": second}), samples=200)
    changed = run_combiner(make_config({"b": second, "a": doubled}), samples=200)
    assert baseline["posterior"].to_dataset().equals(changed["posterior"].to_dataset())


def test_a_power_law_prior_on_lambda_is_divided_out(prior, rng):
    event = ComponentGaussianEvent((1.5, 1.3), 0.03, (300, 600), 90)
    samples = event.draw_samples(rng, 20_000)
    kept = rng.random(20_000) < samples["lambda_1"] * samples["lambda_2"] / (600 * 900)
    samples = {name: values[kept] for name, values in samples.items()}
    power_law_priors = FLAT_PRIORS | dict.fromkeys(("lambda_1", "lambda_2"), "PowerLaw(1, 0, 5000)")
    expected = prior.log_likelihood(event)[:1200]
    assert (
        compute_scatter(
            popinfer.likelihood(make_config({"a": samples}, power_law_priors))(select_prior_points(prior)),
            expected,
        )
        < 0.12
    )
    assert (
        compute_scatter(
            popinfer.likelihood(make_config({"a": samples}))(select_prior_points(prior)), expected
        )
        > 0.2
    )


@pytest.mark.parametrize("with_delta", [False, True])
def test_a_prior_flat_in_lambda_tilde(with_delta, prior, rng):
    event = TildeGaussianEvent(1.19, 0.9, 0.1, 250, 200)
    m1, m2, weights = event.make_quadrature()
    rows = rng.choice(len(m1), 40_000, p=weights / weights.sum())
    spread = np.exp(rng.normal(0, 1e-4, 40_000))
    samples = {"mass_1_source": m1[rows] * spread, "mass_2_source": m2[rows] * spread}
    samples["lambda_tilde"] = draw_truncated_normal(rng, 250, 200, 0, 3000, 40_000)
    stated = MASSES | {"lambda_tilde": "Uniform(0, 3000)"}
    kept = np.arange(40_000) < 5000
    if with_delta:
        samples["delta_lambda_tilde"] = delta = rng.uniform(-150, 150, 40_000)
        a, b, c, d = compute_tidal_matrix(m2[rows] / m1[rows])
        tides, determinant = samples["lambda_tilde"], a * d - b * c
        kept = ((d * tides - b * delta) / determinant > 0) & ((a * delta - c * tides) / determinant > 0)
        stated["delta_lambda_tilde"] = "Uniform(-150, 150)"
    samples = {name: values[kept][:5000] for name, values in samples.items()}
    actual = popinfer.likelihood(make_config({"a": samples}, stated))(select_prior_points(prior))
    assert compute_scatter(actual, prior.log_likelihood(event)[:1200]) < 0.1


def test_a_star_with_a_black_hole(prior, rng):
    heavy, light = rng.normal(6, 0.3, 4000), rng.normal(1.3, 0.03, 4000)
    samples = {
        "mass_1_source": heavy,
        "mass_2_source": light,
        "lambda_2": draw_truncated_normal(rng, 500, 250, 0, 5000, 4000),
    }
    stated = {
        "mass_1_source": "Uniform(3, 10)",
        "mass_2_source": "Uniform(1, 2)",
        "lambda_2": FLAT_PRIORS["lambda_2"],
    }
    grid = np.linspace(1.15, 1.45, 61)
    expected = np.log(stats.norm.pdf(prior.lambdas(grid), 500, 250) @ stats.norm.pdf(grid, 1.3, 0.03))
    assert (
        compute_scatter(
            popinfer.likelihood(make_config({"a": samples}, stated))(select_prior_points(prior)),
            expected[:1200],
        )
        < 0.1
    )


def test_a_likelihood_with_two_peaks(prior, rng):
    class TwoPeaks(TildeGaussianEvent):
        def tidal_likelihood(self, m1, m2, l1, l2):
            tides = lambda_tilde(m1, m2, l1, l2)
            return np.exp(-0.5 * ((tides - 300) / 90) ** 2) + 0.4 * np.exp(-0.5 * ((tides - 700) / 110) ** 2)

    event = TwoPeaks(1.19, 0.9, 0.1, 700, 110)
    actual = popinfer.likelihood(make_config({"a": event.draw_samples(rng, 6000)}))(
        select_prior_points(prior)
    )
    assert compute_scatter(actual, prior.log_likelihood(event)[:1200], max_drop=3) < 0.15


def test_masses_are_fitted_and_cut_at_the_maximum_mass(prior, rng):
    event = ComponentGaussianEvent((2.1, 1.3), 0.08, (0, 0), 1e6)
    table = make_config(
        {"a": event.draw_samples(rng)}, priors={"mmax": "Uniform(1.5, 3)"}, selection={"ignore": True}
    )
    mmax = rng.uniform(1.9, 3, 1200)
    max_mass = np.minimum(mmax, prior.derived["max_mass"][:1200])
    expected = special.log_ndtr((max_mass - 2.1) / 0.08) - 2 * np.log(max_mass - 1)
    assert (
        compute_scatter(
            popinfer.likelihood(table)(select_prior_points(prior) | {"mmax": mmax}), expected, max_drop=3
        )
        < 0.05
    )


def test_evidence_ranks_named_equations_of_state(rng):
    event, names = TildeGaussianEvent(1.19, 0.9, 0.1, 450, 150), ["SLY", "MPA1", "H4"]
    table = {"task": "combine", "catalog": {"samples": {"a": event.draw_samples(rng)}, "prior": FLAT_PRIORS}}
    table["priors"] = {"mmin": 1.0, "mmax": 2.0}
    m1, m2, weights = (values[event.make_quadrature()[1] > 1] for values in event.make_quadrature())
    expected, actual = [], []
    for name in names:
        solver = popinfer.load("eos", "tabulated", name=name).solver
        expected.append(
            weights @ event.tidal_likelihood(m1, m2, *(solver.predict([], m).lambdas for m in (m1, m2)))
        )
        actual.append(
            run_combiner(table | {"eos": {"plugin": "tabulated", "name": name}}, samples=20).attrs[
                "log_evidence"
            ]
        )
    assert np.diff(actual[:2]) == pytest.approx(np.diff(np.log(expected[:2])), abs=0.1)
    assert actual[2] < actual[0] - 3
    together = run_combiner(table | {"eos": {"plugin": "tabulated", "name": names}}, samples=400)
    probabilities = together["tables/eos_index"]["probability"].sel(eos_index=[0, 1, 2])
    assert probabilities.values == pytest.approx(expected / np.sum(expected), abs=0.07)


def test_a_network_is_reweighted_to_the_solver(rng):
    samples = {"a": TildeGaussianEvent(1.19, 0.9, 0.1, 350, 100).draw_samples(rng, 2000)}
    result = run_combiner(make_config(samples, surrogate="mu-tov"), samples=300)
    assert get_attribute(result, "diagnostics")["reweighting_efficiency"] > 0.95
    point = {name: result["posterior"][name].values[0, :20] for name in SLY}
    expected = popinfer.likelihood(make_config(samples))(point)
    assert result["sample_stats"]["log_likelihood"].values[0, :20] == pytest.approx(expected, abs=0.02)
