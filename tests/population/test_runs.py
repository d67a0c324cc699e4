import json

import numpy as np
import pytest
import xarray as xr
from scipy import stats

import popinfer
from popinfer.export import export_result
from popinfer.population.annotation.bands import compute_distributions
from popinfer.results.storage import write_result
from popinfer_models.beta_spin import BetaSpin
from tests.population.helpers import (
    BLACK_HOLES,
    EXACT_SPINS,
    TRUTH,
    make_problem,
    make_spin_config,
    run_fit,
    simulate_spin_events,
)

SHORT_EMCEE = [{"plugin": "emcee", "effective_samples": 300}]


def compute_z_score(result, name):
    draws = result["posterior"][name]
    return float((draws.mean() - result["truth"][name]) / draws.std())


@pytest.mark.parametrize("columns", EXACT_SPINS)
def test_gwtc3_spins_match_the_exact_grid(columns, data, examples):
    result = run_fit(
        examples / "gwtc3_spin.toml", **{"model.parameters": columns, "likelihood.method": "monte-carlo"}
    )
    *rows, log_evidence = EXACT_SPINS[columns]
    for name, exact in zip(("alpha_chi", "beta_chi", "mu_chi"), rows, strict=True):
        actual = result["posterior"][name].quantile([0.05, 0.5, 0.95])
        np.testing.assert_allclose(actual, exact, atol=0.05 * np.ptp(exact))
    assert result.attrs["log_evidence"] == pytest.approx(log_evidence, abs=0.1)
    assert result.attrs["effective_sample_size"] >= 2000
    assert "describes the detected population" in result.attrs["notes"]


def test_the_quickstart_recovers_the_truth_and_the_published_recipe_does_not(cli, examples, tmp_path):
    process = cli("run", examples / "quickstart.toml", "--out", "out")
    assert process.returncode == 0, process.stderr
    assert "detected population" in " ".join(process.stdout.split())
    results = {path.stem: xr.load_datatree(path) for path in (tmp_path / "out").glob("*.nc")}
    assert abs(compute_z_score(results["emcee"], "mu_chi")) < 2
    assert abs(compute_z_score(results["beta-dnn"], "mu_chi")) < 2
    assert compute_z_score(results["beta-dnn-published"], "mu_chi") > 4


@pytest.mark.long
def test_strong_selection_is_corrected_and_biases_the_fit_when_it_is_not():
    truth = {"alpha": 3.4, "lamb": 2.7}
    config = {
        "task": "population",
        "simulation": {"events": 80, "samples": 150, "selection": True, "injections": 6000, "truth": truth},
        "model": [BLACK_HOLES[0], BLACK_HOLES[3]],
        "priors": {name: TRUTH[name] for name in ("beta", "mmin", "mmax", "lam", "mpp", "sigpp", "delta_m")},
        "estimator": SHORT_EMCEE,
    }
    corrected, ignored = (
        run_fit(config),
        run_fit(config, **{"simulation.injections": 0, "guard.max_variance": 20}),
    )
    assert max(abs(compute_z_score(corrected, name)) for name in ("alpha", "lamb")) < 2.5
    assert max(compute_z_score(ignored, name) for name in ("alpha", "lamb")) < -4
    assert "detected population" not in corrected.attrs["notes"]
    assert "detected population" in ignored.attrs["notes"]


def test_the_merger_rate_is_that_of_a_poisson_count(tmp_path, rng):
    """Every merger within z = 0.2 is detected, for 2 years, and the population is almost fixed."""
    from astropy.cosmology import Planck15

    redshifts = np.linspace(0, 0.2, 4001)[1:]
    np.savetxt(tmp_path / "found.txt", np.c_[redshifts, np.full(4000, 1.0)], header="redshift prior")
    config = {
        "task": "population",
        "catalog": {
            "samples": {f"GW{index}": {"redshift": rng.uniform(0.1, 0.19, 50)} for index in range(30)},
            "prior": {"redshift": "Uniform(0, 1)"},
        },
        "selection": {"injections": tmp_path / "found.txt", "total_generated": 20_000, "analysis_time": 2},
        "model": [{"plugin": "redshift-power-law", "z_max": 1}],
        "priors": {"lamb": "Uniform(0.999, 1.001)"},
    }
    result = run_fit(config)
    expected = stats.gamma(30, scale=1 / (2 * Planck15.comoving_volume(0.2).to_value("Gpc3")))
    rate = result["posterior"]["rate"].values.ravel()
    assert stats.kstest(rate, expected.cdf).pvalue > 0.01
    band = result["bands/redshift"]["rate"].sel(quantile=0.5)
    np.testing.assert_allclose(band[5:], expected.median() * (1 + band["redshift"][5:]), rtol=0.05)
    np.testing.assert_allclose(result["posterior"]["rate_0p2"].values.ravel(), 1.2 * rate, rtol=2e-3)

    write_result(result, tmp_path / "result.nc")
    export_result(tmp_path / "result.nc", "popsummary", tmp_path / "result.h5")
    file = pytest.importorskip("popsummary").PopulationResult(str(tmp_path / "result.h5"))
    (grid,), rates, mapping = file.get_rates_on_grids("redshift", return_attributes=True)
    local_rates = rate[mapping["hyperparameter_sample_idx_map"], None]
    np.testing.assert_allclose(rates, local_rates * (1 + grid), rtol=2e-3)


def test_the_secondary_mass_and_the_percentiles_match_draws(rng):
    model = popinfer.load("model", "power-law-peak")
    hyper = {name: np.array([TRUTH[name]]) for name in model.default_priors()}
    groups = compute_distributions([model], hyper, np.array([0]), rng, {})
    draws = model.draw(TRUTH, 400_000, rng)
    masses = {
        "mass_1_source": draws["mass_1_source"],
        "mass_2_source": draws["mass_1_source"] * draws["mass_ratio"],
    }
    for name, values in masses.items():
        moments = groups["tables/moments"]["median"]
        assert moments.sel(quantity=f"mean of {name}") == pytest.approx(values.mean(), rel=0.01)
        assert moments.sel(quantity=f"99th percentile of {name}") == pytest.approx(
            np.quantile(values, 0.99), rel=0.02
        )
    density = groups["distributions/mass_2_source"]["probability_density"]
    assert density.integrate("mass_2_source").item() == pytest.approx(1, abs=0.01)


@pytest.fixture(scope="module")
def stored_fit():
    events = simulate_spin_events(np.random.default_rng(3), 25, 300)
    return events, run_fit(make_spin_config(events, store={"event_terms": True, "event_posteriors": True}))


def test_each_events_term_is_stored(stored_fit):
    events, result = stored_fit
    terms, draw = (
        result["log_likelihood"]["event_terms"],
        result["posterior"].to_dataset().isel(chain=3, draw=7),
    )
    expected = stats.beta.pdf(events["GW004"], draw["alpha_chi"], draw["beta_chi"]).mean()
    assert terms.sel(event="GW004")[3, 7] == pytest.approx(np.log(expected))
    np.testing.assert_allclose(terms.sum("event"), result["sample_stats"]["log_likelihood"], atol=1e-8)


def test_event_posteriors_have_the_population_as_their_prior(stored_fit):
    events, result = stored_fit
    alpha, beta = (result["posterior"][name].values.reshape(-1, 1)[::5] for name in ("alpha_chi", "beta_chi"))
    name = max(events, key=lambda name: events[name].mean())
    weights = stats.beta.pdf(events[name], alpha, beta)
    expected = np.mean(weights @ events[name] / weights.sum(axis=1))
    assert expected < events[name].mean() - 0.05
    assert result["event_posteriors"]["a_1"].sel(event=name).mean() == pytest.approx(expected, abs=0.015)


def test_bands_are_the_densities_at_the_draws(stored_fit):
    _, result = stored_fit
    curves = result["distributions/a_1"]["probability_density"]
    alpha, beta = (
        result["posterior"][name].values.reshape(-1, 1)[curves["posterior_index"]]
        for name in ("alpha_chi", "beta_chi")
    )
    expected = stats.beta.pdf(curves["a_1"].values, alpha, beta)
    np.testing.assert_allclose(curves, expected, rtol=0.01)
    band = result["bands/a_1"]["probability_density"]
    np.testing.assert_allclose(band, np.quantile(expected, band["quantile"], axis=0), rtol=0.01)


def test_the_table_of_moments_is_that_of_the_betas(stored_fit):
    _, result = stored_fit
    rows = result["distributions/a_1"]["posterior_index"]
    mean, variance = (result["posterior"][name].values.ravel()[rows] for name in ("mu_chi", "sigma_chi"))
    expected = np.quantile([mean, np.sqrt(variance)], [0.05, 0.5, 0.95], axis=1)
    np.testing.assert_allclose(result["tables/moments"].to_dataset().to_dataarray(), expected, rtol=0.005)


def test_predictive_bands_separate_only_for_a_misspecified_model(stored_fit, rng):
    def compute_gap(result):
        observed, predicted = (result["checks/a_1"][name] for name in ("observed", "predicted"))
        return max((observed[0] - predicted[-1]).max(), (predicted[0] - observed[-1]).max())

    bimodal_events = {f"GW{index}": rng.normal(0.2 + 0.6 * (index % 2), 0.02, 50) for index in range(80)}
    assert compute_gap(stored_fit[1]) <= 0
    assert compute_gap(run_fit(make_spin_config(bimodal_events))) > 0.05


def test_events_beyond_the_injections_are_named(tmp_path, rng):
    np.savetxt(
        tmp_path / "found.txt", np.c_[rng.uniform(0, 0.8, 3000), np.full(3000, 1.25)], header="a_1 prior"
    )
    events = {f"GW{index}": rng.uniform(0.1, 0.6, 50) for index in range(5)} | {
        "GW_fast": rng.uniform(0.85, 0.95, 50)
    }
    selection = {"injections": tmp_path / "found.txt", "total_generated": 3000}
    with pytest.warns(RuntimeWarning, match=r"in a_1, which leaves out GW_fast\."):
        result = run_fit(make_spin_config(events, selection=selection))
    notes = " ".join(json.loads(result.attrs["notes"]))
    assert "No merger rate is given, because no model defines one" in notes


def test_the_same_seed_gives_the_same_result(stored_fit):
    events, first = stored_fit
    repeated = run_fit(make_spin_config(events, store={"event_terms": True, "event_posteriors": True}))
    assert repeated.equals(first)


def test_a_model_that_returns_nan_is_named_with_the_values(rng):
    @popinfer.register("slope")
    class Slope(popinfer.PopulationModel):
        columns = ("a_1",)

        def default_priors(self):
            return {"slope": "Uniform(-1, 5)"}

        def log_density(self, sources, hyper):
            return np.log(1 + hyper["slope"] * (sources["a_1"] - 0.5))

        def draw(self, hyper, size, rng):
            return {"a_1": rng.random(size)}

    with pytest.raises(popinfer.UserError, match=r"'slope'.* returned NaN at slope = \d.*a_1 = 0"):
        popinfer.run(make_spin_config(simulate_spin_events(rng, 5, 50), model=["slope"]), quiet=True)


def test_an_unvectorized_model_fails_the_check_with_its_line_number(rng):
    @popinfer.register("branching")
    class Branching(BetaSpin):
        def log_density(self, sources, hyper):
            return super().log_density(sources, hyper) if hyper["alpha_chi"] > 0 else None

    events = simulate_spin_events(rng, 3, 25_000)
    with pytest.raises(popinfer.UserError, match=r"raised ValueError.*\(test_runs.py, line \d+\)"):
        popinfer.check(make_spin_config(events, model=[{"plugin": "branching", "parameters": ["a_1"]}]))


def test_stored_statistics_are_those_of_their_draws(stored_fit):
    events, result = stored_fit
    terms = make_problem(make_spin_config(events)).terms(
        {name: result["posterior"][name].values.ravel() for name in ("alpha_chi", "beta_chi")}
    )
    np.testing.assert_allclose(
        result["sample_stats"]["log_likelihood_variance"].values.ravel(), terms.variance, 1e-6
    )


def test_the_hubble_constant_is_recovered_from_a_narrow_mass_peak():
    fixed = TRUTH | {"lam": 1.0, "sigpp": 2.0, "lamb": 0.0}
    errors = {"mass_1": 0.03, "luminosity_distance": 0.08}
    config = {
        "task": "population",
        "simulation": {"events": 40, "samples": 60, "errors": errors, "truth": {"H0": 90}},
        "model": [BLACK_HOLES[0], BLACK_HOLES[3]],
        "priors": {name: value for name, value in fixed.items() if "chi" not in name and "spin" not in name}
        | {"H0": "Uniform(30, 140)"},
        "estimator": [{"plugin": "importance", "effective_samples": 300}],
        "store": {"event_posteriors": True},
    }
    result = run_fit(config)
    assert result["posterior"]["H0"].std() < 4
    assert abs(compute_z_score(result, "H0")) < 2.5
    assert result["event_posteriors"]["mass_1_source"].mean() == pytest.approx(34, abs=1)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"catalog": None}, "there are no events"),
        ({"simulation": {}}, "makes its own events"),
        ({"model": ["beta-spin", "beta-spin"]}, "both describe a_1"),
        ({"model": ["spin-tilt"]}, "cos_tilt_1"),
        ({"priors": {"alpha_chi": 2, "beta_chi": 2}}, "every hyperparameter is fixed"),
        ({"priors": {"alpha": "Uniform(1, 2)"}}, "Did you mean 'alpha_chi'"),
        ({"priors": {"H0": "Uniform(20, 140)"}}, "Add a .*model.* of redshift"),
        ({"priors": {"mu_chi": "Uniform(0, 0.1)", "sigma_chi": "Uniform(0.2, 0.25)"}}, "no support"),
        ({"catalog": None, "simulation": {"truth": {"alpha_chi": 20}}}, "outside its prior"),
        ({"catalog": None, "simulation": {"errors": {"a1": 0.1}}}, "Did you mean 'a_1'"),
        ({"catalog": None, "simulation": {"injections": 100}}, "selection = true"),
        ({"catalog": None, "simulation": {"events": 10**6, "samples": 10**6}}, "at most"),
    ],
)
def test_invalid_configs_are_refused_before_sampling(changes, message):
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(make_spin_config({"GW": np.linspace(0.1, 0.9, 9)}, **changes))


def test_check_describes_the_sampling_prior():
    lines = make_problem(make_spin_config({"GW": np.linspace(0.1, 0.9, 9)})).describe()
    assert any("sampling prior" in line and "a_1" in line for line in lines)
