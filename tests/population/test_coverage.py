"""The injections' coverage of the events, and the size of a simulation."""

import numpy as np
import pytest

import popinfer
from popinfer.population import simulation
from popinfer.results.storage import get_attribute

pytestmark = pytest.mark.filterwarnings("ignore:.*has not converged")


def fit_redshifts(redshifts, rng, selection):
    events = [{"redshift": np.abs(rng.normal(rng.normal(z, 0.2), 0.2, 400))} for z in redshifts]
    config = {
        "task": "population",
        "catalog": {"samples": events, "prior": {"redshift": "Uniform(0, 10)"}},
        "selection": selection,
        "model": [{"plugin": "redshift-power-law"}],
        "estimator": [{"plugin": "importance", "effective_samples": 300}],
    }
    return " ".join(get_attribute(popinfer.run(config)["importance"], "problems"))


@pytest.mark.parametrize(("largest", "is_marked"), [(1.0, True), (2.3, False)])
def test_events_past_the_injections_mark_the_result(largest, is_marked, rng):
    found = {"redshift": rng.uniform(0, largest, 3000), "prior": np.full(3000, 1 / largest)}
    problems = fit_redshifts([0.5, 0.6, 0.7, 1.7], rng, {"samples": found, "total_generated": 3000})
    assert ("event_3. The detected fraction omits" in problems) == bool(problems) == is_marked


@pytest.mark.parametrize(
    ("size", "message"),
    [
        ({"events": 10**6, "samples": 500}, "at most 200,000,000 samples"),
        ({"events": 10**5, "samples": 1500}, "limit here is 1.0 GB"),
        ({"selection": True, "injections": 20_000_000}, "limit here is 1.0 GB"),
    ],
)
def test_a_simulation_that_cannot_fit_in_memory_is_refused(size, message, monkeypatch):
    monkeypatch.setattr(simulation, "get_memory_limit", lambda: 10**9)
    config = {"task": "population", "simulation": size, "model": [{"plugin": "beta-spin"}]}
    with pytest.raises(popinfer.UserError, match=message):
        popinfer.check(config)
