"""Every benchmark on one seed, as Markdown tables, then the rows that are furthest from their targets.

    python -m tests.benchmarks [--seed N] [--peers DIR] [--install] [--jobs 2] [--only "stars event"]

A peer is timed if DIR holds a virtual environment of its name; --install makes those that are missing.
Rows are appended to --out, where a module's rerun replaces its earlier rows, and --only "" prints the
stored rows. Each module can also be run directly, with additional options.
"""

import os
import re
import shutil
import subprocess
import sys
import time
import venv
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.benchmarks import _table, harness

PEER_PACKAGES = {
    "cogwheel": ["cogwheel-pe", "lalsuite<8"],
    "gwxtreme": ["gwxtreme", "h5py", "lalsuite<8", "numpy<2", "scipy<1.14"],
    "jester": ["jestertov", "scipy"],
    "nautilus": ["bilby", "lalsuite<8", "nautilus-sampler"],
    "numpyro": ["gwpopulation", "numpyro", "nautilus-sampler"],
    "pixelpop": ["pixelpop"],  # apart, because its gwpopulation_pipe breaks gwpopulation.set_backend
    "pesummary": ["pesummary", "bilby", "lalsuite<8"],
}
SLOWEST_MODULES = ("sweep", "event", "population", "stacking")  # started first, so that the jobs end together
SERIAL_MODULES = ("workers",)  # these measure wall time, so nothing may run concurrently


def list_modules():
    files = sorted(Path(__file__).parent.glob("[!_]*.py"))
    names = [file.stem for file in files if not re.search("^harness$|^test_|_peer$", file.stem)]
    return sorted(names, key=lambda name: name not in SLOWEST_MODULES)


def install_peers(directory):
    for name, packages in PEER_PACKAGES.items():
        if not harness.find_peer_python(name):
            venv.create(directory / name, with_pip=True)
            pip = [harness.find_peer_python(name), "-m", "pip", "install", *packages]
            if subprocess.run(pip, stdout=sys.stderr).returncode:
                shutil.rmtree(directory / name)  # an incomplete environment would be taken for a peer


def run_module(name, seed, out):
    """Run one module, with its rows as progress on standard error. Its last row records its exit status."""
    command = [sys.executable, "-m", f"tests.benchmarks.{name}", "--seed", str(seed)]
    start = time.perf_counter()
    status = subprocess.run(command, stdout=sys.stderr, cwd=harness.ROOT).returncode
    final_row = _table.Row(name, seed, _table.FINAL_JOB, failed=status != 0)
    if status == 0:
        final_row.ours = _table.Cost(time.perf_counter() - start)
    final_row.save(out)


def main():
    options = harness.parse_arguments(
        __doc__,
        only=" ".join(list_modules()),
        peers=str(harness.PEERS),
        install=False,
        jobs=1,
        out=str(harness.ROOT / "out" / "benchmarks.jsonl"),
        ranked=20,
    )
    names = options.only.split()
    if not set(names) <= set(list_modules()):
        sys.exit(f"--only takes some of: {' '.join(list_modules())}")
    out, peers = Path(options.out).absolute(), Path(options.peers).absolute()
    os.environ.update(POPINFER_BENCHMARK_ROWS=str(out), POPINFER_PEERS=str(peers), OPENBLAS_NUM_THREADS="1")
    out.parent.mkdir(parents=True, exist_ok=True)
    out.touch()
    if options.install:
        install_peers(peers)
    with ThreadPoolExecutor(options.jobs) as pool:
        list(
            pool.map(
                lambda name: run_module(name, options.seed, out),
                [n for n in names if n not in SERIAL_MODULES],
            )
        )
    for name in names:
        if name in SERIAL_MODULES:
            run_module(name, options.seed, out)
    rows = _table.load_rows(out)
    print(f"\n{_table.format_markdown(rows, options.ranked)}")
    if missing := [name for name in PEER_PACKAGES if not harness.find_peer_python(name)]:
        print(f"\nNot in {options.peers}, so not timed: {', '.join(missing)}. --install adds them.")
    sys.exit(any(row.failed for row in rows))


if __name__ == "__main__":
    main()
