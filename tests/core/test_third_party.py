"""The example package works through its entry point alone. `tests.studies.install` installs it with pip."""

import runpy
import tomllib

import numpy as np
import pytest

import popinfer
from popinfer.cli import plugin_help
from popinfer.plugin import registry
from popinfer.results.storage import get_attribute
from tests.conftest import ROOT

PACKAGE = ROOT / "examples" / "third_party_plugin"
PACKAGE_TESTS = {
    name: test
    for name, test in runpy.run_path(str(PACKAGE / "tests/test_plugins.py")).items()
    if name.startswith("test_")
}


@pytest.fixture(autouse=True)
def _install_package(tmp_path, monkeypatch):
    """Put on `sys.path` the files that pip would install."""
    project = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]
    record = tmp_path / "site" / "popinfer_extras-1.0.dist-info"
    record.mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entry_points = [f"{name} = {module}" for name, module in project["entry-points"]["popinfer"].items()]
    (record / "entry_points.txt").write_text("\n".join(["[popinfer]", *entry_points]))
    monkeypatch.syspath_prepend(record.parent)
    monkeypatch.syspath_prepend(PACKAGE / "src")
    registry.discover_plugins.cache_clear()
    yield
    registry.discover_plugins.cache_clear()


def test_its_plugins_are_listed_with_their_package():
    listed = {line.split()[0] for line in plugin_help.list_plugins() if "[popinfer-extras 1.0]" in line}
    assert listed == {"grid", "lambda-tilde", "common-radius", "universal-radius"}


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * (name == "test_lambda_tilde")) for name in PACKAGE_TESTS],
)
def test_its_conformance_tests_pass(name):
    PACKAGE_TESTS[name]()


@pytest.mark.parametrize(
    ("config", "kind", "third_party", "built_in", "quantity"),
    [
        ("spins.toml", "estimator", "grid", "emcee", "mu_chi"),
        ("stars.toml", "combiner", "lambda-tilde", "hierarchical", "lambda_1p4"),
    ],
)
@pytest.mark.long
def test_its_methods_are_run_compared_and_calibrated(config, kind, third_party, built_in, quantity, tmp_path):
    options = {"out": tmp_path / "out", "overrides": {f"{kind}.effective_samples": 400}, "quiet": True}
    results = popinfer.run(PACKAGE / config, **options)
    assert get_attribute(results[third_party], "plugins")[f"{kind}:{third_party}"] == {
        "distribution": "popinfer-extras",
        "version": "1.0",
    }
    actual, expected = (results[label]["posterior"][quantity].values for label in (third_party, built_in))
    assert abs(np.median(actual) - np.median(expected)) < 0.5 * expected.std()
    calibration = popinfer.calibrate(PACKAGE / config, trials=2, **options)
    assert np.isfinite(calibration["rank"].sel({"method": third_party, "parameter": quantity})).all()
    compared = popinfer.compare([tmp_path / "out" / f"{label}.nc" for label in (third_party, built_in)])
    assert list(compared.comparison["method"].values) == [third_party, built_in]


def test_its_source_model_recovers_an_injection():
    (result,) = popinfer.run(PACKAGE / "event.toml", quiet=True).values()
    draws = result["posterior"]
    low, high = np.quantile(draws["lambda_symmetric"], [0.05, 0.95])
    assert low < 400 < high < 2000
    np.testing.assert_allclose(draws["lambda_1"] * draws["lambda_2"], draws["lambda_symmetric"] ** 2)
