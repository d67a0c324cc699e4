"""One event never counts twice, and distinct events are never reported as duplicates."""

import numpy as np
import pytest
from astropy.time import Time
from scipy import stats

from popinfer import UserError
from popinfer.catalog import CatalogConfig, duplicates
from popinfer.catalog.event_names import SHORT_NAME_TIMES, check_event_names
from popinfer.catalog.table import SampleTable


def make_table(events, log_weights=None):
    """From an array (row, column) for each event."""
    offsets = np.cumsum([0, *map(len, events)])
    rows = np.concatenate(events).astype(float).reshape(offsets[-1], -1)
    columns = {f"x{index}": np.ascontiguousarray(values) for index, values in enumerate(rows.T)}
    log_weights = np.zeros(len(rows)) if log_weights is None else np.concatenate(log_weights)
    return SampleTable(
        [f"e{i}" for i in range(len(events))], offsets, columns, log_weights, np.zeros(len(rows))
    )


def simulate_events(rng, event_count, row_count, column_count):
    return list(
        rng.normal(
            rng.uniform(0.3, 0.7, (event_count, 1, column_count)), 0.1, (event_count, row_count, column_count)
        )
    )


@pytest.mark.parametrize(
    "names",
    [
        ("GW150914", "GW150914_095045"),
        ("GW190521_030229", "GW190521"),
        ("GW200115", "GW200115_042309"),
        ("GW190814_211038", "GW190814_211039"),
        ("LVT151012", "GW151012_095443-v1"),
        ("GW170817", "gw170817_lowspin"),
        ("Event_7", "event_7"),
    ],
)
def test_two_names_of_one_event_are_rejected(tmp_path, rng, names):
    with pytest.raises(UserError, match=r"in first\.h5 and .* in second\.h5"):
        check_event_names(dict(zip(names, ["first.h5", "second.h5"], strict=True)))
    paths = [tmp_path / f"{name}.csv" for name in names]
    for path in paths:
        np.savetxt(path, rng.random(30), header="a_1", comments="")
    with pytest.raises(UserError) as error:
        CatalogConfig(files=paths).load()
    assert all(path.name in str(error.value) for path in paths)


def test_distinct_events_of_one_day_are_kept(rng):
    names = ["GW190521", "GW190521_074359", "GW190828_063405", "GW190828_065509", "GW170817A"]
    names += ["GW170817_injection_1", "GW170817_injection_2"]
    assert CatalogConfig(samples={name: {"a_1": rng.random(30)} for name in names}).load().names == names


@pytest.mark.parametrize("gps_time", [1126259462.4, 1167559936.6, 1187008882.4, 1240215503.0, 1242442967.4])
def test_short_names_have_their_utc_times(gps_time):
    utc = Time(gps_time, format="gps").utc
    assert SHORT_NAME_TIMES[utc.strftime("%y%m%d")] == utc.strftime("%H%M%S")


COPIES = {
    "shuffled": lambda rows, rng: rng.permutation(rows),
    "every seventh": lambda rows, rng: rows[3::7],
    "random subset": lambda rows, rng: rng.permutation(rows)[:40],
    "float32 subset": lambda rows, rng: rng.permutation(rows)[:100].astype(np.float32),
    "resampled": lambda rows, rng: rng.choice(rows, len(rows)),
    "2 decimals": lambda rows, rng: rows.round(2),
    "2 decimals, shuffled": lambda rows, rng: rng.permutation(rows).round(2),
    "6 decimals, shuffled": lambda rows, rng: rng.permutation(rows).round(6),
    "3 decimals, every third": lambda rows, rng: rows[::3].round(3),
    "3 decimals, first rows": lambda rows, rng: rows[:100].round(3),
}


@pytest.mark.parametrize("column_count", [1, 4])
@pytest.mark.parametrize("kind", COPIES)
def test_a_copy_is_found_among_many_events(rng, kind, column_count):
    events = simulate_events(rng, 1000, 500, column_count)
    with pytest.raises(UserError, match="'e17' and 'e1000' have the same samples"):
        duplicates.check_duplicate_samples(make_table([*events, COPIES[kind](events[17], rng)]))


@pytest.mark.parametrize(("event_count", "column_count", "decimals"), [(20, 1, 5), (300, 4, 2)])
def test_a_rounded_random_subset_is_found_in_derived_columns(rng, event_count, column_count, decimals):
    events = simulate_events(rng, event_count, 500, column_count)
    events.insert(0, rng.permutation(events[4])[:200].round(decimals))
    with pytest.raises(UserError, match=r"exclude = \['e0'\]"):
        duplicates.check_duplicate_samples(make_table([np.cos(rows) for rows in events]))


@pytest.mark.parametrize("decimals", [1, 2, 16])
@pytest.mark.parametrize(("row_count", "column_count"), [(20, 1), (300, 1), (300, 3)])
def test_independent_samples_of_one_posterior_are_kept(rng, monkeypatch, decimals, row_count, column_count):
    comparisons, is_copy = [], duplicates.is_copy
    monkeypatch.setattr(duplicates, "is_copy", lambda *pair: comparisons.append(pair) or is_copy(*pair))
    duplicates.check_duplicate_samples(
        make_table(rng.beta(2, 5, (1000, row_count, column_count)).round(decimals))
    )
    assert 0 < len(comparisons) < 1000


def test_events_on_a_common_grid_are_kept_unless_their_weights_agree(rng):
    means, quantiles = rng.uniform(0.3, 0.7, 500), stats.norm.ppf(np.linspace(0.01, 0.99, 200))
    for deviates in (quantiles, rng.permutation(quantiles)):
        duplicates.check_duplicate_samples(make_table([mean + 0.1 * deviates for mean in means]))
    duplicates.check_duplicate_samples(
        make_table([np.linspace(mean - 0.1, 0.9, rng.integers(50, 500)) for mean in means])
    )
    grid = rng.random(200)
    log_weights = [stats.norm.logpdf(grid, mean, 0.1) for mean in means]
    duplicates.check_duplicate_samples(make_table([grid] * 500, log_weights))
    with pytest.raises(UserError, match="same samples"):
        duplicates.check_duplicate_samples(
            make_table([grid, grid[::2]], [log_weights[0], log_weights[0][::2]])
        )


@pytest.mark.parametrize("name", ["gwtc3_bbh_69events.h5", "gwtc3_bbh_69events_3194samples.h5"])
def test_the_events_of_gwtc3_are_distinct(data, name):
    catalog = CatalogConfig(files=[data / "bbh" / name], frame="source").load()
    for columns in (["a_1"], ["cos_tilt_2"], ["mass_1_source", "mass_ratio", "redshift"]):
        duplicates.check_duplicate_samples(catalog.samples(columns))
    assert len(catalog) == 69
