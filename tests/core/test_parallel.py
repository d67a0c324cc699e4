"""Serial, local and dask execution give the same draws, even if a worker is killed."""

import os
from pathlib import Path

import pytest
import threadpoolctl
import xarray as xr

import popinfer
from popinfer import UserError
from popinfer.results.storage import get_attribute
from popinfer.runtime.executor import Executor

LABELS = ["a", "b", "c"]


def make_config(**options):
    """A config whose estimator comes from a local file, which no worker can import."""
    return {
        "task": "population",
        "plugins": [str(Path(__file__).with_name("toy_plugins.py"))],
        "simulation": {"events": 3, "samples": 50},
        "model": [{"plugin": "beta-spin"}],
        "estimator": [{"plugin": "toy", "label": label, "delay": 0.2, **options} for label in LABELS],
    }


def assert_same_draws(results, expected):
    assert list(results) == list(expected)
    for label, tree in results.items():
        xr.testing.assert_equal(tree["posterior"], expected[label]["posterior"])


def get_process_ids(results):
    return {get_attribute(tree, "diagnostics")["process"] for tree in results.values()}


@pytest.fixture(scope="module")
def scheduler():
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with distributed.LocalCluster(n_workers=2, **options) as cluster:
        yield cluster.scheduler_address


def test_local_workers_give_the_serial_draws_though_one_is_killed(tmp_path):
    results = popinfer.run(make_config(kill_marker=str(tmp_path / "died")), workers=2, quiet=True)
    assert (tmp_path / "died").exists()
    assert os.getpid() not in get_process_ids(results)
    assert_same_draws(results, popinfer.run(make_config(), quiet=True))


def test_dask_workers_give_the_serial_draws_though_one_is_killed(tmp_path, scheduler):
    results = popinfer.run(make_config(kill_marker=str(tmp_path / "died")), scheduler=scheduler, quiet=True)
    assert (tmp_path / "died").exists()
    assert os.getpid() not in get_process_ids(results)
    assert_same_draws(results, popinfer.run(make_config(), quiet=True))


def test_a_call_that_always_kills_its_worker_fails_and_ends():
    with Executor(2) as executor:
        outcomes = dict(executor.run({0: lambda: os._exit(1), 1: lambda: os._exit(1)}))
    assert sorted(outcomes) == [0, 1]
    assert all(isinstance(outcome, Exception) for outcome in outcomes.values())


@pytest.mark.parametrize("workers", [1, 2])
def test_each_call_has_one_blas_thread(workers):
    def get_thread_counts():
        import numpy  # noqa: F401

        return {pool["num_threads"] for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"}

    with threadpoolctl.threadpool_limits(2), Executor(workers) as executor:
        assert dict(executor.map({0: get_thread_counts, 1: get_thread_counts})) == {0: {1}, 1: {1}}


@pytest.mark.parametrize("options", [{"workers": 0}, {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}])
def test_contradictory_flags_are_rejected(options):
    with pytest.raises(UserError, match="workers"):
        Executor(**options)
