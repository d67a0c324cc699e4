"""Small prior supports, invalid likelihoods, stuck walkers and exhausted evaluation budgets."""

import re

import numpy as np
import pytest
from scipy import special, stats

from popinfer.priors import Priors
from popinfer.sampling import (
    Target,
    check_support,
    draw_prior,
    sample_adaptive,
    sample_ensemble,
    sample_nested,
)
from popinfer.sampling.densities.fitted import FittedDensity
from popinfer.sampling.ensemble.walkers import Walkers
from popinfer.sampling.evaluator import Evaluator
from popinfer.sampling.importance.sampler import ImportanceSampler
from popinfer.utils.errors import PluginError, UserError
from tests.sampling import analytic
from tests.sampling.analytic import assert_matches, log_normal

ALL_SAMPLERS = pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble, sample_nested])


@ALL_SAMPLERS
@pytest.mark.parametrize("fraction", [0.1, 0.0005])
def test_sampling_succeeds_with_a_small_support(sample, fraction, rng):
    case = analytic.make_cut_case(fraction)
    posterior = sample(case.target, rng, 400)
    assert_matches(posterior, case, 400)
    assert posterior.diagnostics["prior_support_fraction"] == pytest.approx(fraction, rel=0.1)


@ALL_SAMPLERS
@pytest.mark.parametrize("fraction", [0.1, 0.005])
def test_sampling_succeeds_if_only_the_likelihood_applies_the_cuts(sample, fraction, rng):
    case = analytic.make_cut_case(fraction)
    target = Target(case.target.priors, case.target.log_likelihood)
    assert_matches(
        sample(target, rng, 400),
        analytic.AnalyticCase(target, case.draw, case.log_evidence + np.log(fraction)),
        400,
    )


@pytest.mark.parametrize("radius", [0.9, 0.03])
def test_draw_prior_is_uniform_over_the_support(radius, rng):
    priors = analytic.make_box_priors("abcfgh", 1)
    columns = draw_prior(priors, lambda c: c["a"] ** 2 + (c["b"] - c["c"] / 20) ** 2 < radius**2, 20_000, rng)
    area = (columns["a"] ** 2 + (columns["b"] - columns["c"] / 20) ** 2) / radius**2
    assert len(np.unique(area)) == 20_000
    for values in (area, (columns["c"] + 1) / 2, (columns["h"] + 1) / 2):
        assert stats.kstest(values, "uniform").pvalue > 0.001


@pytest.mark.parametrize("priors", [{"x": "Uniform(0, 1)"}, {"x": 0.5}])
def test_empty_support_raises_before_any_likelihood_call(priors, rng):
    target = Target(Priors(priors), lambda c: pytest.fail("it was called"), lambda c: c["x"] > 2)
    with pytest.raises(UserError, match=r"no support.*Widen.*x [~=]"):
        check_support(target.priors, target.support)
    with pytest.raises(UserError, match="no support"):
        sample_ensemble(target, rng)


@ALL_SAMPLERS
def test_zero_likelihood_everywhere_raises(sample, rng):
    with pytest.raises(UserError, match="likelihood is zero at all"):
        sample(Target(analytic.make_box_priors("x", 1), lambda c: np.full(len(c["x"]), -np.inf)), rng)


@ALL_SAMPLERS
@pytest.mark.parametrize(("value", "expected"), [(np.nan, "NaN"), (np.inf, "infinite")])
@pytest.mark.parametrize("radius", [0.5, 1e-4], ids=["in the prior's bulk", "only at the peak"])
def test_non_finite_likelihood_error_names_the_parameter_values(sample, value, expected, radius, rng):
    def log_likelihood(c):
        return np.where(np.abs(c["x"] - 0.3) < radius, value, log_normal(c["x"], 0.3, 0.001))

    with pytest.raises(PluginError, match=f"{expected} at fixed = 7, x = ") as raised:
        sample(Target(Priors({"x": "Uniform(-5, 5)", "fixed": 7}), log_likelihood), rng, 300)
    assert abs(float(re.search(r"x = (-?[\d.e-]+\d)", str(raised.value))[1]) - 0.3) < radius


def test_wrong_likelihood_shape_raises(rng):
    with pytest.raises(PluginError, match=r"returned shape \(\).*Expected"):
        sample_adaptive(Target(analytic.make_box_priors("x", 1), lambda c: 0.0), rng)


def make_minor_mode_case(depth, width, real_width=0.1):
    """A mode at x = 2 that holds e^-depth of the mass, beside the real one at x = -2."""

    def log_likelihood(c):
        real = log_normal(c["x"], -2, real_width) + log_normal(c["y"], 0, real_width)
        return np.logaddexp(real, log_normal(c["x"], 2, width) + log_normal(c["y"], 0, width) - depth)

    return analytic.AnalyticCase(
        Target(analytic.make_box_priors("xy", 4), log_likelihood),
        lambda rng, size: {"x": rng.normal(-2, real_width, size), "y": rng.normal(0, real_width, size)},
        -np.log(64),
    )


def make_stuck_walkers(depth, width, stuck_count, budget, rng):
    """16 walkers, `stuck_count` of them in the minor mode, with a proposal fitted only to the main mode."""
    case = make_minor_mode_case(depth, width)
    points = special.ndtri(case.target.priors.to_unit(case.draw(rng, 500)))
    evaluate = Evaluator(case.target.priors, case.target.log_likelihood, budget)
    importance = ImportanceSampler(evaluate, FittedDensity(points, rng), rng)
    minor_mode = {"x": rng.normal(2, width, stuck_count), "y": rng.normal(0, width, stuck_count)}
    points[:stuck_count] = special.ndtri(case.target.priors.to_unit(minor_mode))
    return Walkers(importance, points[:16])


@pytest.mark.parametrize(("depth", "width"), [(12, 0.1), (12, 1e-4), (15, 0.02)])
@pytest.mark.parametrize("stuck_count", [1, 8])
def test_walkers_leave_a_negligible_mode(depth, width, stuck_count, rng):
    draws = make_stuck_walkers(depth, width, stuck_count, 10**6, rng).run(2000)
    assert not draws.calls_needed
    assert (draws.points[..., 0] < 0).all()


def test_an_error_inside_emcee_prints_nothing(rng, capsys):
    walkers = make_stuck_walkers(12, 0.1, 0, 10**6, rng)
    walkers.importance.evaluate = Evaluator(
        analytic.make_box_priors("xy", 4), lambda c: c["x"] * np.nan, 10**6
    )
    with pytest.raises(PluginError, match="NaN at x ="):
        walkers.run(100)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize("stuck_count", [1, 8])
def test_stuck_walkers_are_reported_if_the_budget_is_exhausted(stuck_count, rng):
    draws = make_stuck_walkers(12, 1e-4, stuck_count, 2100, rng).run(100)
    assert draws.calls_needed
    assert "stuck" in draws.failure_reason


@pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble])
@pytest.mark.parametrize(("depth", "width"), [(25, 0.5), (300, 0.4)])
def test_main_mode_is_found_beside_a_broad_negligible_mode(sample, depth, width, rng):
    case = make_minor_mode_case(depth, width, 0.06)
    assert_matches(sample(case.target, rng), case)


@pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble])
def test_a_longer_run_explores_more_of_the_prior(sample, rng):
    seen = []

    def log_likelihood(c):
        seen.append(c["x"])
        return log_normal(c["x"], 0, 0.01)

    sample(Target(analytic.make_box_priors("x", 1), log_likelihood), rng, 8000, max_evaluations=6000)
    assert stats.kstest(np.concatenate(seen)[:4000], stats.uniform(-1, 2).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("sample", "effective_samples"), [(sample_adaptive, 8000), (sample_ensemble, 8000), (sample_nested, 600)]
)
def test_truncated_run_estimates_the_remaining_calls(sample, effective_samples):
    target = analytic.make_ring_case().target
    needed = sample(target, np.random.default_rng(1), effective_samples).diagnostics["likelihood_evaluations"]
    truncated = sample(target, np.random.default_rng(1), effective_samples, max_evaluations=needed // 2)
    (problem,) = truncated.problems
    extra_calls = int(re.search(r"about ([\d,]+) more calls", problem)[1].replace(",", ""))
    assert 0.5 < extra_calls / (needed / 2) < 2
    assert truncated.diagnostics["likelihood_evaluations"] < 0.6 * needed


@pytest.mark.parametrize("dimensions", [2, 9], ids=["uniform proposals", "slice proposals"])
@pytest.mark.parametrize("budget", [700, 701, 4000])
def test_nested_sampling_makes_and_reports_exactly_max_evaluations_calls(dimensions, budget, rng):
    target, call_counts = analytic.make_correlated_case(dimensions).target, []

    def count_calls(columns):
        call_counts.append(len(columns["x0"]))
        return target.log_likelihood(columns)

    posterior = sample_nested(Target(target.priors, count_calls), rng, 2400, max_evaluations=budget)
    assert sum(call_counts) == posterior.diagnostics["likelihood_evaluations"] == budget
    assert "raise max_evaluations" in posterior.problems[0]


@pytest.mark.parametrize("sample", [sample_adaptive, sample_ensemble])
@pytest.mark.parametrize("budget", [1, 30, 3000])
def test_run_truncated_before_the_posterior_bulk_reports_it(sample, budget, rng):
    posterior = sample(analytic.make_ridge_case().target, rng, max_evaluations=budget)
    assert "not yet reached the bulk" in posterior.problems[0]
    assert posterior.effective_sample_size < 20


def test_stalled_importance_sampling_falls_back_to_mcmc(rng, monkeypatch):
    monkeypatch.setattr("popinfer.sampling.importance.sampler.MIN_STALL_BATCHES", 0)
    monkeypatch.setattr("popinfer.sampling.importance.sampler.STALLED_EFFICIENCY", 1)
    case = analytic.make_bimodal_case()
    posterior = sample_adaptive(case.target, rng, 1000)
    assert_matches(posterior, case, 1000)
    assert "MCMC finished the run" in posterior.notes[0]
    assert posterior.draws["x"].ndim == 1


def test_posterior_in_the_far_prior_tail_is_reported(rng):
    target = Target(Priors({"x": "Gaussian(0, 1)"}), lambda c: log_normal(c["x"], 12, 0.1))
    assert (
        "posterior of x lies beyond" in sample_adaptive(target, rng, 200, max_evaluations=20_000).problems[-1]
    )
