"""The examples on real data, compared with the LVK's results."""

import numpy as np
import pytest

import popinfer


def run_example(path, samples=600):
    result = popinfer.run(path, overrides={"combiner": [{"effective_samples": samples}]}, quiet=True)
    assert result["hierarchical"].attrs["converged"]
    return result["hierarchical"]["posterior"]


def test_spectral_radius_matches_lvk(data, examples):
    radius = run_example(examples / "gw170817_spectral.toml")["radius_1p4"]
    low, median, high = np.quantile(radius, [0.05, 0.5, 0.95])
    assert median == pytest.approx(11.9, abs=0.4)
    assert high - low == pytest.approx(2.8, rel=0.25)


def test_hubble_constant_matches_lvk(data, examples):
    draws = np.sort(run_example(examples / "gw170817_h0.toml")["H0"].values.ravel())
    inside = int(0.683 * len(draws))
    start = np.argmin(draws[inside:] - draws[:-inside])
    assert draws[[start, start + inside]] == pytest.approx([70 - 8, 70 + 12], abs=3)


@pytest.mark.parametrize("name", ["gw170817_eos", "gw170817_nicer"])
def test_example_passes_check(name, data, examples):
    assert "  GW170817" in popinfer.check(examples / f"{name}.toml")
