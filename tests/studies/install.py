"""A new user's first steps, outside the checkout: install, `init`, and run the quickstart.

    python -m tests.studies.install python3.14

Each Python installs the last commit twice, from a built wheel and from a git URL, with no lock file. The
install is then made read-only, and has no TensorFlow. Last, pip adds the example package of plugins.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conftest import ROOT

# Root may write anywhere until it drops that capability.
UNPRIVILEGED = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    if process.returncode:
        sys.exit(f"{command} exited with {process.returncode}:\n{process.stdout}\n{process.stderr}")
    return process.stdout


def run_quickstart(environment, directory):
    directory.mkdir()
    run_command("chmod", "-R", "a-w", environment)
    options = {"cwd": directory, "env": {"HOME": str(directory), "PATH": os.defpath}}
    popinfer = [*UNPRIVILEGED, environment / "bin/popinfer"]
    try:
        run_command(*popinfer, "init", **options)
        run_command(*popinfer, "run", "quickstart.toml", "--out", "out", **options)
    finally:
        run_command("chmod", "-R", "u+w", environment)
    assert not list(environment.rglob("*.nbi")), "the install was written to"
    names = {path.name for path in (directory / "out").iterdir()}
    assert names >= {"emcee.nc", "beta-dnn.nc", "beta-dnn-published.nc", "report.html"}, names


def add_plugins(environment, directory):
    run_command(environment / "bin/popinfer", "init", "third_party_plugin", cwd=directory)
    run_command(environment / "bin/pip", "install", "./third_party_plugin", cwd=directory)
    assert run_command(environment / "bin/popinfer", "plugins").count("[popinfer-extras 1.0]") == 4


def main(pythons):
    with tempfile.TemporaryDirectory() as name:
        directory, url = Path(name), f"git+{ROOT.as_uri()}"
        for index, python in enumerate(pythons):
            environment = directory / f"environment-{index}"
            run_command(python, "-m", "venv", environment)
            pip = environment / "bin/pip"
            run_command(pip, "wheel", "--no-deps", "--wheel-dir", directory, url)
            (wheel,) = directory.glob("*.whl")
            for kind, source in (("wheel", wheel), ("git URL", url)):
                run_command(pip, "install", source, cwd=directory)
                assert "tensorflow" not in run_command(pip, "list")
                run_quickstart(environment, directory / f"{kind}-{index}")
                add_plugins(environment, directory / f"{kind}-{index}")
                run_command(pip, "uninstall", "--yes", "popinfer", "popinfer-extras")
                version = run_command(python, "--version").strip()
                print(f"{version}, {kind}: the quickstart ran, and plugins were added", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [sys.executable])
