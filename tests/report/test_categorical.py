import numpy as np
import pytest
import xarray as xr
from matplotlib.figure import Figure

from popinfer import UserError, plots
from popinfer.comparison import compare_results
from tests.report.test_report import capture_summary, make_report
from tests.report.toys import stored


def make_result(names, weights, rng, **fields):
    probabilities = np.array(weights) / np.sum(weights)
    with np.errstate(divide="ignore"):
        variables = {
            "probability": ("eos_index", probabilities),
            "log_evidence": ("eos_index", np.log(weights)),
        }
    table = xr.Dataset(variables, {"eos_index": np.arange(len(names)), "name": ("eos_index", names)})
    draws = {"eos_index": rng.choice(len(names), 200, p=probabilities), "mmin": rng.random(200)}
    return stored(draws, groups={"tables/eos_index": table}, **fields)


def get_rows(text):
    return [line.split() for line in text.splitlines()]


def test_categories_are_bars_by_name_with_their_evidence(rng, tmp_path):
    result = make_result(["H4", "$<b>$", "SLY"], [1, 0, 4], rng, truth={"eos_index": 0})
    text = capture_summary({"a": result})
    assert ["SLY", "█" * 16, "0.8", "1.39"] in get_rows(text)
    assert ["H4", "(true)", "█" * 4, "0.2", "0.00"] in get_rows(text)
    assert ["$<b>$", "0", "−∞"] in get_rows(text)
    axes = Figure().subplots()
    plots.probabilities(result, ax=axes)
    assert [text.get_text() for text in axes.get_yticklabels()] == ["SLY", "H4 (true)", r"\$<b>\$"]
    assert [bar.get_width() for bar in axes.patches] == [0.8, 0.2, 0]
    assert [text.get_text() for text in axes.texts] == ["ln Z = 1.39", "ln Z = 0.00", "ln Z = −∞"]
    assert make_report(tmp_path, {"a": result})[1] == ["probabilities-eos_index", "corner"]


def test_a_categorical_parameter_is_never_treated_as_continuous(rng):
    result = make_result(["H4", "SLY"], [1, 1], rng)
    assert "eos_index" not in capture_summary({"a": result})
    assert len(plots.corner(result).axes) == len(plots.intervals(result).axes) == 1
    assert list(compare_results({"a": result, "b": result})["parameter"]) == ["mmin"]
    with pytest.raises(UserError, match=r"plots\.probabilities"):
        plots.corner(result, ["eos_index"])


def test_a_large_set_shows_the_most_probable_and_the_true_category(rng):
    result = make_result(
        [f"t{index}" for index in range(5000)], np.arange(1.0, 5001), rng, truth={"eos_index": 7}
    )
    labels = [text.get_text() for text in plots.probabilities(result).axes[0].get_yticklabels()]
    assert labels == [*(f"t{index}" for index in range(4999, 4969, -1)), "t7 (true)"]
    assert "of 5,000 are shown; the others have a total probability of 0.988." in capture_summary(
        {"a": result}
    )


def test_results_are_matched_by_name_and_equal_names_stay_distinct(rng):
    results = {"a": make_result(["x", "y"], [1, 3], rng), "b": make_result(["z", "z", "x"], [1, 3, 6], rng)}
    (axes,) = plots.probabilities(results).axes
    assert [text.get_text() for text in axes.get_yticklabels()] == ["y", "x", "z (1)", "z (0)"]
    assert [bar.get_width() for bar in axes.patches] == [0.75, 0.25, 0, 0, 0, 0.6, 0.3, 0.1]
    assert ["z", "(0)", "b", "██▏", "0.1", "0.00"] in get_rows(capture_summary(results))


def test_a_table_stored_by_version_0_2_0_is_shown(rng):
    table = xr.Dataset(
        {"name": ("eos_index", ["SLY", "H4"]), "probability": ("eos_index", [0.8, 0.2])},
        {"eos_index": [1, 0]},
    )
    result = stored({"eos_index": np.array([0, 1, 1, 1, 1])}, groups={"tables/eos_index": table})
    assert ["H4", "█" * 4, "0.2"] in get_rows(capture_summary({"a": result}))


def test_a_categorical_prior_without_a_table_is_shown_by_its_draws():
    result = stored({"model": np.array([0, 2, 2, 2, 2])}, diagnostics={"priors": {"model": "Categorical(3)"}})
    assert ["2", "█" * 16, "0.8"] in get_rows(capture_summary({"a": result}))
