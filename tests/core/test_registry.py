import os
import subprocess
import sys

import pytest

import popinfer
from popinfer.plugin import registry

ESTIMATOR = """
import popinfer

class Mine(popinfer.PopulationEstimator):
    def infer(self, problem, rng):
        return popinfer.Posterior(problem.priors.sample(rng, 10), 10)
"""
HOOK = """
import popinfer

@popinfer.hookimpl
def popinfer_plugins():
    return [popinfer.Registration("estimator", {name!r}, {target!r})]
"""


@pytest.fixture
def install(tmp_path):
    """Write a distribution as pip would, and return an environment that finds it."""

    def write_distribution(package, source):
        (tmp_path / f"{package}.py").write_text(source)
        record = tmp_path / f"{package}-1.2.dist-info"
        record.mkdir()
        (record / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.2\n")
        (record / "entry_points.txt").write_text(f"[popinfer]\nplugins = {package}\n")
        return os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *sys.path])}

    return write_distribution


def test_every_built_in_loads():
    built_in = [entry for entry in registry.list_registrations() if entry.distribution == "popinfer"]
    assert {entry.load().kind for entry in built_in} == set(registry.KINDS)


@pytest.mark.parametrize("command", ["--help", "plugins"])
def test_help_and_listing_import_nothing_heavy(command):
    run = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "popinfer", command],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"tensorflow", "bilby", "numpy", "xarray", "numba"}


def test_broken_plugins_are_listed_and_do_not_affect_the_others(cli, install):
    install("crashes", "raise RuntimeError('no licence server')")
    install("dangling", HOOK.format(name="lost", target="nowhere:Lost"))
    install("misspelt", HOOK.format(name="x", target="y:Z").replace("popinfer_plugins", "popinfer_plugin"))
    environment = install("working", ESTIMATOR + HOOK.format(name="mine", target="working:Mine"))
    listing = cli("plugins", env=environment)
    broken = "\n".join(line for line in listing.stdout.splitlines() if "BROKEN" in line)
    assert listing.returncode == 0
    assert all(reason in broken for reason in ("no licence server", "nowhere", "popinfer_plugin"))
    assert "[working 1.2]" in listing.stdout
    assert cli("plugins", "mine", env=environment).returncode == 0


def test_a_name_conflict_names_both_packages(cli, install):
    install("first", ESTIMATOR + HOOK.format(name="mine", target="first:Mine"))
    environment = install("second", ESTIMATOR + HOOK.format(name="mine", target="second:Mine"))
    run = cli("plugins", "mine", env=environment)
    assert run.returncode == 2
    assert "first" in run.stderr and "second" in run.stderr


def test_a_notebook_may_redefine_its_plugin_but_not_a_built_in():
    for default in (1, 2):

        @popinfer.register("mine")
        class Mine(popinfer.PopulationEstimator):
            steps: int = default

            def infer(self, problem, rng):
                raise NotImplementedError

    assert popinfer.load("estimator", "mine").steps == 2
    popinfer.register("emcee")(Mine)
    with pytest.raises(popinfer.PluginError, match="both register"):
        popinfer.load("estimator", "emcee")


def test_a_plugin_that_lacks_an_abstract_method_is_rejected():
    @popinfer.register("incomplete")
    class Incomplete(popinfer.PopulationEstimator):
        pass

    with pytest.raises(popinfer.PluginError, match=r"incomplete.*infer"):
        popinfer.load("estimator", "incomplete")
