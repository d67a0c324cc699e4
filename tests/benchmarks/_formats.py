"""For the reading benchmark: files of every format, and how another library reads the same columns."""

import json
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import h5py
import netCDF4
import numpy as np
import pandas as pd
import xarray as xr

SEVEN = ["mass_1_source", "mass_ratio", "redshift", "a_1", "a_2", "cos_tilt_1", "cos_tilt_2"]
WIDTH = 60  # columns, as a release's mixed analysis has
GWTC_1 = ["m1_detector_frame_Msun", "m2_detector_frame_Msun", "luminosity_distance_Mpc"]
GWTC_1 += ["spin1", "spin2", "costilt1", "costilt2"]
PYCBC = ["mass1", "mass2", "distance", "spin1_a", "spin2_a", "spin1_polar", "spin2_polar"]
DRAWN = ["mass1_source", "mass2_source", "redshift", *(f"spin{i}{axis}" for i in "12" for axis in "xyz")]
SEARCHES = ["ifar_gstlal", "ifar_mbta", "ifar_pycbc_bbh", "ifar_cwb"]
PRIORS = {
    "chirp_mass": "UniformInComponentsChirpMass(minimum=0.1, maximum=200)",
    "mass_ratio": "UniformInComponentsMassRatio(minimum=0.05, maximum=1)",
    **dict.fromkeys(("a_1", "a_2"), "Uniform(minimum=0, maximum=0.99)"),
    **dict.fromkeys(("tilt_1", "tilt_2"), "Sine(minimum=0, maximum=3.141592653589793)"),
}


def add_filler_columns(rng, columns, width):
    """Pad to `width` columns, in a pseudo-random order that is the same in every file."""
    size = len(next(iter(columns.values())))
    columns = columns | {f"other_{index}": rng.random(size) for index in range(width - len(columns))}
    return {name: columns[name] for name in sorted(columns, key=lambda name: zlib.crc32(name.encode()))}


def simulate_event(rng, size, width=WIDTH):
    columns = {name: rng.uniform(0.1, 0.9, size) for name in SEVEN}
    columns["mass_1_source"] *= 50
    columns["luminosity_distance"] = 6000 * columns["redshift"]
    columns["log_likelihood"] = rng.random(size)
    return add_filler_columns(rng, columns, width)


def simulate_detector_frame(rng, size, names, width):
    """Detector-frame masses, distance and spins, under a format's column names."""
    mass, ratio, distance, *spins = rng.uniform(0.1, 0.9, (7, size))
    columns = [50 * mass, 50 * mass * ratio, 6000 * distance, *spins]
    return add_filler_columns(rng, dict(zip(names, columns, strict=True)), width)


def simulate_injections(rng, size):
    columns = {name: rng.uniform(0.1, 0.5, size) for name in (*DRAWN, "sampling_pdf")}
    columns["mass1_source"] = 100 * columns["mass1_source"]
    columns["mass2_source"] = columns["mass1_source"] * columns["mass2_source"]
    return add_filler_columns(rng, columns | {name: rng.uniform(0.1, 1.2, size) for name in SEARCHES}, 30)


def to_records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def prefix_keys(group, columns):
    return {f"{group}/{name}": values for name, values in columns.items()}


def write_hdf5(path, tree, **attributes):
    with h5py.File(path, "w") as file:
        file.update(tree)
        file.attrs.update(attributes)


def write_bilby(path, rng, size):
    import bilby

    priors = bilby.core.prior.PriorDict(
        {k: f"bilby.gw.prior.{v}" if "In" in v else v for k, v in PRIORS.items()}
    )
    posterior = pd.DataFrame(simulate_event(rng, size))
    result = bilby.result.Result(
        path.stem, str(path.parent), search_parameter_keys=list(priors), priors=priors, posterior=posterior
    )
    result.save_to_file(str(path), extension=path.suffix[1:])


def write_metafile(path, rng, size):
    tree = {"version/pesummary": [b"1.6.5"], "history/program": [b"summarypages"]}
    for label in ("C01:Mixed", "C01:IMRPhenomXPHM"):
        tree[f"{label}/posterior_samples"] = to_records(simulate_event(rng, size))
        tree |= prefix_keys(f"{label}/priors/analytic", {k: np.array([v], "S") for k, v in PRIORS.items()})
    write_hdf5(path, tree)


def write_text(path, columns, separator=","):
    rows = (separator.join(map(repr, row)) + "\n" for row in to_records(columns).tolist())
    with path.open("w") as file:
        file.writelines([separator.join(columns) + "\n", *rows])


def simulate_lalinference(rng, size):
    return add_filler_columns(
        rng, simulate_event(rng, size, 0) | dict.fromkeys(("logl", "logprior", "mc"), np.ones(size)), WIDTH
    )


def make_dataset(columns):
    return xr.Dataset({name: (("chain", "draw"), values[None]) for name, values in columns.items()})


def write_result(path, rng, size):
    stated = xr.Dataset(attrs={"format_version": 1, "sampling_prior": json.dumps(PRIORS)})
    xr.DataTree.from_dict({"/": stated, "posterior": make_dataset(simulate_event(rng, size, 30))}).to_netcdf(
        path
    )


def write_groups(path, rng, events):
    with h5py.File(path, "w") as file:
        for index in range(events):
            group = file.create_group(f"event_{index:05}")
            for name, values in simulate_event(rng, 500, 0).items():
                group[name] = values


def write_netcdf_groups(path, rng, events):
    with netCDF4.Dataset(path, "w") as file:
        for index in range(events):
            group = file.createGroup(f"event_{index:05}")
            group.createDimension("sample", 500)
            for name, values in simulate_event(rng, 500, 0).items():
                group.createVariable(name, "f8", ("sample",), fill_value=np.nan)[:] = values


def write_concatenated(path, rng, events):
    write_hdf5(path, simulate_event(rng, 500 * events, 0) | {"offsets": 500 * np.arange(events + 1)})


def write_labelled_text(path, rng, events):
    write_text(path, simulate_event(rng, 500 * events, 0) | {"event": np.repeat(np.arange(events), 500)})


def write_o3(path, rng, size):
    write_hdf5(path, prefix_keys("injections", simulate_injections(rng, size)), total_generated=10 * size)


def write_o4(path, rng, size):
    write_hdf5(path, {"events": to_records(simulate_injections(rng, size))}, total_generated=10 * size)


def make_h5py_reader(location, names=SEVEN, priors=lambda file: None):
    """A script that knows the columns' location. It reads the stated priors where popinfer does."""

    def read(path):
        with h5py.File(path) as file:
            priors(file)
            node = file[location]
            table = node if isinstance(node, h5py.Group) else node.fields(names)[()]
            return [np.ascontiguousarray(table[name][()]) for name in names]

    return read


def make_group_reader(open_file, groups):
    def read(path):
        with open_file(path) as file:
            events = [[group[name][:] for name in SEVEN] for group in groups(file).values()]
        return [np.concatenate(column) for column in zip(*events, strict=True)]

    return read


def open_unmasked_netcdf(path):
    file = netCDF4.Dataset(path)
    file.set_auto_mask(False)
    return file


def read_with_netcdf4(path):
    with open_unmasked_netcdf(path) as file:
        return [file["posterior"][name][:].reshape(-1) for name in SEVEN]


def make_pandas_reader(separator=",", **labels):
    def read(path):
        kinds = dict.fromkeys(SEVEN, float) | labels
        with pd.option_context("mode.max_threads", 1):
            frame = pd.read_csv(path, sep=separator, usecols=list(kinds), dtype=kinds, na_filter=False)
        return [frame[name].to_numpy() for name in SEVEN]

    return read


def read_with_bilby(path):
    import bilby

    posterior = bilby.read_in_result(str(path)).posterior
    return [posterior[name].to_numpy() for name in SEVEN]


def read_with_json(path):
    content = json.loads(path.read_bytes())["posterior"]["content"]
    return [np.array(content[name]) for name in SEVEN]


def make_injection_reader(location):
    def read(path):
        columns = make_h5py_reader(location, [*DRAWN, "sampling_pdf", *SEARCHES])(path)
        return [*columns[:9], np.log(columns[9]), 1 / np.maximum.reduce(columns[10:])]

    return read


@dataclass
class Format:
    reader: str
    job: str
    """What is read, with a placeholder for the size."""
    write: Callable
    """(path, rng, size)"""
    peers: dict[str, Callable]
    """Each takes a path, and gives the arrays of `columns`."""
    columns: Sequence[str] = tuple(SEVEN)
    files: int = 10
    usual: int = 5000
    suffix: str = ".h5"
    pesummary_reads: bool = False


EACH = "files of {:,} samples"
MANY = "{:,} events of 500 samples"
ONE_FILE = {"files": 1, "usual": 100}
INJECTIONS = {"columns": [*DRAWN, "ln_prior", "far"], "files": 1, "usual": 100_000}
FORMATS = [
    Format(
        "bilby",
        "a JSON file of {:,} samples",
        write_bilby,
        {"bilby": read_with_bilby, "json": read_with_json},
        files=1,
        suffix=".json",
        pesummary_reads=True,
    ),
    Format(
        "bilby",
        f"10 HDF5 {EACH}",
        write_bilby,
        {
            "bilby": read_with_bilby,
            "h5py": make_h5py_reader("posterior", priors=lambda file: json.loads(file["priors"][()])),
        },
        suffix=".hdf5",
        pesummary_reads=True,
    ),
    Format(
        "gwtc-1",
        f"10 {EACH}",
        lambda path, *draw: write_hdf5(
            path, {"Overall_posterior": to_records(simulate_detector_frame(*draw, GWTC_1, 10))}
        ),
        {"h5py": make_h5py_reader("Overall_posterior", GWTC_1)},
        [*GWTC_1[:3], "a_1", "a_2", *GWTC_1[5:]],
        pesummary_reads=True,
    ),
    Format(
        "hdf5",
        f"{MANY}, in groups",
        write_groups,
        {"h5py": make_group_reader(h5py.File, lambda f: f)},
        **ONE_FILE,
    ),
    Format("hdf5", f"{MANY}, concatenated", write_concatenated, {"h5py": make_h5py_reader("/")}, **ONE_FILE),
    Format(
        "lalinference",
        "a text file of {:,} samples",
        lambda path, *draw: write_text(path, simulate_lalinference(*draw), "\t"),
        {"pandas": make_pandas_reader("\t")},
        files=1,
        suffix=".dat",
        pesummary_reads=True,
    ),
    Format(
        "lalinference",
        f"10 HDF5 {EACH}",
        lambda path, *draw: write_hdf5(
            path, {"lalinference/nest/posterior_samples": to_records(simulate_lalinference(*draw))}
        ),
        {"h5py": make_h5py_reader("lalinference/nest/posterior_samples")},
        pesummary_reads=True,
    ),
    Format(
        "lvk-injections", "{:,} of O3", write_o3, {"h5py": make_injection_reader("injections")}, **INJECTIONS
    ),
    Format("lvk-injections", "{:,} of O4", write_o4, {"h5py": make_injection_reader("events")}, **INJECTIONS),
    Format(
        "netcdf",
        f"10 {EACH}",
        lambda path, *draw: make_dataset(simulate_event(*draw)).to_netcdf(path, group="posterior"),
        {"netCDF4": read_with_netcdf4, "h5py": make_h5py_reader("posterior")},
    ),
    Format(
        "netcdf",
        f"{MANY}, in groups",
        write_netcdf_groups,
        {
            "netCDF4": make_group_reader(open_unmasked_netcdf, lambda f: f.groups),
            "h5py": make_group_reader(h5py.File, lambda f: f),
        },
        files=1,
        usual=50,
    ),
    Format(
        "pesummary",
        f"10 {EACH}",
        write_metafile,
        {
            "h5py": make_h5py_reader(
                "C01:Mixed/posterior_samples",
                priors=lambda file: [node[()] for node in file["C01:Mixed/priors/analytic"].values()],
            )
        },
    ),
    Format(
        "popinfer",
        f"10 {EACH}",
        write_result,
        {
            "netCDF4": read_with_netcdf4,
            "h5py": make_h5py_reader("posterior", priors=lambda file: dict(file.attrs)),
        },
    ),
    Format(
        "pycbc",
        f"10 {EACH}",
        lambda path, *draw: write_hdf5(
            path, prefix_keys("samples", simulate_detector_frame(*draw, PYCBC, 20)), filetype="posterior_file"
        ),
        {"h5py": make_h5py_reader("samples", PYCBC)},
        PYCBC,
    ),
    Format(
        "table",
        "a CSV file of {:,} samples",
        lambda path, *draw: write_text(path, simulate_event(*draw)),
        {"pandas": make_pandas_reader()},
        files=1,
        suffix=".csv",
        pesummary_reads=True,
    ),
    Format(
        "table",
        f"{MANY}, in one CSV file",
        write_labelled_text,
        {"pandas": make_pandas_reader(event=object)},
        files=1,
        usual=100,
    ),
]
