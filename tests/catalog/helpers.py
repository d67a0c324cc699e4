"""Shared helpers of the catalogue tests."""

import h5py
import numpy as np
import pandas as pd
import pytest

from popinfer import UserError
from popinfer.catalog import CatalogConfig

SPINS = ["a_1", "a_2", "cos_tilt_1", "cos_tilt_2"]
SEVEN = ["mass_1_source", "mass_ratio", "redshift", *SPINS]
FLAT_SPIN = {"a_1": "Uniform(0, 1)"}


def catalog(*files, **table):
    return CatalogConfig.from_table({"files": list(files), **table}).load()


def simulate_binary(rng, size=200):
    """Samples of one event, in the coordinates that it is sampled in."""
    mass_1 = rng.uniform(30, 45, size)
    return {
        "mass_1": mass_1,
        "mass_2": mass_1 * rng.uniform(0.5, 0.98, size),
        "luminosity_distance": rng.uniform(300, 3000, size),
        **{f"a_{i}": rng.uniform(0.02, 0.95, size) for i in (1, 2)},
        **{f"tilt_{i}": rng.uniform(0.1, 3.0, size) for i in (1, 2)},
    }


def write_csv(path, columns):
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def to_records(columns):
    return np.rec.fromarrays(list(columns.values()), names=list(columns))


def write_hdf5(path, tree, **attributes):
    """Each key is a dataset's path."""
    with h5py.File(path, "w") as file:
        file.update(tree)
        file.attrs.update(attributes)
    return path


def write_metafile(path, analyses, priors=None):
    """PESummary's layout, as in the shared file that PESummary wrote."""
    tree = {"version/pesummary": [b"1.6.5"], "history/program": [b"summarypages"]}
    for label, columns in analyses.items():
        tree[f"{label}/posterior_samples"] = to_records(columns)
        tree |= {f"{label}/priors/analytic/{k}": np.array([text], "S") for k, text in (priors or {}).items()}
    return write_hdf5(path, tree)


def assert_rejected(call, *fragments):
    with pytest.raises(UserError) as error:
        call()
    assert all(word in str(error.value) for word in fragments), error.value


def assert_differ_by_a_constant(found, expected, tolerance=1e-6):
    assert np.ptp(found - expected) < tolerance
