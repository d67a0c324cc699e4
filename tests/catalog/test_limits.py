"""Oversized input is refused from what it declares, in a process that has 2 GB. `pytest -s` shows times."""

import gzip
import json
import subprocess
import sys
import tracemalloc

import h5py
import netCDF4
import numpy as np
import pytest

from tests.catalog.helpers import FLAT_SPIN, catalog, write_metafile

READ_EACH = """
import json, resource, sys, time
resource.setrlimit(resource.RLIMIT_AS, (2 * 10**9, 2 * 10**9))
from popinfer import UserError
from popinfer.catalog import CatalogConfig
found = {}
for path in sys.argv[1:]:
    start, message = time.process_time(), "accepted"
    try:
        CatalogConfig(files=[path], ignore_columns=["b"]).load().samples(["a_1"])
    except UserError as error:
        message = str(error)
    found[path] = message, time.process_time() - start
print(json.dumps(found))
"""


def write_gzip_bomb(path, start, filler, valid_rows=b""):
    """Concatenated gzip members that decompress to 10 GB."""
    path.write_bytes(
        gzip.compress(start + valid_rows, 1) + gzip.compress(filler * (10**6 // len(filler))) * 10_000
    )


def make_valid_rows():
    return b"".join(b"%.6f\n" % value for value in np.random.default_rng(0).random(100_000))


def write_sparse(path, start, size):
    with path.open("wb") as file:
        file.write(start)
        file.truncate(size)


def declare_dataset(path, location, shape, dtype="f8", mode="w"):
    with h5py.File(path, mode) as file:
        file.create_dataset(location, shape, dtype, chunks=True)


def write_oversized_metafile(path):
    write_metafile(path, {"run": {"a_1": np.ones(3)}})
    declare_dataset(path, "run/priors/analytic/a_1", (10**9,), "S8", "a")


def write_many_groups(path):
    for index in range(20):
        declare_dataset(path, f"{index}/a_1", (4 * 10**6,), mode="a")


def write_netcdf(path):
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("sample", 10**10)
        for name in ("sample", "a_1"):
            file.createVariable(name, "f8", ("sample",), chunksizes=(1000,))


OVERSIZED = {
    "gzipped rows": lambda path: write_gzip_bomb(path, b"a_1\n", b"0.5\n"),
    "gzipped empty rows": lambda path: write_gzip_bomb(path, b"a_1\n", b"\n", make_valid_rows()),
    "gzipped line": lambda path: write_gzip_bomb(path, b"a_1\n0.", b"5"),
    "gzipped JSON": lambda path: write_gzip_bomb(path, b'{"posterior": {"content": {"a_1": [', b"0,"),
    "long text": lambda path: write_sparse(path, b"a_1\n" + b"0.5\n" * 2000, 10**10),
    "many rows": lambda path: write_sparse(path, b"a_1\n" + b"0.5\n" * 10**6, 10**9),
    "long JSON": lambda path: write_sparse(path, b'{"posterior": ', 2 * 10**9),
    "nested JSON": lambda path: path.write_bytes(
        b'{"priors": {"a_1": ' + b"[" * 10**6 + b"]" * 10**6 + b'}, "posterior": {"content": {"a_1": [1]}}}'
    ),
    "many lists": lambda path: path.write_bytes(b'{"a": [' + b"[]," * 10**7 + b"[]]}"),
    "wide table": lambda path: path.write_bytes(b"a_1," * 10**6),
    "10^12 rows": lambda path: declare_dataset(path, "a_1", (10**12,)),
    "unwritten rows": lambda path: declare_dataset(path, "GW1/a_1", (19 * 10**7,)),
    "unwritten records": lambda path: declare_dataset(
        path, "posterior", (10**6,), [("a_1", "f8"), ("b", "S60000")]
    ),
    "unwritten events": write_many_groups,
    "unwritten prior": write_oversized_metafile,
    "netCDF": write_netcdf,
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("oversized")
    paths = {name: directory / str(index) for index, name in enumerate(OVERSIZED)}
    for name, path in paths.items():
        OVERSIZED[name](path)
    run = subprocess.run([sys.executable, "-c", READ_EACH, *paths.values()], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    found = json.loads(run.stdout)
    return {name: found[str(path)] for name, path in paths.items()}


@pytest.mark.skipif(sys.platform != "linux", reason="needs sparse files and an address-space limit")
@pytest.mark.parametrize("name", OVERSIZED)
def test_oversized_input_is_rejected_by_a_stated_limit(name, outcomes):
    message, seconds = outcomes[name]
    assert "limit" in message or "at most" in message
    print(f"{name}: {seconds:.2f} s")


def test_memory_follows_the_columns_used(tmp_path, rng):
    size = 100_000
    columns = {f"other_{index}": np.zeros(size) for index in range(58)} | {"a_1": rng.random(size)}
    events = catalog(write_metafile(tmp_path / "wide.h5", {"run": columns}), prior=FLAT_SPIN)
    tracemalloc.start()
    events.table(["a_1"])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # The column, its weights and its prior, and as much again for temporary arrays.
    assert 8 * size < peak < 6 * 8 * size
