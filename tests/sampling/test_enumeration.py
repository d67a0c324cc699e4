import numpy as np
import pytest
from scipy import special, stats

from popinfer.priors import Priors, WeightedCategorical
from popinfer.sampling import Target
from popinfer.sampling.enumeration.sampler import sample_enumerated


def get_table(posterior, name="k"):
    return posterior.groups[f"tables/{name}"].sortby(name)


def test_categories_alone_are_exact(rng):
    log_likelihoods, weights = rng.normal(0, 8, (4, 3)), np.array([1.0, 0.0, 2.0, 5.0])
    priors = Priors({"k": WeightedCategorical(4, weights), "j": "Categorical(3)"})
    target = Target(priors, lambda x: log_likelihoods[x["k"].astype(int), x["j"].astype(int)])
    posterior = sample_enumerated(target, rng, 100, {})
    evidences = np.exp(log_likelihoods).mean(axis=1)
    table = get_table(posterior)
    assert table["log_evidence"].values == pytest.approx(np.log(evidences), abs=1e-12)
    assert table["probability"].values == pytest.approx(
        weights * evidences / (weights @ evidences), rel=1e-12
    )
    assert posterior.log_evidence == pytest.approx(np.log(weights @ evidences / 8), abs=1e-12)


@pytest.mark.parametrize(("size", "spread"), [(6, 3.0), (600, 0.5)])
def test_evidences_and_errors_match_closed_form(size, spread, rng):
    """Each category has a Gaussian of its own, up to 30σ from the others', and the last has none."""
    means, offsets = np.linspace(-spread, spread, size), np.append(rng.normal(0, 3, size - 1), -np.inf)

    def log_likelihood(x):
        k = x["k"].astype(int)
        return offsets[k] + stats.norm.logpdf(x["x"], means[k], 0.2) + stats.norm.logpdf(x["y"], x["x"], 0.5)

    priors = Priors({"k": f"Categorical({size})", "x": "Uniform(-5, 5)", "y": "Uniform(-10, 10)"})
    start = {"k": np.zeros(50), "x": rng.normal(-spread, 0.2, 50), "y": rng.normal(-spread, 0.5, 50)}
    posterior = sample_enumerated(Target(priors, log_likelihood), rng, 1000, start)
    table, expected = get_table(posterior), offsets - np.log(200)
    errors = table["log_evidence_error"].values[:-1]
    scores = (table["log_evidence"].values[:-1] - expected[:-1]) / errors
    assert not posterior.problems
    assert errors.max() < 0.2
    assert np.abs(scores).max() < 5
    assert 0.3 < np.sqrt(np.mean(scores**2)) < 1.7
    assert table["log_evidence"].values[-1] == -np.inf
    assert table["probability"].values == pytest.approx(special.softmax(offsets), abs=0.02)
    assert np.std(posterior.draws["x"] - means[posterior.draws["k"].astype(int)]) == pytest.approx(
        0.2, rel=0.08
    )


def test_cuts_normalise_each_evidence(rng):
    limits = np.array([1.0, 0.25, 0.0])

    def support(x):
        return x["x"] < limits[x["k"].astype(int)]

    priors = Priors({"k": "Categorical(3)", "x": "Uniform(0, 1)"})
    target = Target(priors, lambda x: np.where(support(x), np.log(x["x"]), -np.inf), support)
    posterior = sample_enumerated(target, rng, 1000, {"k": np.zeros(20), "x": rng.random(20)})
    table = get_table(posterior)
    assert np.exp(table["log_evidence"].values) == pytest.approx(limits / 2, rel=0.08)
    assert table["prior_probability"].values == pytest.approx([0.8, 0.2, 0], abs=0.01)
    assert posterior.log_evidence == pytest.approx(np.log((limits**2).sum() / 2 / 1.25), abs=0.04)


def test_too_few_evaluations_mark_the_result(rng):
    priors = Priors({"k": "Categorical(20)", "x": "Uniform(0, 20)"})
    target = Target(priors, lambda x: stats.norm.logpdf(x["x"], x["k"] + 0.5, 0.01))
    posterior = sample_enumerated(
        target, rng, 1000, {"k": np.zeros(20), "x": rng.normal(0.5, 0.01, 20)}, 3000
    )
    assert "max_evaluations" in posterior.problems[0]
