"""Every task and plugin at a small size, the usual size and ten times it, as a command and from Python.

A command includes start-up and the report. Python is a later `popinfer.run` of a process, with no report.
--only takes a pattern for the cases' names. Training needs TensorFlow, here or in the peer called `train`.
The readers are timed by `reading`.
"""

import importlib.util
import json
import os
import re
import sys
import tempfile
from pathlib import Path

import numpy as np

from popinfer.cli.app import EXIT_UNCONVERGED
from tests.benchmarks import harness
from tests.benchmarks._cases import CASES
from tests.event.cases import format_toml

CPU_LIMIT = 100  # for each process, so that one slow case cannot delay the others


class CaseError(Exception):
    pass


def write_config(case, size, seed, directory):
    directory.mkdir()
    table = case.make_config(size, np.random.default_rng(seed), directory) | {"seed": seed}
    (directory / "config.toml").write_text(format_toml(table))
    return directory / "config.toml"


def measure_case(command):
    usage = harness.measure_process(command, CPU_LIMIT, check=False)
    if usage.stopped:
        raise CaseError(f"stopped after {CPU_LIMIT} s")
    if usage.status not in (0, EXIT_UNCONVERGED):
        print(usage.output[-3000:], file=sys.stderr)
        last_line = usage.output.strip().rpartition("\n")[2]
        raise CaseError(f"exit status {usage.status}: {last_line[:200]}")
    return usage


def benchmark_commands(job, target, python, configs):
    def measure_run(config):
        with tempfile.TemporaryDirectory() as out:
            return measure_case([python, "-m", "popinfer", "run", config, "--out", out])

    def describe_status(usage):
        return "unconverged" if usage.status else ""

    small, usual, large = configs
    cold = measure_run(usual)
    usage = measure_run(small)
    harness.record_row(job, usage, note=describe_status(usage), column="command, small")
    warm = measure_run(usual)
    harness.record_row(job, warm, target=target, note=describe_status(warm), column="command, usual")
    harness.record_row(job, cold, target="≤ 60 s", note=describe_status(cold), column="the same, cold")
    usage = measure_run(large)
    harness.record_growth(job, warm, usage, note=describe_status(usage), column="command, 10×")


def benchmark_python_api(job, python, configs):
    output = measure_case([python, "-m", "tests.benchmarks._warm_runs", configs[0], *configs]).output
    _, *costs = map(json.loads, re.findall("^cost (.*)", output, re.MULTILINE))

    def record_sizes(job, small, usual, large):
        harness.record_row(job, small, column="Python, small")
        harness.record_row(job, usual, column="Python, usual")
        harness.record_growth(job, usual, large, column="Python, 10×")

    record_sizes(job, *(harness.Cost(cost["seconds"], harness.to_gigabytes(cost["peak"])) for cost in costs))
    if len(methods := costs[0]["methods"]) > 1:
        for method in methods:
            record_sizes(
                f"{job.partition(':')[0]}: `{method}` alone", *(cost["methods"][method] for cost in costs)
            )


def benchmark_case(name, case, python, seed, directory):
    # Empty at first, so that the cold run fills it for the others.
    os.environ["NUMBA_CACHE_DIR"] = str(directory / "compiled")
    configs = [write_config(case, size, seed, directory / str(size)) for size in case.sizes]
    job = f"{name}; {' / '.join(f'{size:,}' for size in case.sizes)} {case.unit}"
    benchmark_commands(job, case.target, python, configs)
    benchmark_python_api(job, python, configs)


def main():
    trainer = sys.executable if importlib.util.find_spec("tensorflow") else harness.find_peer_python("train")
    options = harness.parse_arguments(__doc__, only="", trainer=trainer)
    for name, case in CASES.items():
        if not re.search(options.only, name):
            continue
        python = options.trainer if name.startswith("train") else sys.executable
        if not python:
            harness.record_skipped(name, "needs TensorFlow")
            continue
        try:
            with tempfile.TemporaryDirectory() as directory:
                benchmark_case(name, case, python, options.seed, Path(directory))
        except CaseError as error:
            harness.record_failure(name, str(error))


if __name__ == "__main__":
    main()
