"""Frames, weights, sample counts, choosing events, and invalid samples."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import popinfer
from popinfer.catalog import CatalogConfig
from tests.catalog.helpers import FLAT_SPIN, SEVEN, assert_rejected, catalog, simulate_binary, write_csv

TIDES = {"lambda_1": "Uniform(0, 5000)"}


def compute_spin_log_likelihood(table):
    config = {
        "task": "population",
        "catalog": table,
        "model": [{"plugin": "beta-spin", "parameters": ["a_1"]}],
    }
    return popinfer.likelihood(config)({"alpha_chi": np.array([2.0]), "beta_chi": np.array([5.0])})[0]


def test_each_event_is_averaged_over_all_its_samples(tmp_path, rng):
    events = [rng.random(size) for size in (50, 5000, 1)]
    files = [write_csv(tmp_path / f"{index}.csv", {"a_1": spins}) for index, spins in enumerate(events)]
    expected = sum(np.log(stats.beta(2, 5).pdf(spins).mean()) for spins in events)
    assert compute_spin_log_likelihood({"files": files, "prior": FLAT_SPIN}) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("column", ["weight", "Weights", "log_weight", "w"])
def test_a_weight_counts_as_repeats(column, rng):
    spins, repeats = rng.random(60), rng.integers(0, 4, 60)
    with np.errstate(divide="ignore"):
        weights = np.log(repeats) - 900 if column == "log_weight" else 0.37 * repeats
    table = {"samples": [{"a_1": spins, column: weights}], "prior": FLAT_SPIN}
    named = {"weights": "w"} if column == "w" else {}
    density = stats.beta(2, 5).pdf
    assert compute_spin_log_likelihood(table | named) == pytest.approx(
        np.log(density(spins.repeat(repeats)).mean()), abs=1e-5
    )
    unweighted = {"ignore_columns": ["w"]} if column == "w" else {"weights": False}
    assert compute_spin_log_likelihood(table | unweighted) == pytest.approx(
        np.log(density(spins).mean()), abs=1e-5
    )


def test_the_prior_is_finite_at_the_bounds():
    event = {"a_1": [0, 1, 0.5], "tilt_1": [0, 1, np.pi], "lambda_1": [0, 5000, 1], "mass_ratio": [1, 1, 0.5]}
    event |= {"a_2": [0, 1, 0], "tilt_2": [0, 1, 1]}
    prior = FLAT_SPIN | TIDES | {"tilt_1": "Sine()", "preset": "GWTC-1"}
    for requested in (["a_1", "cos_tilt_1", "lambda_1"], ["chi_1"], ["chi_eff"]):
        assert np.isfinite(catalog(samples=[event], prior=prior).table(requested).log_prior).all()
    assert np.isfinite(compute_spin_log_likelihood({"samples": [event], "prior": FLAT_SPIN}))


@pytest.mark.parametrize("storage", ["csv", "memory"])
@pytest.mark.parametrize(
    ("column", "value", "fragments"),
    [
        ("a_1", 1.2, "physical range"),
        ("a_1", -0.1, "physical range"),
        ("a_1", np.nan, "finite"),
        ("lambda_1", np.inf, "finite"),
        ("lambda_1", -1, "physical range"),
        ("lambda_1", 6000, "stated prior"),
        ("prior", 0, "not positive"),
        ("prior", -1, "not positive"),
        ("prior", np.nan, "finite"),
        ("weight", -1, "physical range"),
        ("weight", np.nan, "finite"),
    ],
)
def test_an_invalid_sample_is_reported_by_event_and_column(column, value, fragments, storage, tmp_path, rng):
    frame = pd.DataFrame({"event": np.repeat(["GW1", "GW2", "GW3"], 100), "a_1": rng.random(300)})
    frame = frame.assign(lambda_1=rng.uniform(0, 5000, 300), prior=1.0, weight=1.0)
    frame.loc[106, column] = value
    frame.to_csv(tmp_path / "all.csv", index=False, na_rep="nan")
    source = {"files": [tmp_path / "all.csv"]} if storage == "csv" else {"samples": frame}
    events = CatalogConfig.from_table(source | {"prior": TIDES | {"coordinates": ["a_1"]}}).load()
    assert_rejected(lambda: events.table(["a_1", "lambda_1"]), "event 'GW2', sample 7", column, fragments)


def test_a_masked_value_is_rejected():
    events = catalog(samples=[{"a_1": np.ma.array([0.1, 0.2], mask=[0, 1])}], prior=FLAT_SPIN)
    assert_rejected(lambda: events.table(["a_1"]), "sample 2", "a_1")


def test_a_frame_is_never_guessed():
    event = {"mass_1": [30.0, 33.0], "redshift": [0.5, 0.1]}

    def load_source_masses(columns=event, **table):
        return list(catalog(samples=[columns], **table).samples(["mass_1_source"]).columns["mass_1_source"])

    assert_rejected(load_source_masses, "mass_1", 'frame = "source"')
    assert load_source_masses(frame="source") == [30, 33]
    assert load_source_masses(frame="detector") == pytest.approx([20, 30])
    assert load_source_masses(event | {"mass_1_source": [20.0, 30.0]}, frame="source") == [20, 30]
    # gwpopulation's names
    assert load_source_masses(event | {"mass_1_detector": [45.0, 36.3]}, frame="source") == [30, 33]
    assert_rejected(lambda: load_source_masses(event | {"mass_2_detector": [9.0, 9.0]}), "frame")


def test_unordered_masses_are_reported():
    events = catalog(samples=[{"mass_1_source": [9.0, 5.0], "mass_2_source": [5.0, 9.0]}])
    assert_rejected(lambda: events.samples(["mass_ratio"]), "sample 2", "heavier")


def test_two_spellings_of_a_column_must_agree():
    assert_rejected(lambda: catalog(samples=[{"a_1": [0.1], "A_1": [0.2]}]).samples(["a_1"]), "a_1 and A_1")
    assert catalog(samples=[{"dist": [9.0], "distance": [9.0]}]).samples(["luminosity_distance"])


def test_each_group_has_a_separate_frame_and_prior(tmp_path, rng):
    first, second = simulate_binary(rng), simulate_binary(rng)
    stated = {"frame": "detector", "prior": {"preset": "GWTC-3-cosmo"}}
    expected = [catalog(samples=[event], **stated).table(SEVEN) for event in (first, second)]
    converted = {k.removesuffix("_source"): v for k, v in expected[1].columns.items()}
    converted["pdf"] = np.exp(expected[1].log_prior)
    group = {
        "files": [write_csv(tmp_path / "b.csv", converted)],
        "frame": "source",
        "prior": {"column": "pdf"},
    }
    table = catalog(write_csv(tmp_path / "a.csv", first), **stated, group=[group]).table(SEVEN)
    assert table.log_prior == pytest.approx(np.concatenate([part.log_prior for part in expected]))
    assert table.columns["mass_1_source"][200:] == pytest.approx(converted["mass_1"])

    del group["frame"]
    assert_rejected(
        lambda: catalog(tmp_path / "a.csv", **stated, group=[group]).table(SEVEN), "[catalog.group]"
    )
    assert_rejected(lambda: catalog(frame="source", group=[group]), "frame", "each [[catalog.group]]")


def test_events_are_chosen_by_name_or_pattern(rng):
    names = ["GW150914", "GW190412", "GW190521", "GW[1]", "GW200129"]
    events = {name: {"a_1": rng.random(5 + index)} for index, name in enumerate(names)}
    table = catalog(samples=events, events=["GW19*", "GW[1]", "GW150914"], exclude="GW190412").samples(
        ["a_1"]
    )
    kept = ["GW150914", "GW190521", "GW[1]"]
    assert list(table.names) == kept
    assert np.array_equal(table.columns["a_1"], np.concatenate([events[name]["a_1"] for name in kept]))
    assert_rejected(lambda: catalog(samples=events, exclude=["GW150941"]), "Did you mean 'GW150914'")
    assert_rejected(lambda: catalog(samples=events, exclude=["*"]), "every event is excluded")


def test_an_event_never_counts_twice(tmp_path, rng):
    spins = rng.random(20)
    runs = [write_csv(tmp_path / f"GW150914_{run}.csv", {"a_1": rng.random(9)}) for run in ("old", "new")]
    assert_rejected(lambda: catalog(*runs), "'GW150914' is listed twice")
    assert catalog(*runs, names=["one", "two"]).names == ["one", "two"]
    copies = {"samples": [{"a_1": spins}, {"a_1": spins[::-1]}], "prior": FLAT_SPIN}
    assert_rejected(lambda: catalog(**copies).table(["a_1"]), "same samples")
    assert_rejected(lambda: catalog(samples=[{"lambda_1": spins}] * 2).event("event_0"), "same samples")
    assert len(catalog(**copies, allow_copies=True).table(["a_1"])) == 2


def test_changed_samples_change_the_stored_config():
    def serialize(value):
        return CatalogConfig(samples=[{"a_1": [0.1, value]}]).model_dump()["samples"]

    assert serialize(0.2) == serialize(0.2) != serialize(0.3)


@pytest.mark.parametrize(
    ("table", "fragments"),
    [
        ({"prior": {"colum": "prior"}}, "Did you mean 'column'"),
        ({"prior": {"a_11": "Uniform(0, 1)"}}, "Did you mean 'a_1'"),
        ({"prior": {"column": "pdf"}}, "unknown column 'pdf'"),
        ({"prior": {"column": "a_1", "preset": "GWTC-1"}}, "not both"),
        ({"weights": "wt"}, "unknown column 'wt'"),
        ({"format": "tabel"}, "Did you mean 'table'"),
        ({"names": ["a", "b"]}, "2 names for 1 files"),
    ],
)
def test_a_config_error_is_reported(table, fragments, tmp_path):
    assert_rejected(lambda: catalog(write_csv(tmp_path / "e.csv", {"a_1": [0.5]}), **table), fragments)
