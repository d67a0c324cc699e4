"""Every column of a generic table is used, known to be irrelevant, or refused."""

import tomllib

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from astropy import units
from astropy.table import QTable

from popinfer import UserError
from popinfer.catalog import CatalogConfig, SelectionConfig
from tests.catalog.helpers import assert_rejected, catalog, to_records, write_csv, write_hdf5

RNG = np.random.default_rng(5)
SIZE = 60
SPINS, WEIGHTS = RNG.random(SIZE), RNG.random(SIZE)
NAMES = np.tile(["GW3", "GW1", "GW2"], SIZE // 3)
FOUND = SPINS > 0.4
FORMATS = ["csv", "npz", "npy", "hdf5", "hdf5 records", "netcdf", "DataFrame"]


def write_source(format, columns, directory, key="files"):
    """The config keys that give these columns in this format."""
    path = directory / f"table.{format.split()[0]}"
    as_bytes = {name: v.astype("S") if v.dtype.kind == "U" else v for name, v in columns.items()}
    match format:
        case "DataFrame":
            return {"samples": pd.DataFrame(columns)}
        case "csv":
            write_csv(path, columns)
        case "npz":
            np.savez(path, **columns)
        case "npy":
            np.save(path, to_records(columns))
        case "hdf5":
            write_hdf5(path, as_bytes)
        case "hdf5 records":
            write_hdf5(path, {"samples": to_records(as_bytes)})
        case "netcdf":
            xr.Dataset({name: ("sample", values) for name, values in columns.items()}).to_netcdf(path)
    return {key: path}


def load_catalog(parameters=(), **table):
    return CatalogConfig.from_table(table).load(parameters)


def count_found(columns, **table):
    source = {"samples": {"a_1": SPINS, "prior": np.ones(SIZE), **columns}, "total_generated": SIZE}
    return len(SelectionConfig.from_table(source | table).load())


def assert_three_events(events):
    assert events.names == ["GW3", "GW1", "GW2"]
    assert np.array_equal(events.samples(["a_1"]).columns["a_1"], SPINS.reshape(-1, 3).T.ravel())


@pytest.mark.parametrize("format", FORMATS)
def test_name_and_sample_weight_are_used(format, tmp_path):
    events = load_catalog(
        **write_source(format, {"name": NAMES, "a_1": SPINS, "sample_weight": WEIGHTS}, tmp_path)
    )
    assert_three_events(events)
    expected = WEIGHTS.reshape(-1, 3) / WEIGHTS.reshape(-1, 3).sum(axis=0)
    assert np.exp(events.samples(["a_1"]).log_weights) == pytest.approx(expected.T.ravel())


@pytest.mark.parametrize("format", FORMATS)
def test_unknown_columns_are_rejected_with_lines_that_resolve_them(format, tmp_path):
    source = write_source(format, {"object": NAMES, "a_1": SPINS, "w": WEIGHTS}, tmp_path)
    with pytest.raises(UserError, match="'w', 'object'") as error:
        load_catalog(**source)
    keys = tomllib.loads("\n".join(line for line in str(error.value).splitlines() if line.startswith(" ")))
    assert keys == {"rename": {"w": "NAME", "object": "NAME"}, "ignore_columns": ["w", "object"]}
    unweighted = load_catalog(**source, rename={"object": "event"}, ignore_columns=["w"])
    assert_three_events(unweighted)
    assert np.exp(unweighted.samples(["a_1"]).log_weights) == pytest.approx(3 / SIZE)
    weighted = load_catalog(**source, rename={"object": "event", "w": "weight"}).samples(["a_1"])
    assert np.exp(weighted.log_weights[0]) == pytest.approx(WEIGHTS[0] / WEIGHTS[::3].sum())


@pytest.mark.parametrize("name", ["logwt", "ln_weight", "posterior_weight", "Sample Weight"])
def test_weight_spellings(name, tmp_path):
    column = np.log(WEIGHTS) - 300 if name.startswith("l") else WEIGHTS
    table = catalog(write_csv(tmp_path / "e.csv", {"a_1": SPINS, name: column})).samples(["a_1"])
    assert np.exp(table.log_weights) == pytest.approx(WEIGHTS / WEIGHTS.sum())


def test_a_misspelt_rename_is_reported_by_the_files_label(tmp_path):
    path = write_csv(tmp_path / "e.csv", {"a_1": SPINS, "w": WEIGHTS})
    assert_rejected(lambda: catalog(path, rename={"w": "wieght"}), 'rename = { "w" = "NAME" }')


def test_event_names_within_a_named_event_are_rejected():
    frames = {key: pd.DataFrame({"a_1": SPINS, "name": NAMES}) for key in ("O2", "O3")}
    assert_rejected(lambda: load_catalog(samples=frames), "'name'", "varies within one event")


def test_two_weight_columns_must_agree(tmp_path):
    columns = {"a_1": SPINS, "weight": WEIGHTS, "logwt": np.log(WEIGHTS) + 7}
    assert catalog(write_csv(tmp_path / "a.csv", columns)).counts == [SIZE]
    path = write_csv(tmp_path / "b.csv", columns | {"logwt": SPINS})
    assert_rejected(lambda: catalog(path), "'weight' and 'logwt'", "ignore_columns")
    table = catalog(path, weights="logwt").samples(["a_1"])
    assert np.exp(table.log_weights) == pytest.approx(np.exp(SPINS) / np.exp(SPINS).sum())


@pytest.mark.parametrize("options", [{}, {"sep": " "}, {"sep": "\t"}, {"index_label": False}, None], ids=str)
def test_an_unnamed_index_of_event_names_divides_the_table(options, tmp_path):
    frame = pd.DataFrame({"a_1": SPINS}, index=NAMES)
    if options is None:
        assert_three_events(load_catalog(samples=frame))
    else:
        frame.to_csv(tmp_path / "all.txt", **options)
        assert_three_events(catalog(tmp_path / "all.txt"))


def test_concatenated_frames_keep_their_keys(tmp_path):
    frame = pd.concat({name: pd.DataFrame({"a_1": SPINS[name == NAMES]}) for name in NAMES[:3].tolist()})
    assert_three_events(load_catalog(samples=frame))
    frame.to_csv(tmp_path / "all.csv")
    assert_three_events(catalog(tmp_path / "all.csv"))


@pytest.mark.parametrize("column", ["id", "simulation_id", ""])
def test_repeated_numbers_may_be_events_so_are_rejected(column, tmp_path):
    path = write_csv(tmp_path / "e.csv", {column: np.arange(SIZE) % 3, "a_1": SPINS})
    assert_rejected(lambda: catalog(path), repr(column or "Unnamed: 0"), "rename")
    assert catalog(path, rename={column or "Unnamed: 0": "event"}).names == ["0", "1", "2"]


@pytest.mark.parametrize("coordinates", [True, False])
def test_a_netcdf_dimension_is_not_flattened_into_one_event(coordinates, tmp_path):
    labels = {"source": NAMES[:3]} if coordinates else {}
    xr.Dataset({"a_1": (("source", "sample"), SPINS.reshape(3, -1))}, labels).to_netcdf(tmp_path / "e.nc")
    assert_rejected(lambda: catalog(tmp_path / "e.nc"), "'source'")
    assert list(catalog(tmp_path / "e.nc", rename={"source": "event"}).counts) == [20] * 3


def test_an_event_may_be_named_like_a_comment(tmp_path):
    path = write_csv(tmp_path / "e.csv", {"event": ["#3", "2", "#3", "#10"], "a_1": SPINS[:4]})
    assert catalog(path).names == ["#3", "2", "#10"]
    assert list(catalog(path).counts) == [2, 1, 1]
    path = write_csv(tmp_path / "e.csv", {"event": ["GW1", "#GW1", "GW1"], "a_1": SPINS[:3]})
    assert_rejected(lambda: catalog(path), "line 3", "comment")


def test_a_column_that_a_model_or_prior_names_is_recognised(tmp_path):
    path = write_csv(tmp_path / "e.csv", {"a_1": SPINS, "kappa": WEIGHTS})
    assert_rejected(lambda: catalog(path), "'kappa'")
    for events in load_catalog(["kappa"], files=path), catalog(path, prior={"kappa": "Uniform(0, 1)"}):
        assert np.array_equal(events.samples(["kappa"]).columns["kappa"], WEIGHTS)


def test_tables_of_the_usual_programs_need_no_key(tmp_path, bilby, data):
    posterior = bilby.read_in_result(data / "formats/bilby_injection_result.hdf5").posterior
    posterior.to_csv(tmp_path / "bilby.csv")
    pd.read_table(data / "formats/lalinference_bns_posterior_samples.dat").to_csv(tmp_path / "lal.csv")
    headers = {
        "rift": "m1 m2 a1x a1y a1z mc eta ra dec time phiorb incl psi distance Npts lnL neff mtotal q",
        "pycbc": "mass1 mass2 spin1_polar inclination polarization tc coa_phase loglikelihood H1_cplx_loglr",
        "pesummary": "mass_1 final_spin_non_evolved tilt_1_infinity_only_prec_avg network_33_multipole_snr "
        "H1_matched_filter_abs_snr recalib_H1_phase_3 psi_J viewing_angle inverted_mass_ratio L1_time",
    }
    for program, header in headers.items():
        write_csv(tmp_path / f"{program}.csv", {name: RNG.random(5) for name in header.split()})
    assert len(catalog(tmp_path / "*.csv")) == 5


@pytest.mark.parametrize("format", FORMATS)
def test_rift_weight_columns_are_never_ignored_silently(format, tmp_path):
    columns = {"event": NAMES, "a_1": SPINS, "lnL": np.log(WEIGHTS), "p": WEIGHTS, "ps": np.ones(SIZE)}
    source = write_source(format, columns, tmp_path)
    assert_rejected(lambda: load_catalog(**source), "exp(lnL) * p / ps", 'ignore_columns = ["p", "ps"]')
    resampled = load_catalog(**source, ignore_columns=["p", "ps"]).samples(["a_1"])
    assert np.exp(resampled.log_weights) == pytest.approx(3 / SIZE)


@pytest.mark.parametrize("format", ["hdf5", "netcdf"])
def test_each_event_group_has_separate_units(format, tmp_path):
    path, attributes = tmp_path / "all", {"A": {"units": "Gpc"}, "B": {"units": "kpc"}, "C": {}}
    if format == "netcdf":
        groups = {name: xr.Dataset({"dist": ("sample", [1.0, 2.0], a)}) for name, a in attributes.items()}
        xr.DataTree.from_dict(groups).to_netcdf(path)
    else:
        with h5py.File(path, "w") as file:
            for name, attribute in attributes.items():
                file.create_dataset(f"{name}/dist", data=[1.0, 2.0]).attrs.update(attribute)
    distances = catalog(path).samples(["luminosity_distance"]).columns["luminosity_distance"]
    assert distances == pytest.approx([1000, 2000, 0.001, 0.002, 1, 2])


@pytest.mark.parametrize("source", ["brackets", "suffix", "renamed", "netcdf", "hdf5", "astropy"])
def test_stated_units_are_converted(source, tmp_path):
    path, table = tmp_path / "e", {"files": tmp_path / "e"}
    dataset = xr.Dataset(
        {"distance": ("sample", SPINS, {"units": "Gpc"}), "ra": ("sample", 90 * SPINS, {"units": "deg"})}
    )
    match source:
        case "brackets":
            np.savetxt(path, np.c_[SPINS, 90 * SPINS], header="Luminosity Distance (Gpc)  RA [deg]")
        case "suffix":
            write_csv(path, {"distance_gpc": SPINS, "ra_deg": 90 * SPINS})
        case "renamed":
            write_csv(path, {"D [Gpc]": SPINS, "lon_deg": 90 * SPINS})
            table["rename"] = {"D": "luminosity_distance", "lon_deg": "ra"}
        case "netcdf":
            dataset.to_netcdf(path)
        case "hdf5":
            xr.DataTree.from_dict({"GW1": dataset}).to_netcdf(path)
        case "astropy":
            table = {"samples": [QTable({"distance": SPINS * units.Gpc, "ra": 90 * SPINS * units.deg})]}
    distance, ra = load_catalog(**table).samples(["luminosity_distance", "ra"]).columns.values()
    assert distance == pytest.approx(1000 * SPINS)
    assert ra == pytest.approx(np.pi / 2 * SPINS)


@pytest.mark.parametrize("suffix", ["npy", "npz", "txt", "csv"])
def test_a_file_without_a_header_is_read_with_columns(suffix, tmp_path):
    path, array = tmp_path / f"e.{suffix}", np.c_[SPINS, WEIGHTS]
    writers = {"npy": np.save, "npz": np.savez, "txt": np.savetxt}
    writers.get(suffix, lambda path, array: pd.DataFrame(array).to_csv(path, index=False))(path, array)
    assert_rejected(lambda: catalog(path), 'columns = ["NAME", "NAME"]')
    assert_rejected(lambda: catalog(path, columns=["a_1"]), "2 columns")
    table = catalog(path, columns=["a_1", "a_2"]).samples(["a_1", "a_2"])
    assert np.array_equal(np.column_stack(list(table.columns.values())), array)


def test_columns_may_not_contradict_a_header(tmp_path):
    path = write_csv(tmp_path / "e.csv", {"a_1": SPINS, "a_2": WEIGHTS})
    assert_rejected(lambda: catalog(path, columns=["a_2", "a_1"]), "header has 'a_1'")


def test_a_pickled_array_is_never_opened(tmp_path):
    np.save(tmp_path / "e.npy", np.array([{"a_1": 0.5}]))
    np.savez(tmp_path / "e.npz", a_1=np.array([0.5, None]))
    for name in ("e.npy", "e.npz"):
        assert_rejected(lambda name=name: catalog(tmp_path / name), "pickles")


@pytest.mark.parametrize("format", FORMATS)
def test_missed_injections_are_not_counted_as_found(format, tmp_path):
    columns = {"name": NAMES, "a_1": SPINS, "prior": np.ones(SIZE), "far_gstlal": np.where(FOUND, 0.1, 9)}
    table = write_source(format, columns, tmp_path, "injections") | {"total_generated": SIZE}
    assert_rejected(SelectionConfig.from_table(table).load, "far_gstlal", "far_threshold")
    injections = SelectionConfig.from_table(table | {"far_threshold": 1}).load()
    assert np.array_equal(injections.table(["a_1"]).columns["a_1"], SPINS[FOUND])


@pytest.mark.parametrize(
    ("columns", "threshold"),
    [
        ({"gstlal_far": np.where(FOUND, 0.1, 9)}, "far"),
        ({"ifar_pycbc_bbh": np.where(FOUND, 10, 0)}, "far"),
        ({"far": np.where(FOUND, 0.1, -1)}, "far"),
        ({"far": np.where(FOUND, 0.1, np.nan)}, "far"),
        ({"far_hz": np.where(FOUND, 1e-8, 1e-7)}, "far"),
        ({"far_mbta": np.where(SPINS > 0.7, 0.1, 9), "ifar_cwb": 2.0 * (FOUND & (SPINS < 0.8))}, "far"),
        ({"network_snr": np.where(FOUND, 2, 0.5), "snr_H1": np.ones(SIZE)}, "snr"),
    ],
)
def test_search_result_spellings(columns, threshold):
    assert count_found(columns, **{f"{threshold}_threshold": 1}) == FOUND.sum()
    assert_rejected(lambda: count_found(columns), f"{threshold}_threshold")


@pytest.mark.parametrize(
    ("columns", "table", "fragments"),
    [
        ({"far": np.log10(SPINS)}, {"far_threshold": 1}, "logarithm"),
        ({"far_days": SPINS}, {"far_threshold": 1}, "per year"),
        ({"optimal_snr": SPINS, "observed_snr": SPINS}, {"snr_threshold": 0.5}, "each hold"),
        ({"p_astro": SPINS}, {}, "missed injections"),
        ({"recovered": FOUND}, {}, "unrecognised"),
        ({"found": np.where(FOUND, "yes", "no")}, {}, "1 and 0"),
        ({"found": np.where(FOUND, 1, np.nan)}, {}, "blank"),
        ({"distance_gpc": SPINS}, {}, "unit of its draw density"),
    ],
)
def test_ambiguous_injection_columns_are_rejected(columns, table, fragments):
    assert_rejected(lambda: count_found(columns, **table), fragments)


def test_ignore_excludes_other_selection_keys():
    assert SelectionConfig.from_table({"ignore": True}).ignore
    assert_rejected(lambda: SelectionConfig.from_table({"ignore": True, "far_threshold": 1}), "far_threshold")
