"""Every reader at a tenth of the usual size, the usual size and ten times it, compared with other libraries.

"Reader alone" gives the same arrays as its peer, which reads only those columns where it can. "Whole
catalogue" adds what no peer does: it finds the format, converts the sampling prior and checks every sample.
Times are warm. Memory is the peak of a new process, imports included.
"""

import shutil
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np

import popinfer
from tests.benchmarks._formats import FORMATS, SEVEN, simulate_event, to_records
from tests.benchmarks.harness import (
    find_peer_python,
    measure_process,
    parse_arguments,
    record_growth,
    record_row,
    record_skipped,
)

# Run both here and in a new process, which must not import the peers.
FULL_CATALOG_SCRIPT = f"""
from popinfer.catalog import CatalogConfig, SelectionConfig

def load_table(reader, pattern):
    if reader == "lvk-injections":
        return SelectionConfig(injections=pattern).load().table({SEVEN})
    prior = dict(preset="GWTC-3-cosmo", override=True)
    return CatalogConfig(files=pattern, prior=prior, ignore_columns=["other_*"]).load().table({SEVEN})
"""
TEMPLATE = """
import sys, numpy, pesummary.io
names = sys.argv[2:]
pesummary.io.write(names, numpy.random.rand(9, len(names)), package="gw", file_format="pesummary",
                   label="run", filename="template.h5", outdir=sys.argv[1], hdf5=True)
"""
# It prints the CPU time after its imports, and a sum that shows that it read the same samples.
PESUMMARY = """
import glob, sys, time
pattern, label, *names = sys.argv[1:]
del sys.argv[1:]
from pesummary.io import read
for _ in range(1 if label else 2):  # a few files are read twice, so that its late imports do not count
    start, total = time.process_time(), 0
    for path in glob.glob(pattern):
        samples = read(path, disable_prior=True, remove_nan_likelihood_samples=False).samples_dict
        total += sum(float((samples[label] if label else samples)[name].sum()) for name in names)
print("\\n", time.process_time() - start, total)
"""


def time_call(call, *inputs):
    """The result and the minimum CPU time. Calls repeat for 0.1 s after the first, unless that takes 1 s."""
    times = []
    while sum(times[1:]) < 0.1 and sum(times) < 1:
        start = time.process_time()
        result = call(*inputs)
        times.append(time.process_time() - start)
    return result, min(times)


def measure_full_catalog(reader, directory):
    scope, pattern = {}, str(directory / "*")
    exec(FULL_CATALOG_SCRIPT, scope)
    table, seconds = time_call(scope["load_table"], reader, pattern)
    process = measure_process(
        [sys.executable, "-c", f"{FULL_CATALOG_SCRIPT}\nload_table({reader!r}, {pattern!r})"]
    )
    return table, replace(process, cpu=seconds)


def read_columns(format, paths):
    reader = popinfer.load("reader", format.reader)
    parts = (samples for path in paths for samples in reader.read(path, reader.choose_label(path, ())))
    loaded = (samples.load(format.columns) for samples in parts)
    return [[columns[name] for name in format.columns] for columns in loaded]


def compare_with_peers(format, size, paths):
    job = f"`{format.reader}`, {format.job.format(size)}"
    actual, seconds = time_call(read_columns, format, paths)
    peers = {}
    for name, peer in format.peers.items():
        expected, peers[name] = time_call(lambda peer=peer: [peer(path) for path in paths])
        assert np.allclose(actual, np.reshape(expected, np.shape(actual)), rtol=1e-15, atol=0), (job, name)
        record_row(f"{job}: reader alone", seconds, peers[name], name, "none")
    _, usage = measure_full_catalog(format.reader, paths[0].parent)
    best = min(peers, key=peers.get)
    record_row(f"{job}: whole catalogue", usage, peers[best], "best peer's reading alone", "none", note=best)
    return usage


def write_files(directory, write, rng, files, size, suffix):
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    paths = [directory / f"event_{index}{suffix}" for index in range(files)]
    for path in paths:
        write(path, rng, size)
    return paths


def compare_with_pesummary(job, reader, directory, python, names=SEVEN[3:], label=""):
    table, actual = measure_full_catalog(reader, directory)
    peer = measure_process([python, "-c", PESUMMARY, directory / "*", label, *names])
    seconds, total = map(float, peer.output.split()[-2:])
    assert np.isclose(total, sum(table.columns[name].sum() for name in names), rtol=1e-12)
    record_row(job, actual, replace(peer, cpu=seconds), "pesummary.io.read", "none")


def benchmark_hundred_metafiles(directory, rng, python):
    job = "`pesummary`, 100 files of 5,000 samples: whole catalogue"
    if not python:
        return record_skipped(job, "PESummary is not installed")
    measure_process([python, "-c", TEMPLATE, directory.parent, *simulate_event(rng, 1)])

    def write(path, rng, size):
        """A copy of a file that PESummary wrote, with two analyses of new samples."""
        with h5py.File(shutil.copy(directory.parent / "template.h5", path), "a") as file:
            del file["run/posterior_samples"]
            for label in ("C01:Mixed", "C01:IMRPhenomXPHM"):
                file.copy("run", label)
                file[f"{label}/posterior_samples"] = to_records(simulate_event(rng, size))
            del file["run"]

    write_files(directory, write, rng, 100, 5000, ".h5")
    return compare_with_pesummary(job, "pesummary", directory, python, SEVEN, "C01:Mixed")


def main():
    all_readers = " ".join(dict.fromkeys(format.reader for format in FORMATS))
    options = parse_arguments(
        __doc__, readers=all_readers, scales="0.1 1 10", pesummary=find_peer_python("pesummary")
    )
    rng, scales = np.random.default_rng(options.seed), [float(scale) for scale in options.scales.split()]
    with tempfile.TemporaryDirectory() as scratch:
        directory = Path(scratch, "files")
        for format in (format for format in FORMATS if format.reader in options.readers.split()):
            costs = []
            for size in (round(scale * format.usual) for scale in scales):
                paths = write_files(directory, format.write, rng, format.files, size, format.suffix)
                costs.append(compare_with_peers(format, size, paths))
                if size == format.usual and format.pesummary_reads and options.pesummary:
                    job = f"`{format.reader}`, {format.job.format(size)}: whole catalogue"
                    compare_with_pesummary(job, format.reader, directory, options.pesummary)
            if len(costs) > 1:
                job = f"`{format.reader}`, {format.job.format(round(scales[-2] * format.usual))}"
                record_growth(job, *costs[-2:], factor=scales[-1] / scales[-2])
        if "pesummary" in options.readers.split():
            benchmark_hundred_metafiles(directory, rng, options.pesummary)


if __name__ == "__main__":
    main()
