"""ln Z between models of different columns, and which results a comparison ranks."""

import json

import numpy as np
import pytest

import popinfer
from popinfer.comparison import compare_results
from popinfer.results.storage import get_attribute
from tests.catalog.helpers import catalog, write_csv, write_metafile

SPIN = {"plugin": "beta-spin", "parameters": ["a_1"]}
BOTH_SPINS = {"plugin": "beta-spin"}
REDSHIFT = {"plugin": "redshift-power-law"}
ISOTROPIC = {"xi_spin": 0, "sigma_spin": 1}
FLAT = {"a_1": "Uniform(0, 1)", "a_2": "Uniform(0, 1)"}


def write_events(directory, largest_spin=1.0, has_column=True):
    """The column is an unnormalised prior that is flat in spins and rises as z²."""
    rng = np.random.default_rng(3)
    for index in range(4):
        columns = {f"a_{i}": largest_spin * rng.beta(2, 3, 300) for i in (1, 2)}
        columns |= {f"cos_tilt_{i}": rng.uniform(-1, 1, 300) for i in (1, 2)}
        columns["redshift"] = rng.uniform(0.5, 2, 300)
        column = {"prior": 1e-3 * columns["redshift"] ** 2} if has_column else {}
        write_csv(directory / f"event_{index}.csv", columns | column)
    return [str(path) for path in sorted(directory.glob("*.csv"))]


def make_config(files, models, priors=None, **catalog):
    return {
        "task": "population",
        "catalog": {"files": files, **catalog},
        "selection": {"ignore": True},
        "model": models,
        "priors": priors or {},
        "estimator": [{"plugin": "importance", "effective_samples": 500}],
    }


def fit_files(*arguments, **keywords):
    return popinfer.run(make_config(*arguments, **keywords))["importance"]


def get_verdict(first, second):
    comparison = compare_results({"a": first, "b": second})
    assert comparison["trusted"].all()
    verdict = " ".join(get_attribute(comparison, "verdict"))
    assert "not all from the same data" not in verdict
    assert ("leads" in verdict) != ("ln Z does not rank a against b" in verdict)
    return verdict


def remove_normalization(result):
    """The result as popinfer 0.2.0 stored it."""
    result, diagnostics = result.copy(), get_attribute(result, "diagnostics")
    del diagnostics["evidence_normalization"]
    result.attrs["diagnostics"] = json.dumps(diagnostics)
    return result


def test_a_model_that_equals_the_sampling_prior_changes_nothing(tmp_path):
    files, priors = write_events(tmp_path), {"lamb": "Uniform(-1, 1)"}
    baseline = [files, [REDSHIFT], priors]
    tilted = [files, [REDSHIFT, {"plugin": "spin-tilt"}], priors | ISOTROPIC]
    values = [popinfer.likelihood(make_config(*each))({"lamb": [-1, 1]}) for each in (baseline, tilted)]
    np.testing.assert_allclose(*values, atol=1e-9)
    results = fit_files(*baseline), fit_files(*tilted)
    assert "do not choose between" in get_verdict(*results)
    assert "does not rank" in get_verdict(*map(remove_normalization, results))


def test_an_unnormalised_column_ranks_only_models_that_share_it(tmp_path):
    files = write_events(tmp_path)
    one_spin, both_spins = fit_files(files, [SPIN]), fit_files(files, [BOTH_SPINS])
    assert "leads" in get_verdict(one_spin, both_spins)
    assert "does not rank" in get_verdict(one_spin, fit_files(files, [SPIN, REDSHIFT], {"lamb": 0}))
    assert "does not rank" in get_verdict(remove_normalization(one_spin), both_spins)
    other_prior = fit_files(files, [SPIN], {"alpha_chi": "Uniform(1, 5)"})
    assert "leads" in get_verdict(remove_normalization(one_spin), other_prior)


def test_equal_files_are_the_same_data_however_their_prior_is_stated(tmp_path):
    files = write_events(tmp_path, has_column=False)
    stated = fit_files(files, [SPIN], prior=FLAT)
    group = [{"files": files[:1], "prior": FLAT}]
    assert "leads" in get_verdict(
        stated, fit_files(files[1:], [BOTH_SPINS], prior={"preset": "GWTC-3"}, group=group)
    )
    contradictory = fit_files(files, [BOTH_SPINS], prior=FLAT | {"a_1": "Uniform(0, 0.999)"})
    assert "does not rank" in get_verdict(stated, contradictory)


@pytest.mark.parametrize(
    ("prior", "expected_text"), [({"preset": "GWTC-1"}, "does not rank"), (FLAT, "leads")]
)
def test_a_presets_spin_range_is_unknown_for_low_spin_samples(prior, expected_text, tmp_path):
    files, priors = (
        write_events(tmp_path, 0.3, has_column=False),
        {"alpha_chi": 1, "beta_chi": "Uniform(3, 5)"},
    )
    assert expected_text in get_verdict(
        *(fit_files(files, [model], priors, prior=prior) for model in (SPIN, BOTH_SPINS))
    )


@pytest.mark.parametrize(("largest", "is_normalized"), [(1, True), (0.8, False)])
def test_a_preset_is_not_normalised_where_the_file_states_another_range(
    largest, is_normalized, rng, tmp_path
):
    columns, priors = {"a_1": rng.uniform(0, 0.8, 100)}, {"a_1": f"Uniform(0, {largest})"}
    events = catalog(write_metafile(tmp_path / "e.h5", {"run": columns}, priors), prior={"preset": "GWTC-3"})
    events.table(["a_1"])
    assert bool(events.describe_normalization(["a_1"])["unnormalized"]) != is_normalized
