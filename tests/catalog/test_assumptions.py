"""What a fit inherits from its events: unconverged marks, and the cosmology of their redshifts."""

import json

import numpy as np
import pytest
from astropy.cosmology import FlatLambdaCDM

import popinfer
from popinfer.catalog import CatalogConfig
from popinfer.posterior import Posterior
from popinfer.results.storage import to_tree, write_result
from tests.catalog.helpers import assert_rejected, catalog, write_csv

DETECTOR_FRAME = ["mass_1", "mass_2", "luminosity_distance"]
PROBLEM = "The sampler reached max_evaluations."


def make_event_result(rng, problems):
    tree = to_tree(Posterior({"a_1": rng.beta(2, 4, 300)}, 300, problems=problems))
    tree.attrs["sampling_prior"] = json.dumps({"a_1": "Uniform(0, 1)"})
    return tree


@pytest.mark.parametrize("on_disk", [False, True])
def test_a_population_fit_inherits_unconverged_marks(rng, tmp_path, on_disk):
    events = {"first": make_event_result(rng, []), "second": make_event_result(rng, [PROBLEM])}
    for name, tree in events.items():
        write_result(tree, tmp_path / f"{name}.nc")
    table = {"files": [str(tmp_path / "*.nc")]} if on_disk else {"samples": events}
    assert CatalogConfig.from_table(table).load().get_unconverged_events() == {"second": [PROBLEM]}
    assert not CatalogConfig.from_table(table | {"exclude": "second"}).load().get_unconverged_events()
    config = {
        "task": "population",
        "catalog": table,
        "model": [{"plugin": "beta-spin", "parameters": ["a_1"]}],
        "estimator": [{"plugin": "importance", "effective_samples": 200}],
    }
    (result,) = popinfer.run(config).values()
    assert not result.attrs["converged"]
    assert "second" in result.attrs["problems"]


def make_source_frame_columns(rng):
    redshift = rng.uniform(0.2, 1.5, 200)
    return {
        "mass_1_source": rng.uniform(30, 40, 200),
        "mass_2_source": rng.uniform(20, 30, 200),
        "redshift": redshift,
        "luminosity_distance": FlatLambdaCDM(80, 0.3075).luminosity_distance(redshift).value,
    }


@pytest.mark.parametrize("missing", ["redshift", "luminosity_distance"])
def test_the_default_cosmology_is_not_a_stated_one(rng, tmp_path, missing):
    columns = make_source_frame_columns(rng)
    expected = columns.pop(missing)
    path, prior = write_csv(tmp_path / "event.csv", columns), {"preset": "GWTC-1"}
    events = catalog(path, prior=prior)
    assert events.has(missing)
    assert not events.has(missing, assume_cosmology=False)
    assert_rejected(lambda: events.require_stated_cosmology(DETECTOR_FRAME), missing, "[catalog.cosmology]")
    events = catalog(path, prior=prior, cosmology={"H0": 80, "Om0": 0.3075})
    events.require_stated_cosmology(DETECTOR_FRAME)
    np.testing.assert_allclose(events.samples([missing]).columns[missing], expected, rtol=1e-5)


def test_a_prior_on_source_frame_masses_needs_a_stated_cosmology(rng, tmp_path):
    columns = make_source_frame_columns(rng)
    columns |= {f"mass_{i}": columns.pop(f"mass_{i}_source") * (1 + columns["redshift"]) for i in (1, 2)}
    del columns["redshift"]
    path = write_csv(tmp_path / "event.csv", columns)
    catalog(path, frame="detector", prior={"preset": "GWTC-1"}).require_stated_cosmology(DETECTOR_FRAME)
    prior = {"preset": "GWTC-1", "mass_1_source": "Uniform(1, 99)", "mass_2_source": "Uniform(1, 99)"}
    events = catalog(path, frame="detector", prior=prior)
    assert_rejected(lambda: events.require_stated_cosmology(DETECTOR_FRAME), "[catalog.cosmology]")


@pytest.mark.parametrize("missing", ["catalog", "selection"])
def test_spectral_sirens_need_the_cosmology_of_each_file(rng, missing):
    def make_columns():
        return {"redshift": rng.uniform(0.2, 1, 200), "prior": np.full(200, 1.25)}

    cosmology = {"H0": 70, "Om0": 0.3}
    config = {
        "task": "population",
        "catalog": {"samples": [make_columns()], "cosmology": cosmology},
        "selection": {"samples": make_columns(), "total_generated": 500, "cosmology": cosmology},
        "model": [{"plugin": "redshift-power-law"}],
        "priors": {"H0": "Uniform(40, 100)"},
    }
    assert np.isfinite(popinfer.likelihood(config)({"H0": 60, "lamb": 1}))
    del config[missing]["cosmology"]
    assert_rejected(lambda: popinfer.likelihood(config), "H0 is free", f"[{missing}.cosmology]")
    assert np.isfinite(popinfer.likelihood(config | {"priors": {}})({"lamb": 1}))
