"""Every sampler against posteriors that are known in closed form."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from popinfer.priors import Priors
from popinfer.sampling import Target, sample_adaptive, sample_ensemble, sample_nested
from popinfer.sampling.nested import MAX_UNIFORM_DIMENSIONS
from tests.sampling import analytic
from tests.sampling.analytic import assert_matches, log_normal

BATCHED_SAMPLERS = pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble])
ALL_SAMPLERS = pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble, sample_nested])


@BATCHED_SAMPLERS
@pytest.mark.parametrize("name", analytic.CASES)
def test_matches_the_closed_form_within_the_call_limit(sample, name, rng):
    case = analytic.CASES[name]()
    posterior = sample(case.target, rng)
    assert_matches(posterior, case)
    search_calls = posterior.diagnostics["mode_search_evaluations"]
    assert posterior.diagnostics["likelihood_evaluations"] - search_calls < 4000 * (len(posterior.draws) + 3)
    assert search_calls < 30_000


@BATCHED_SAMPLERS
@pytest.mark.parametrize("seed", range(3))
def test_a_mode_four_times_narrower_is_found_in_five_dimensions(sample, seed):
    rng = np.random.default_rng(seed)
    target, is_in_narrow_mode = analytic.make_narrow_mode_target(5, rng)
    posterior = sample(target, rng)
    assert is_in_narrow_mode(posterior.flat()).mean() == pytest.approx(0.9, abs=0.03)
    assert posterior.log_evidence == pytest.approx(0, abs=0.1)


def test_nested_sampling_reports_a_mode_that_it_missed(rng):
    target, is_in_narrow_mode = analytic.make_narrow_mode_target(5, rng)
    posterior = sample_nested(target, rng, 1000)
    assert is_in_narrow_mode(posterior.flat()).mean() == 0
    assert "missed a narrow mode" in posterior.problems[0]


@pytest.mark.parametrize("name", analytic.CASES)
def test_thinned_draws_match_the_closed_form(name, rng):
    """Three pooled runs detect a bias 1.7 times smaller than one run does."""
    case = analytic.CASES[name]()
    posteriors = [sample_adaptive(replace(case.target, costly=True), rng) for _ in range(3)]
    assert_matches(analytic.pool_posteriors(posteriors), case, 6000)


@pytest.mark.parametrize("name", ["edges", "two modes", "cut", "categories"])
def test_nested_sampling_matches_the_closed_form(name, rng):
    case = analytic.CASES[name]()
    assert_matches(sample_nested(case.target, rng, 600), case, 600)


@pytest.mark.long
def test_nested_slice_sampling_matches_the_closed_form(rng):
    case = analytic.make_correlated_case(MAX_UNIFORM_DIMENSIONS + 1)
    assert_matches(sample_nested(case.target, rng, 600), case, 600)


def test_the_comparison_rejects_a_wrong_posterior(rng):
    case = analytic.make_conjugate_case()
    shifted = replace(case.target, log_likelihood=lambda c: log_normal(c["x"] + c["y"], 2.4, 0.2))
    with pytest.raises(AssertionError, match="quantile"):
        assert_matches(sample_adaptive(shifted, rng), case)


@BATCHED_SAMPLERS
def test_effective_sizes_and_evidence_errors_are_calibrated(sample, rng):
    case = analytic.make_bimodal_case()
    posteriors = [sample(case.target, rng, 800) for _ in range(20)]
    assert np.std([analytic.compute_z_scores(posterior, case) for posterior in posteriors]) < 1.25
    pulls = [(p.log_evidence - case.log_evidence) / p.diagnostics["log_evidence_error"] for p in posteriors]
    assert np.sqrt(np.mean(np.square(pulls))) < 1.6


def test_emcee_agrees_with_arviz_on_its_effective_size(rng):
    arviz = pytest.importorskip("arviz")
    posterior = sample_ensemble(analytic.make_ring_case().target, rng)
    minimum = min(float(arviz.ess(draws)) for draws in posterior.draws.values())
    assert posterior.effective_sample_size == pytest.approx(minimum, rel=0.05)


def test_emcee_chain_length_scales_with_effective_samples(rng):
    few, many = (sample_ensemble(analytic.make_ring_case().target, rng, size) for size in (1000, 8000))
    assert 1000 <= few.effective_sample_size < 2000
    assert 8000 <= many.effective_sample_size < 12000
    assert many.diagnostics["steps"] > 4 * few.diagnostics["steps"]


@ALL_SAMPLERS
def test_draws_depend_on_the_seed_and_not_on_the_order_of_priors(sample):
    specs = {"x": "Uniform(0, 1)", "y": "Uniform(10, 20)"}
    first, again, other = (
        sample(
            Target(Priors(priors), lambda c: log_normal(c["x"], 0.5, 0.2)), np.random.default_rng(seed), 100
        )
        for priors, seed in [(specs, 1), (dict(reversed(specs.items())), 1), (specs, 2)]
    )
    np.testing.assert_equal(first.draws, again.draws)
    assert first.flat()["x"][0] != other.flat()["x"][0]


@ALL_SAMPLERS
@pytest.mark.parametrize("prior", ["Uniform(-5, 5)", 0.5])
def test_one_parameter_or_none(sample, prior, rng):
    posterior = sample(Target(Priors({"x": prior}), lambda c: log_normal(c["x"])), rng, 300)
    assert posterior.log_evidence == pytest.approx(log_normal(0.5) if prior == 0.5 else -np.log(10), abs=0.2)


@ALL_SAMPLERS
def test_a_flat_likelihood_returns_the_prior(sample, rng):
    posterior = sample(
        Target(analytic.make_box_priors("xy", 1), lambda c: np.full(len(c["x"]), 3.0)), rng, 500
    )
    assert not posterior.problems
    assert posterior.log_evidence == pytest.approx(3, abs=0.05)
    assert posterior.flat()["x"].std() == pytest.approx(3**-0.5, rel=0.08)


@BATCHED_SAMPLERS
def test_a_posterior_a_billion_times_narrower_than_the_prior(sample, rng):
    target = Target(
        analytic.make_box_priors("xy", 1),
        lambda c: 1e6 + log_normal(c["x"], 0.3, 1e-9) + log_normal(c["y"], 0, 0.1),
    )
    posterior = sample(target, rng)
    assert posterior.flat()["x"].std() == pytest.approx(1e-9, rel=0.1)
    assert posterior.log_evidence == pytest.approx(1e6 - np.log(4), abs=0.1)


@BATCHED_SAMPLERS
@pytest.mark.parametrize("offset", [0, 0.5, 4])
def test_poor_start_does_not_bias_the_posterior(sample, offset, rng):
    case = analytic.make_conjugate_case()
    start = {name: 0.3 * values + offset for name, values in case.draw(rng, 300).items()}
    assert_matches(sample(case.target, rng, start=start), case)


class Normal:
    def __init__(self, mean, width):
        self.density = stats.norm(mean, width)

    def draw(self, rng, size):
        return {"x": self.density.rvs(size, random_state=rng)}

    def log_density(self, columns):
        return self.density.logpdf(columns["x"])


@pytest.mark.parametrize(
    ("mean", "width", "adapts"), [(0.05, 0.1, False), (0.3, 0.03, True), (0, 0.02, True)]
)
def test_user_proposal_is_kept_only_if_efficient(mean, width, adapts, rng):
    target = Target(Priors({"x": "Uniform(0, 1)"}), lambda c: log_normal(c["x"], 0, 0.1))
    case = analytic.AnalyticCase(
        target, lambda rng, size: {"x": np.abs(rng.normal(0, 0.1, size))}, np.log(0.5)
    )
    posterior = sample_adaptive(target, rng, proposal=Normal(mean, width))
    assert_matches(posterior, case)
    assert (posterior.diagnostics["adaptations"] > 0) == adapts


@ALL_SAMPLERS
@pytest.mark.parametrize(("error", "resampled"), [(0.1, False), (0.9, True)])
def test_approximate_draws_are_corrected_to_the_exact_likelihood(sample, error, resampled, rng):
    case = analytic.make_conjugate_case()
    approximate = replace(
        case.target, log_likelihood=lambda c: 5 + log_normal(c["x"] + c["y"], 2 + error, 0.2)
    )
    posterior = sample(approximate, rng, 500, exact=case.target.log_likelihood)
    assert_matches(posterior, case, 500)
    assert any("exact one was sampled" in note for note in posterior.notes) == resampled
    columns = case.target.priors.complete(posterior.flat())
    np.testing.assert_allclose(
        posterior.sample_stats["log_likelihood"].ravel(), case.target.log_likelihood(columns), atol=1e-8
    )
