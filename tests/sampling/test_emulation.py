"""Importance sampling from the posterior of an emulator, against closed forms."""

from dataclasses import replace

import numpy as np
import pytest

from popinfer.priors import Priors
from popinfer.sampling import LikelihoodSum, Target, sample_adaptive
from popinfer.sampling.importance.emulated import bridge_samples
from tests.sampling.analytic import AnalyticCase, assert_matches, log_normal, stack_columns

NORMAL_NAMES = [f"x{index}" for index in range(5)]


def compute_terms(columns):
    """A funnel, two unequal modes, a cut through the peak, and five normal parameters."""
    modes = np.logaddexp(
        np.log(0.7) + log_normal(columns["mode"], -2, 0.4), np.log(0.3) + log_normal(columns["mode"], 2, 0.3)
    )
    return np.column_stack(
        [
            log_normal(columns["scale"], -1, 0.5),
            log_normal(columns["funnel"], 0, np.exp(columns["scale"])),
            modes,
            np.where(columns["half"] > 0, np.log(2) + log_normal(columns["half"]), -np.inf),
            log_normal(stack_columns(columns, NORMAL_NAMES), 1, 0.5),
        ]
    )


def draw_exactly(rng, size):
    scale, is_first = rng.normal(-1, 0.5, size), rng.random(size) < 0.7
    return {
        "scale": scale,
        "funnel": rng.normal(0, np.exp(scale)),
        "mode": np.where(is_first, rng.normal(-2, 0.4, size), rng.normal(2, 0.3, size)),
        "half": np.abs(rng.normal(size=size)),
    } | {name: rng.normal(1, 0.5, size) for name in NORMAL_NAMES}


def make_emulated_case():
    priors = Priors(dict.fromkeys(["scale", "funnel", "mode", "half", *NORMAL_NAMES], "Uniform(-5, 5)"))
    target = Target(priors, lambda columns: compute_terms(columns).sum(axis=1))
    return AnalyticCase(
        replace(target, emulated=LikelihoodSum(compute_terms, 9)), draw_exactly, -9 * np.log(10)
    )


def test_emulated_draws_match_the_closed_form_and_are_efficient(rng):
    case = make_emulated_case()
    posterior = sample_adaptive(case.target, rng, 500)
    assert_matches(posterior, case, 500)
    assert posterior.diagnostics["efficiency"] > 0.4


def test_training_stays_within_the_call_limit(rng):
    posterior = sample_adaptive(make_emulated_case().target, rng, 500, max_evaluations=1700)
    assert posterior.diagnostics["likelihood_evaluations"] <= 1700
    assert "Sampling stopped after" in posterior.problems[0]


def test_bridge_sampling_gives_the_normalizer_with_its_error(rng):
    def compute_log_ratio(x):
        return 3.0 + log_normal(x, 1, 0.3) - log_normal(x)

    estimates, errors = np.transpose(
        [
            bridge_samples(*map(compute_log_ratio, (rng.normal(1, 0.3, 200), rng.normal(size=1000))))
            for _ in range(200)
        ]
    )
    assert estimates.mean() == pytest.approx(3.0, abs=0.02)
    assert estimates.std() == pytest.approx(errors.mean(), rel=0.2)
