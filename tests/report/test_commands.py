"""`run`, `calibrate` and `compare` together, on a small population and defective estimators."""

import html
import shutil

import numpy as np
import pytest
import xarray as xr

import popinfer
from popinfer import plots
from popinfer.results.storage import get_attribute
from popinfer.tasks.config import read_config
from popinfer.utils.errors import RunError

PLUGINS = """
import numpy as np
import popinfer


@popinfer.register("toy-grid")
class Grid(popinfer.PopulationEstimator):
    power: float = 1.0

    def infer(self, problem, rng):
        draws = problem.priors.sample(rng, 1500)
        log_weights = self.power * problem.log_likelihood(draws)
        weights = np.exp(log_weights - log_weights.max())
        chosen = rng.choice(1500, 1500, p=weights / weights.sum())
        size = weights.sum() ** 2 / np.sum(weights**2)
        return popinfer.Posterior({"alpha_chi": draws["alpha_chi"][chosen]}, size)


@popinfer.register("toy-broken")
class Broken(popinfer.PopulationEstimator):
    def infer(self, problem, rng):
        raise KeyError("<b>lost</b>")
"""


@pytest.fixture(scope="module")
def config(tmp_path_factory):
    path = tmp_path_factory.mktemp("plugins") / "toy_estimators.py"
    path.write_text(PLUGINS)
    return {
        "task": "population",
        "plugins": [str(path)],
        "simulation": {"events": 20, "samples": 100, "truth": {"alpha_chi": 3.0}},
        "model": [{"plugin": "beta-spin", "parameters": ["a_1"]}],
        "priors": {"alpha_chi": "Uniform(1, 8)", "beta_chi": 5.0},
        "estimator": [
            {"plugin": "toy-grid", "label": "sure", "power": 9.0},
            {"plugin": "toy-broken"},
            {"plugin": "toy-grid", "label": "right"},
        ],
    }


@pytest.fixture(scope="module")
def out(config, tmp_path_factory):
    output_directory = tmp_path_factory.mktemp("out")
    with pytest.raises(RunError, match="toy-broken failed"):
        popinfer.run(config, output_directory, quiet=True)
    return output_directory


def test_a_failed_method_is_reported_and_does_not_affect_other_results(out):
    assert list(xr.load_dataset(out / "comparison.nc")["method"].values) == ["sure", "right"]
    page = (out / "report.html").read_text(encoding="utf-8")
    assert "It failed and left no result: KeyError(&#39;&lt;b&gt;lost" in page


def test_the_report_includes_the_description_of_the_inputs(config, out):
    page = html.unescape((out / "report.html").read_text(encoding="utf-8"))
    assert "\n".join(popinfer.check(config)) in page


def test_a_result_credits_the_public_data_that_it_used(data, examples):
    citations = read_config(examples / "gwtc3_spin.toml").get_provenance()["citations"]
    assert any(citation.startswith("Data: LIGO-Virgo-KAGRA") for citation in citations)


def test_a_directory_is_plotted_in_its_reports_order(out):
    (legend,) = plots.bands(out).legends
    assert [text.get_text() for text in legend.texts][:2] == ["sure", "right"]


def test_plots_take_lists_and_dicts_of_paths_and_a_comparisons_directory(out, tmp_path):
    def get_labels(results):
        return [text.get_text() for text in plots.bands(results).legends[0].texts[:-1]]

    shutil.copy(out / "right.nc", tmp_path)
    paths = [tmp_path / "right.nc", out / "right.nc"]
    popinfer.compare(paths, tmp_path / "both")
    assert (
        get_labels(paths) == get_labels(tmp_path / "both") == [f"{path.parent.name}/right" for path in paths]
    )
    assert get_labels({"a": str(paths[0]), "b": out}) == ["a", "b/sure", "b/right"]
    assert len(get_labels([popinfer.read_result(path) for path in paths])) == 2
    with pytest.raises(popinfer.UserError, match="not int"):
        get_labels([3])


@pytest.mark.long
def test_a_calibration_resolves_a_later_comparison(config, out):
    paths = [out / "sure.nc", out / "right.nc"]
    assert get_attribute(popinfer.compare(paths).comparison, "verdict")[0].startswith("Trust none")
    calibration = popinfer.calibrate(config, 50, out, quiet=True)
    assert list(calibration["standing"].values) == ["not calibrated", "unreliable", "calibrated"]
    assert np.isnan(calibration["p_value"][1]).all()

    compared = popinfer.compare([out])
    for comparison in (compared.comparison, xr.load_dataset(out / "comparison.nc")):
        standings = comparison["standing"].sel({"method": ["sure", "right"]})
        assert list(standings.values) == ["failed calibration", "trusted"]
    for text in (repr(compared), compared._repr_html_(), (out / "report.html").read_text(encoding="utf-8")):
        assert "Trust right: it converged and passed calibration." in text
        assert "too narrow" in text
