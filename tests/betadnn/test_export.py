import numpy as np
import pandas as pd
import pytest
import xarray as xr

import popinfer
from popinfer.export import export_result
from popinfer.posterior import Posterior
from popinfer.priors import parse_prior
from popinfer.results.storage import read_result, to_tree, write_result
from popinfer.utils.errors import UserError
from tests.betadnn.reference import make_config

PRIORS = {
    "a": "Gaussian(1, 2)",
    "b": "TruncatedGaussian(1, 2, 0, 3)",
    "c": "LogUniform(1, 5)",
    "d": "LogNormal(0, 1)",
    "e": "Beta(2, 3)",
    "f": "Categorical(3)",
    "theta_jn": "Sine()",
    "dec": "Cosine()",
    "chi_1": "AlignedSpin(a_prior=Uniform(0, 0.05))",
    "mass_ratio": "UniformInComponentsMassRatio(0.3, 1)",
    "luminosity_distance": "UniformSourceFrame(10, 500)",
}


@pytest.fixture(scope="module")
def result_path(tmp_path_factory):
    estimator = {"plugin": "beta-dnn", "label": "=1+1", "effective_samples": 300}
    table = make_config(estimator, simulation={"events": 6, "samples": 200}, store={"event_posteriors": True})
    (tree,) = popinfer.run(table, quiet=True).values()
    path = tmp_path_factory.mktemp("export") / "result.nc"
    write_result(tree, path)
    return path


def save_posterior(posterior, directory):
    write_result(to_tree(posterior), directory / "result.nc")
    return directory / "result.nc"


def read_draws(path, name):
    return read_result(path)[f"posterior/{name}"].values.ravel()


def test_csv_keeps_every_digit(result_path, cli, tmp_path):
    assert cli("export", result_path, "--out", "draws.csv").returncode == 0
    table = pd.read_csv(tmp_path / "draws.csv")
    np.testing.assert_allclose(table["alpha_chi"], read_draws(result_path, "alpha_chi"), rtol=1e-14)
    assert {"beta_chi", "mu_chi", "amax", "log_likelihood"} <= set(table)


def test_csv_escapes_formula_like_labels(result_path, tmp_path):
    labels = ["=1+1", "+x", "-x", "@SUM(A1)", "a,b", "a;=2", 'say "α"']
    paths = [tmp_path / f"{index}.nc" for index in range(len(labels))]
    for label, path in zip(labels, paths, strict=True):
        tree = read_result(result_path)
        tree.attrs["label"] = label
        write_result(tree, path)
    write_result(popinfer.compare(paths).comparison, tmp_path / "comparison.nc")
    export_result(tmp_path / "comparison.nc", "csv", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv").query("parameter == 'alpha_chi'")
    assert list(table["method"]) == [f"'{label}" for label in labels[:4]] + labels[4:]
    np.testing.assert_allclose(table["median"], np.median(read_draws(result_path, "alpha_chi")))
    assert '"a;=2"' in (tmp_path / "table.csv").read_text("utf-8")


@pytest.mark.parametrize("suffix", ["json", "hdf5"])
def test_bilby_reads_the_result(result_path, tmp_path, suffix):
    import bilby

    export_result(result_path, "bilby", tmp_path / f"result.{suffix}")
    result, tree = bilby.read_in_result(str(tmp_path / f"result.{suffix}")), read_result(result_path)
    np.testing.assert_array_equal(result.posterior["beta_chi"], read_draws(result_path, "beta_chi"))
    np.testing.assert_allclose(result.posterior["log_prior"], -2 * np.log(9))
    assert result.label == "=1+1"
    assert list(result.search_parameter_keys) == ["alpha_chi", "beta_chi"]
    assert (result.priors["alpha_chi"].maximum, result.priors["amax"].peak) == (10, 1)
    assert result.log_evidence == tree.attrs["log_evidence"]
    assert result.injection_parameters["alpha_chi"] == tree["truth/alpha_chi"]
    assert result.meta_data["popinfer"]["config"] == tree.attrs["config"]
    assert [path.name for path in tmp_path.iterdir()] == [f"result.{suffix}"]


def test_bilby_gets_the_same_priors(rng, tmp_path):
    import bilby

    priors = {name: parse_prior(text, name) for name, text in PRIORS.items()}
    columns = {name: prior.sample(rng, 50) for name, prior in priors.items()}
    texts = {name: repr(prior) for name, prior in priors.items()} | {"mass_1": "Constraint(1, 2)"}
    posterior = Posterior(columns, 50, diagnostics={"priors": texts})
    export_result(save_posterior(posterior, tmp_path), "bilby", tmp_path / "result.json")
    expected = bilby.read_in_result(str(tmp_path / "result.json")).priors
    for name, prior in priors.items():
        np.testing.assert_allclose(
            expected[name].ln_prob(columns[name]), prior.log_prob(columns[name]), atol=0.01
        )
    assert expected.constraint_keys == ["mass_1"]


def test_popsummary_reads_the_result(result_path, tmp_path):
    from popsummary import PopulationResult
    from scipy import stats

    (tmp_path / "result.h5").write_text("an older file")
    export_result(result_path, "popsummary", tmp_path / "result.h5", force=True)
    file, tree = PopulationResult(str(tmp_path / "result.h5")), read_result(result_path)
    shapes = file.get_hyperparameter_samples(hyperparameters=["alpha_chi", "beta_chi"])
    np.testing.assert_array_equal(shapes[:, 1], read_draws(result_path, "beta_chi"))
    assert list(file.get_metadata("model_names")) == ["beta-spin"]

    (spins,), densities, mapping = file.get_rates_on_grids("a_1", return_attributes=True)
    alpha, beta = shapes[mapping["hyperparameter_sample_idx_map"]].T[:, :, None]
    np.testing.assert_allclose(densities, stats.beta.pdf(spins, alpha, beta), rtol=0.02, atol=1e-3)

    events = tree["event_posteriors"]
    name, row = str(events["event"].values[2]), int(events["posterior_index"][0])
    samples = file.get_reweighted_event_samples(name, None, [row], use_hyperparameter_sample_idx_map=True)
    np.testing.assert_array_equal(samples.ravel(), events["a_1"].values[2, : samples.size])


def test_an_unconverged_result_warns(tmp_path):
    result = save_posterior(Posterior({"x": np.ones(3)}, 3, problems=["Too short."]), tmp_path)
    with pytest.warns(match="not converged"):
        export_result(result, "csv", tmp_path / "draws.csv")


@pytest.mark.parametrize(
    ("format", "name", "cause"),
    [
        ("bilbi", "a.json", "Did you mean 'bilby'"),
        ("bilby", "a.txt", ".json or .hdf5"),
        ("csv", "a.json", "--format"),
        ("csv", "result.nc", "the result itself"),
        ("csv", ".", "directory"),
        ("popsummary", "a.h5", "one event"),
    ],
)
def test_invalid_arguments_raise_and_write_nothing(tmp_path, format, name, cause):
    result = save_posterior(Posterior({"x": np.ones(3)}, 3), tmp_path)
    with pytest.raises(UserError, match=cause):
        export_result(result, format, tmp_path / name)
    assert list(tmp_path.iterdir()) == [result]


def test_result_without_draws_raises(tmp_path):
    write_result(xr.DataTree(), tmp_path / "comparison.nc")
    with pytest.raises(UserError, match="no posterior"):
        export_result(tmp_path / "comparison.nc", "csv", tmp_path / "draws.csv")


def test_latex_has_rounded_macros_and_keeps_labels_as_text(tmp_path):
    draws = {
        "radius_1p4": np.linspace(11, 13, 2001),
        "f_1": np.linspace(0, 2e-9, 2001),
        "f1": np.arange(2001.0),
    }
    tree = to_tree(Posterior(draws, 2001))
    tree.attrs["label"] = "run}\n\\input 2"
    tree["posterior"].variables["f1"].attrs["long_name"] = "\\input{x} 5% & χ_{$eff}"
    write_result(tree, tmp_path / "result.nc")
    export_result(tmp_path / "result.nc", "latex", tmp_path / "numbers.tex")
    text = (tmp_path / "numbers.tex").read_text()
    assert r"\newcommand{\popinferRunInputTwoRadiusOnePFour}{\ensuremath{{12.00}^{+0.90}_{-0.90}}}" in text
    assert r"\newcommand{\popinferRunInputTwoFOneMedian}{\ensuremath{1.000\times10^{-9}}}" in text
    assert r"{}R\textsubscript{1.4} & \popinferRunInputTwoRadiusOnePFour & km \\" in text
    assert (
        r"{}\textbackslash{}input\{x\} 5\% \& $\chi$\textsubscript{\$eff} & \popinferRunInputTwoFOneX &"
        in text
    )
