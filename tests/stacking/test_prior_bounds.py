"""Prior bounds that truncate the posterior of a combine task."""

import numpy as np
import pytest

import popinfer
from popinfer.physics import cosmology
from popinfer.results.storage import get_attribute
from tests.stacking.reference import SLY, make_config
from tests.stacking.test_distances import SAMPLING_PRIORS, draw_event_samples

REDSHIFT, DISTANCE = 0.025, 40.0  # which give H0 = 191, beyond the default prior's 140


def make_siren_config(rng, **changes):
    samples = draw_event_samples(rng, (1.5, 1.35), DISTANCE, size=2000)
    samples["luminosity_distance"] = rng.normal(DISTANCE, 0.03 * DISTANCE, 2000)
    counterpart = {"event": "a", "redshift": REDSHIFT, "velocity_error": 300}
    tables = {"priors": SLY, "counterpart": [counterpart], "combiner": [{"effective_samples": 300}]}
    tables["selection"] = {"ignore": True}
    return make_config({"a": samples}, SAMPLING_PRIORS, **tables | changes)


def test_the_default_prior_on_H0_is_widened(rng):
    (result,) = popinfer.run(make_siren_config(rng), quiet=True).values()
    assert result.attrs["converged"]
    assert list(get_attribute(result, "diagnostics")["replaced_default_priors"]) == ["H0"]
    expected = 70 * cosmology.luminosity_distance(np.array(REDSHIFT), 70) / DISTANCE
    assert float(result["posterior"]["H0"].median()) == pytest.approx(expected, rel=0.02)


class AtUpperBound(popinfer.Combiner):
    """A third-party combiner that has no likelihood and fits H0 alone."""

    def infer(self, problem, rng):
        return popinfer.Posterior({"H0": problem.priors["H0"].maximum - rng.exponential(1, 500)}, 500)


def test_a_combiner_without_a_likelihood_is_checked_on_the_hierarchical_one(rng):
    priors = SLY | {"H0": "Uniform(50, 120)", "mmax": "Uniform(1.8, 2)"}
    with pytest.warns(RuntimeWarning, match=r'bound at H0 = 120, .* set H0 = "Uniform\(50, \d+\)"\.'):
        popinfer.run(make_siren_config(rng, priors=priors, combiner=[AtUpperBound()]), quiet=True)
