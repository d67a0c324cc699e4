"""The time of the commands that do no inference, such as `--help`."""

import sys
import tempfile
from pathlib import Path

from tests.benchmarks import harness

QUICKSTART = harness.EXAMPLES / "quickstart.toml"


def measure_best_of_three(*command):
    return min(
        (harness.measure_process([sys.executable, *command]) for _ in range(3)), key=lambda usage: usage.cpu
    )


def main():
    seed = harness.parse_arguments(__doc__).seed
    for arguments in ["--help"], ["plugins"], ["init", "--list"], ["data"]:
        usage = measure_best_of_three("-m", "popinfer", *arguments)
        harness.record_row(f"`popinfer {' '.join(arguments)}`", usage, target="≤ 0.5 s")
    harness.record_row("`from popinfer import run`", measure_best_of_three("-c", "from popinfer import run"))
    with tempfile.TemporaryDirectory() as directory:
        out = Path(directory, "out")
        run = ["run", QUICKSTART, "--out", out, "--set", f"seed={seed}"]
        harness.measure_popinfer(*run)
        for job, arguments in {
            "`popinfer check` of the quickstart": ["check", QUICKSTART],
            "`popinfer run` of a finished quickstart": run,
            "`popinfer compare` of its three results": ["compare", out, "--out", Path(directory, "compared")],
            "`popinfer inspect` of a result": ["inspect", out / "emcee.nc"],
            "`popinfer export` of a result": [
                "export",
                out / "emcee.nc",
                "--out",
                Path(directory, "draws.csv"),
            ],
        }.items():
            harness.record_row(job, harness.measure_popinfer(*arguments), target="≤ 5 s")


if __name__ == "__main__":
    main()
