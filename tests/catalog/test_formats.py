"""One event, written in every format, by the library that owns it where that is a dependency."""

import gzip
import json
import warnings

import h5py
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import popinfer
from popinfer.posterior import Posterior
from popinfer.results.storage import encode_attributes, to_tree, write_result
from tests.catalog.helpers import (
    SEVEN,
    assert_differ_by_a_constant,
    assert_rejected,
    catalog,
    simulate_binary,
    to_records,
    write_csv,
    write_hdf5,
    write_metafile,
)

EVENT = simulate_binary(np.random.default_rng(1), 400)
PRIORS = {
    "chirp_mass": "bilby.gw.prior.UniformInComponentsChirpMass(minimum=5, maximum=100)",
    "mass_ratio": "bilby.gw.prior.UniformInComponentsMassRatio(minimum=0.125, maximum=1)",
    "luminosity_distance": "PowerLaw(alpha=2, minimum=10, maximum=5000)",
    **dict.fromkeys(("a_1", "a_2"), "Uniform(minimum=0, maximum=0.99)"),
    **dict.fromkeys(("tilt_1", "tilt_2"), "Sine(minimum=0)"),
}


def rename_columns(*names):
    return dict(zip(names, EVENT.values(), strict=True))


def write_with_bilby(bilby, directory, priors=PRIORS, **options):
    posterior = pd.DataFrame(EVENT).assign(H1_matched_filter_snr=1 + 2j, waveform_approximant='a "[{ b')
    result = bilby.core.result.Result(
        "event",
        str(directory),
        search_parameter_keys=list(priors),
        priors=bilby.gw.prior.BBHPriorDict(dict(priors)),
        posterior=posterior,
        samples=np.ones((400, 7)),
        meta_data={"posterior": {"content": {"a_1": [9.0]}}, "priors": {"a_1": 0}},
    )
    result.save_to_file(**options)
    (path,) = directory.glob("event_result.*")
    return path


def write_gwtc_1(path):
    columns = rename_columns(
        "m1_detector_frame_Msun",
        "m2_detector_frame_Msun",
        "luminosity_distance_Mpc",
        "spin1",
        "spin2",
        "t1",
        "t2",
    )
    columns |= {f"costilt{i}": np.cos(columns.pop(f"t{i}")) for i in (1, 2)}
    other = to_records(columns)[:50]
    tables = {"Overall_posterior": to_records(columns), "SEOBNRv3_posterior": other, "prior": other}
    return write_hdf5(path, tables)


LALINFERENCE = rename_columns("m1", "m2", "distance", "a1", "a2", "tilt1", "tilt2") | {
    "logl": np.arange(400.0),
    "logprior": np.arange(400.0),
}


def write_lalinference_text(path):
    rows = ["\t".join(map(repr, row)) + "\t" for row in to_records(LALINFERENCE).tolist()]
    path.write_text("\n".join(["\t".join(LALINFERENCE) + "\t", *rows]))
    return path


def write_lalinference_hdf5(path):
    from astropy.table import Table
    from lalinference.io import write_samples

    location = "lalinference/lalinference_nest/posterior_samples"
    with warnings.catch_warnings(action="ignore"):
        write_samples(Table(LALINFERENCE), str(path), path=location)
    return path


def write_pycbc(path):
    """PyCBC leaves the bodies unordered."""
    columns = rename_columns("mass1", "mass2", "distance", "spin1_a", "spin2_a", "spin1_polar", "spin2_polar")
    counterparts = {name: name.translate(str.maketrans("12", "21")) for name in columns}
    mixed = {
        name: np.where(np.arange(400) % 2, columns[name], columns[counterparts[name]]) for name in columns
    }
    tree = {f"samples/{name}": values for name, values in mixed.items()}
    return write_hdf5(path, tree, filetype="posterior_file")


def make_dataset(shape=(400,), dims=("sample",)):
    return xr.Dataset({name: (dims, values.reshape(shape)) for name, values in EVENT.items()})


def write_netcdf(path, **options):
    make_dataset().to_netcdf(path, **options)
    return path


def write_inference_data(path):
    xr.DataTree.from_dict({"posterior": make_dataset((4, 100), ("chain", "draw"))}).to_netcdf(path)
    return path


def make_result_tree(**attributes):
    tree = to_tree(Posterior({name: values.reshape(2, -1) for name, values in EVENT.items()}, 400))
    tree.attrs |= encode_attributes({"sampling_prior": PRIORS, **attributes})
    return tree


def write_event_result(path, **attributes):
    write_result(make_result_tree(**attributes), path)
    return path


WITH_PRIOR = {
    "bilby/json": lambda path, bilby: write_with_bilby(bilby, path.parent, extension="json"),
    "bilby/gzip": lambda path, bilby: write_with_bilby(bilby, path.parent, extension="json", gzip=True),
    "bilby/hdf5": lambda path, bilby: write_with_bilby(bilby, path.parent, extension="hdf5"),
    "gwtc-1": lambda path, _: write_gwtc_1(path),
    "pesummary": lambda path, bilby: write_metafile(
        path, {"C01:Mixed": EVENT}, {k: repr(v) for k, v in bilby.gw.prior.BBHPriorDict(dict(PRIORS)).items()}
    ),
    "popinfer": lambda path, _: write_event_result(path),
}
WITHOUT_PRIOR = {
    "lalinference/text": write_lalinference_text,
    "lalinference/hdf5": write_lalinference_hdf5,
    "pycbc": write_pycbc,
    "table/csv": lambda path: write_csv(path, EVENT),
    "table/gzip": lambda path: write_csv(path.with_suffix(".gz"), EVENT),
    "hdf5/root": lambda path: write_hdf5(path, EVENT),
    "hdf5/group": lambda path: write_hdf5(path, {f"GW1/{k}": v for k, v in EVENT.items()}),
    "hdf5/compound": lambda path: write_hdf5(path, {"posterior_samples": to_records(EVENT)}),
    "netcdf/4": write_netcdf,
    "netcdf/3": lambda path: write_netcdf(path, engine="scipy"),
    "netcdf/arviz": write_inference_data,
}
IN_MEMORY = {
    "DataFrame": lambda: {"GW1": pd.DataFrame(EVENT)},
    "list": lambda: [pd.DataFrame(EVENT)],
    "event column": lambda: pd.DataFrame(EVENT).assign(event="GW1"),
    "Dataset": lambda: {"GW1": make_dataset((4, 100), ("chain", "draw"))},
    "event dimension": lambda: make_dataset((1, 400), ("event", "sample")),
    "records": lambda: {"GW1": to_records(EVENT)},
    "result": lambda: {"GW1": make_result_tree()},
}
STATED = {"frame": "detector", "prior": {"preset": "GWTC-1"}}


def log_likelihood(table):
    models = [{"plugin": name} for name in ("power-law-peak", "beta-spin", "spin-tilt", "redshift-power-law")]
    fixed = {"beta": 1, "mmin": 5, "mmax": 80, "lam": 0.04, "mpp": 34, "sigpp": 4, "delta_m": 5}
    fixed |= {"xi_spin": 0.6, "sigma_spin": 1.0, "beta_chi": 4}
    config = {"task": "population", "catalog": table, "model": models, "priors": fixed}
    config["selection"] = {"ignore": True}
    points = {"alpha": [1.0, 3.0, 5.0], "alpha_chi": [1.5, 3.0, 2.0], "lamb": [0.0, 4.0, 2.0]}
    return popinfer.likelihood(config)({name: np.array(values) for name, values in points.items()})


@pytest.fixture(scope="module")
def expected():
    values = log_likelihood({"samples": {"GW1": EVENT}, **STATED})
    assert np.ptp(values) > 0.1
    return values


@pytest.mark.parametrize("format", WITH_PRIOR)
def test_a_file_with_a_stored_prior_needs_no_config(format, tmp_path, bilby, expected):
    path = WITH_PRIOR[format](tmp_path / "event", bilby)
    assert f"format: {format.split('/')[0]}" in catalog(path).describe()[2]
    assert_differ_by_a_constant(log_likelihood({"files": [path]}), expected, 1e-8)
    assert log_likelihood({"files": [path], **STATED}) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("format", WITHOUT_PRIOR)
def test_every_other_format_gives_the_same_likelihood(format, tmp_path, expected):
    path = WITHOUT_PRIOR[format](tmp_path / "event")
    assert f"format: {format.split('/')[0]}" in catalog(path).describe()[2]
    assert log_likelihood({"files": [path], **STATED}) == pytest.approx(expected, abs=1e-8)
    assert_rejected(
        lambda: catalog(path, frame="detector").table(SEVEN), "prior", "unknown", "[catalog.prior]"
    )


@pytest.mark.parametrize("form", IN_MEMORY)
def test_samples_from_python_give_the_same_likelihood(form, expected):
    assert log_likelihood({"samples": IN_MEMORY[form](), **STATED}) == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("stored", ["json", "hdf5", "repr"])
def test_bilbys_priors_have_bilbys_density(stored, tmp_path, bilby):
    gw, core = bilby.gw.prior, bilby.core.prior
    priors = {
        "luminosity_distance": gw.UniformSourceFrame(
            np.float64(10), 5000, "Planck15_LAL", "luminosity_distance"
        ),
        "chi_1": gw.AlignedSpin(core.Uniform(0, 0.99), name="chi_1"),
        "mass_1": core.LogUniform(5, 100, latex_label="$m_1'$"),
        "mass_2": core.TruncatedGaussian(30, 10, 5, 100),
    }
    columns = EVENT | {"chi_1": EVENT["a_1"] * np.cos(EVENT["tilt_1"])}
    if stored == "repr":
        path = write_metafile(tmp_path / "e", {"run": columns}, {k: repr(v) for k, v in priors.items()})
    else:
        path = write_with_bilby(bilby, tmp_path, priors, extension=stored)
    density = sum(prior.ln_prob(columns[name]) for name, prior in priors.items())
    assert catalog(path).table(list(priors)).log_prior == pytest.approx(density, abs=0.01)


def test_nothing_in_a_bilby_file_is_executed(tmp_path):
    marker = tmp_path / "made"
    call = {"__prior__": True, "__module__": "os", "__name__": "mkdir", "kwargs": {"path": str(marker)}}
    priors = {"a_1": call, "a_2": f"__import__('os').mkdir({str(marker)!r})", "tilt_1": "Sine()"}
    content = {name: values.tolist() for name, values in EVENT.items()}
    path = tmp_path / "event.json"
    path.write_text(json.dumps({"priors": priors, "posterior": {"content": content}}))
    for name in ("a_1", "a_2"):
        assert_rejected(lambda name=name: catalog(path).table([name]), "stored prior", "[catalog.prior]")
    assert catalog(path, prior={"a_1": "Uniform(0, 1)"}).table(["a_1"]).log_prior.max() == 0
    assert not marker.exists()
    pd.DataFrame(EVENT).to_pickle(tmp_path / "event.pkl")
    assert_rejected(lambda: catalog(tmp_path / "event.pkl"), "pickles are never opened")


def test_a_label_is_chosen_by_name_or_pattern(tmp_path):
    sizes = {"C01:XPHM": 10, "C01:SEOB": 20, "C02:XPHM": 30}
    path = write_metafile(tmp_path / "e.h5", {k: {"a_1": EVENT["a_1"][:n]} for k, n in sizes.items()})
    assert [
        catalog(path, label=label).counts[0] for label in ("C02:XPHM", "*SEOB", ["*:Mixed", "C01:X*"])
    ] == [30, 20, 10]
    assert_rejected(lambda: catalog(path), "several analyses", "C01:SEOB")
    assert_rejected(lambda: catalog(path, label="*XPHM"), "several analyses")
    assert_rejected(lambda: catalog(path, label="NRSur"), "NRSur", "C02:XPHM")


@pytest.mark.parametrize("form", ["cosmo", "nocosmo"])
def test_a_release_has_the_distance_prior_of_its_name(form, tmp_path):
    """A reweighted file still stores the prior of the original run."""
    name = f"IGWN-GWTC3p0-v2-GW200129_065458_PEDataRelease_mixed_{form}.h5"
    path = write_metafile(tmp_path / name, {"C01:Mixed": EVENT, "C01:IMRPhenomXPHM": EVENT}, PRIORS)
    events = catalog(path)
    expected = catalog(samples=[EVENT], frame="detector", prior={"preset": f"GWTC-3-{form}"})
    assert events.names == ["GW200129_065458"]
    assert_differ_by_a_constant(events.table(SEVEN).log_prior, expected.table(SEVEN).log_prior)
    other = "GWTC-3-cosmo" if form == "nocosmo" else "GWTC-3-nocosmo"
    assert_rejected(lambda: catalog(path, prior={"preset": other}).table(SEVEN), "differs", "override")


def test_an_events_result_keeps_its_name_and_attributes(tmp_path):
    events = catalog(
        write_event_result(tmp_path / "%2E%2E.nc", event="../x", snr=12.5, converged=False, empty="")
    )
    assert events.names == ["../x"]
    assert (events.attributes("../x")["snr"], events.attributes("../x")["empty"]) == (12.5, "")
    assert "did not converge" in events.describe()[2]


@pytest.mark.parametrize(
    "format", ["bilby/json", "bilby/gzip", "gwtc-1", "netcdf/3", "netcdf/4", "table/gzip"]
)
def test_a_truncated_file_is_reported(format, tmp_path, bilby):
    path = (
        WITH_PRIOR[format](tmp_path / "e", bilby)
        if format in WITH_PRIOR
        else WITHOUT_PRIOR[format](tmp_path / "e")
    )
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    assert_rejected(lambda: catalog(path, **STATED).table(SEVEN), path.name)


@pytest.mark.parametrize(
    "content", [b"", b"\0" * 99, b'{"a": [1]}', b"<html>Not found</html>", gzip.compress(b"", mtime=0)]
)
def test_an_unsupported_file_is_reported(content, tmp_path):
    (tmp_path / "event.h5").write_bytes(content)
    assert_rejected(lambda: catalog(tmp_path / "event.h5").counts, "event.h5")


@pytest.mark.parametrize(
    "layout", ["groups", "offsets", "event column", "matrix", "netcdf", "netcdf groups", "csv"]
)
def test_many_events_in_one_file(layout, tmp_path):
    spins, names, path = EVENT["a_1"][:60].reshape(3, 20), ["GW1", "GW2", "é 3"], tmp_path / "all"
    interleaved = {"event": np.tile(names, 20).astype(object), "a_1": spins.T.ravel()}
    writers = {
        "groups": lambda: write_hdf5(
            path, {f"{name}/a_1": row for name, row in zip(names, spins, strict=True)}
        ),
        "offsets": lambda: write_hdf5(
            path, {"a_1": spins.ravel(), "offsets": [0, 20, 40, 60], "names": names}
        ),
        "event column": lambda: write_hdf5(path, interleaved),
        "matrix": lambda: write_hdf5(path, {"a_1": spins, "names": names}),
        "netcdf": lambda: xr.Dataset({"a_1": (("sample", "event"), spins.T)}, {"event": names}).to_netcdf(
            path
        ),
        "netcdf groups": lambda: xr.DataTree.from_dict(
            {name: xr.Dataset({"a_1": ("sample", row)}) for name, row in zip(names, spins, strict=True)}
        ).to_netcdf(path),
        "csv": lambda: write_csv(path, interleaved),
    }
    writers[layout]()
    table = catalog(path).samples(["a_1"])
    assert list(table.names) == names
    assert np.array_equal(table.columns["a_1"], spins.ravel())


@pytest.mark.parametrize("shape", [(4, 100), (20, 20)])
def test_netcdf_variables_are_matched_by_their_dimensions(shape, tmp_path):
    stored = make_dataset(shape, ("chain", "draw"))
    stored.assign(a_2=stored["a_2"].T).to_netcdf(tmp_path / "e.nc")
    pairs = zip(*catalog(tmp_path / "e.nc").samples(["a_1", "a_2"]).columns.values(), strict=True)
    assert set(pairs) == set(zip(EVENT["a_1"], EVENT["a_2"], strict=True))


def test_netcdfs_packed_and_missing_values_are_as_xarray_reads_them(tmp_path):
    packed = {"dtype": "i2", "scale_factor": 1e-4, "add_offset": 0.5, "_FillValue": 0}
    spins = xr.Dataset({"a_1": ("sample", [0.1, 0.7]), "a_2": ("sample", [0.1, np.nan])})
    spins.to_netcdf(tmp_path / "e.nc", encoding=dict.fromkeys(spins, packed))
    events = catalog(tmp_path / "e.nc")
    assert np.array_equal(events.samples(["a_1"]).columns["a_1"], xr.load_dataset(tmp_path / "e.nc")["a_1"])
    assert_rejected(lambda: events.samples(["a_2"]), "sample 2", "a_2 is nan")


def test_a_transposed_column_is_not_paired_with_the_wrong_samples(tmp_path):
    spins = EVENT["a_1"].reshape(4, 100)
    path = write_hdf5(tmp_path / "e.h5", {"a_1": spins, "a_2": spins.T, "names": list("ABCD")})
    assert_rejected(lambda: catalog(path).samples(["a_1", "a_2"]), "a_2", "shape")


def test_a_file_that_the_user_has_open_is_read(tmp_path):
    with h5py.File(write_hdf5(tmp_path / "e.h5", EVENT)):
        assert catalog(tmp_path / "e.h5").samples(["a_1"]).counts == [400]


def test_brackets_in_json_strings_do_not_count_as_nesting(tmp_path):
    result = {"label": '\\"[' * 200 + "\\", "posterior": {"content": {"a_1": [0.5]}}}
    (tmp_path / "e.json").write_text(json.dumps(result))
    assert catalog(tmp_path / "e.json").samples(["a_1"]).columns["a_1"] == [0.5]


def test_json_nesting_is_limited_to_100_levels(tmp_path):
    path, template = tmp_path / "e.json", '{"posterior": {"content": {"a_1": [0.5]}}, "nested": %s}'
    path.write_text(template % ("[" * 99 + "]" * 99))
    assert catalog(path).counts == [1]
    path.write_text(template % ("[" * 100 + "]" * 100))
    assert_rejected(lambda: catalog(path), "limit of 100 levels")


def test_records_of_any_type_and_shape_are_read(tmp_path, rng):
    kinds = [("note", h5py.string_dtype()), ("a_1", ">f4"), ("z", "i2"), ("vector", "f8", 300), ("a_2", "f8")]
    rows = np.zeros((500, 3), np.dtype(kinds, align=True))
    rows["note"], rows["z"] = "text", rng.integers(0, 9, rows.shape)
    rows["a_1"], rows["a_2"] = rng.random((2, *rows.shape))
    with h5py.File(tmp_path / "e.h5", "w") as file:
        file.create_dataset("posterior", data=rows, compression="gzip")
    events = catalog(tmp_path / "e.h5", ignore_columns=["note", "vector"])
    for name, values in events.samples(["a_2", "z", "a_1"]).columns.items():
        assert np.array_equal(values, rows[name].ravel())


def test_a_short_column_of_a_later_event_is_reported(tmp_path):
    path = write_hdf5(
        tmp_path / "e", {"A/a_1": [0.1, 0.2], "A/a_2": [0.1, 0.2], "B/a_1": [0.3, 0.4], "B/a_2": [0.5]}
    )
    assert_rejected(lambda: catalog(path).samples(["a_1", "a_2"]), "a_2", "'B'")
