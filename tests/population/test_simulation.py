import numpy as np
import pytest
from scipy import special, stats

from popinfer import UserError
from popinfer.calibration.ranks import rank_of
from popinfer.physics import chi_eff
from popinfer.population import PopulationProblem
from popinfer.tasks.config import read_config
from tests.population.exact import CORRELATED, compute_exact_spin_log_likelihood, tabulate_spin_likelihood
from tests.population.helpers import BLACK_HOLES, TRUTH, make_spin_config, simulate_spin_events

MODELS = {
    "a_1": ({"plugin": "beta-spin", "parameters": ["a_1"]}, {"alpha_chi": 2}),
    "redshift": ("redshift-power-law", {"lamb": "Uniform(-3, 5)"}),
}


@pytest.mark.parametrize(
    ("column", "selection"),
    [("a_1", False), ("a_1", True), pytest.param("redshift", True, marks=pytest.mark.long)],
)
def test_the_exact_posterior_of_simulated_catalogues_is_calibrated(column, selection, rng):
    model, priors = MODELS[column]
    simulation = {"events": 25, "samples": 100, "selection": selection, "injections": 2000 * selection}
    task = read_config(
        {"task": "population", "simulation": simulation, "model": [model], "priors": priors, "guard": {}}
    ).task
    (name,) = task.hyperpriors.free
    grid = task.hyperpriors[name].quantile((np.arange(100) + 0.5) / 100)
    ranks = []
    for _ in range(100):
        problem = task.simulate(rng)
        log_likelihood = problem.log_likelihood({name: grid})
        weights = np.exp(log_likelihood - log_likelihood.max())
        ranks.append(rank_of(problem.truth[name], rng.choice(grid, 1000, p=weights / weights.sum()), rng))
    assert stats.kstest(ranks, "uniform").pvalue > 0.01


def test_trials_imitate_the_real_catalogue_with_a_new_truth_each(rng):
    task = read_config(make_spin_config(simulate_spin_events(rng, 7, 30))).task
    first, second = task.simulate(rng), task.simulate(rng)
    assert first.event_table.counts.tolist() == [30] * 7
    assert first.truth["alpha_chi"] != second.truth["alpha_chi"]
    alpha, beta = first.truth["alpha_chi"], first.truth["beta_chi"]
    assert first.truth["mu_chi"] == pytest.approx(alpha / (alpha + beta))


def observe_correlated(models, events, rng, selection=False):
    simulation = {"events": events, "selection": selection, **CORRELATED}
    task = read_config({"task": "population", "simulation": simulation, "model": models}).task
    truth = task.hyperpriors.fixed | TRUTH
    return task, truth, task.simulation.observe(task.population, task.hyperpriors, truth, rng)


def test_correlated_samples_reproduce_the_brute_force_spin_likelihood(rng):
    task, _, survey = observe_correlated(["beta-spin"], 8, rng)
    problem = PopulationProblem(survey.draw_catalog(20_000, rng), task.population, task.hyperpriors)
    hyper = {"alpha_chi": np.array([1.0, 2, 5]), "beta_chi": np.array([3.0, 4, 2])}
    exact = compute_exact_spin_log_likelihood(tabulate_spin_likelihood(survey), *hyper.values())
    assert np.ptp(exact) > 1
    np.testing.assert_allclose(problem.log_likelihood(hyper), exact, atol=0.1)


def test_correlated_samples_and_injections_reproduce_brute_force_integrals_in_seven_columns(rng):
    task, truth, survey = observe_correlated(BLACK_HOLES, 6, rng, selection=True)
    catalog, injections = survey.draw_catalog(20_000, rng), survey.draw_injections(100_000, rng)
    problem = PopulationProblem(catalog, task.population, task.hyperpriors, injections)
    points = [truth, truth | {"alpha": 2.5, "beta": 3, "lamb": 0, "alpha_chi": 3, "lam": 0.2, "xi_spin": 0.2}]
    terms = problem.terms({name: np.array([point[name] for point in points]) for name in truth})
    log_means, fractions = [], []
    for point in points:
        sources = task.population.draw(point, 400_000, rng)
        log_means.append(
            special.logsumexp(survey.detector.compute_log_likelihood(survey.observed, sources), 1)
        )
        fractions.append(survey.detector.compute_detection_probability(sources).mean())
    np.testing.assert_allclose(np.diff(terms.event_log_means, axis=0), np.diff(log_means, axis=0), atol=0.25)
    np.testing.assert_allclose(np.exp(terms.log_detected_fraction), fractions, rtol=0.05)
    detected = survey.detector.detect(sources, rng)["amplitude"]
    assert len(detected) / 400_000 == pytest.approx(fractions[-1], rel=0.03)


def test_correlated_posteriors_have_the_degeneracies_of_real_ones(rng):
    _, _, survey = observe_correlated(BLACK_HOLES, 20, rng, selection=True)
    samples = survey.detector.draw_posteriors(survey.observed, 500, rng)
    q, aligned = samples["mass_ratio"], [samples[f"a_{i}"] * samples[f"cos_tilt_{i}"] for i in (1, 2)]
    assert np.median(stats.pearsonr(q, chi_eff(*aligned, q), axis=1).statistic) < -0.15
    assert np.median(stats.pearsonr(q, samples["mass_1_source"], axis=1).statistic) < -0.5
    assert np.median(stats.skew(np.log(samples["redshift"]), axis=1)) < -0.5


def test_correlated_selection_requires_a_redshift_model(rng):
    with pytest.raises(UserError, match=r"needs a \[\[model\]\] of redshift"):
        observe_correlated(["beta-spin"], 3, rng, selection=True)
