"""An interrupted run resumes from its checkpoints, and gives the result of an uninterrupted run."""

import os
import signal
import time

import pytest
import xarray as xr

import popinfer
from popinfer.runtime import checkpoint
from tests.durability.processes import (
    SIGNAL_SENDERS,
    Command,
    assert_same_output,
    assert_undamaged,
    read_finished_files,
)
from tests.studies import kills


@pytest.fixture(autouse=True)
def _restore_sigint_handler():
    """Python ignores SIGINT if the tests were started in the background."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def run_until_interrupted(project, monkeypatch, action="second:interrupt"):
    with monkeypatch.context() as patch:
        patch.setenv("INSTRUMENTED_ACTION", action)
        with pytest.raises(KeyboardInterrupt):
            project.run()


@pytest.mark.parametrize(
    ("number", "workers"),
    [*((number, 1) for number in SIGNAL_SENDERS), (signal.SIGINT, 2), (signal.SIGKILL, 2)],
)
def test_a_signal_leaves_no_worker_and_the_run_resumes(project, number, workers):
    arguments = "run", project.config, "--out", project.out, "--workers", workers
    with Command(*arguments, env=os.environ | {"INSTRUMENTED_ACTION": "second:wait"}) as command:
        assert command.wait_until(
            lambda: (project.root / "waiting").exists() and (project.out / "first.nc").exists()
        )
        status = command.stop(number)
    assert status == (-number if number == signal.SIGKILL else 128 + number)
    assert "Traceback" not in command.output
    assert number == signal.SIGKILL or "again to resume" in command.output
    before = read_finished_files(project.out)
    project.pop_call_counts()
    project.run()
    assert list(project.pop_call_counts()) == ["second"]
    assert_undamaged(project.out, before)
    project.run("uninterrupted")
    assert_same_output(project.out, project.root / "uninterrupted")


@pytest.mark.long
def test_random_kills_of_a_calibration(tmp_path, rng):
    assert kills.run_study("calibrate", 3, 1, tmp_path, rng).startswith("3 kills")


@pytest.mark.parametrize("sampler", ["importance", "emcee", "dynesty"])
def test_no_likelihood_call_is_repeated_and_reordered_priors_keep_their_values(project, monkeypatch, sampler):
    project.edit("config.toml", 'label = "second"', f'label = "second"\nsampler = "{sampler}"')
    if sampler == "dynesty":
        project.edit("config.toml", "sampler =", "effective_samples = 500\nsampler =")
    project.run("uninterrupted")
    total_count = project.pop_call_counts()["second"]
    run_until_interrupted(project, monkeypatch)
    done_count = project.pop_call_counts()["second"]
    alpha, beta = 'alpha_chi = "Uniform(1, 3)"\n', 'beta_chi = "Uniform(4, 10)"\n'
    project.edit("config.toml", alpha + beta, f"{beta}# swapped\n{alpha}")
    draws = project.run()["second"]["posterior"]
    assert project.pop_call_counts() == {"second": total_count - done_count}
    assert draws["alpha_chi"].max() < 3 < 4 < draws["beta_chi"].min()
    assert_same_output(project.out, project.root / "uninterrupted")


@pytest.mark.parametrize("action", ["convert", "discard"])
def test_ctrl_c_stops_a_run_though_compiled_code_swallows_it(project, monkeypatch, action):
    run_until_interrupted(project, monkeypatch, f"first:{action}")
    assert list(project.pop_call_counts()) == ["first"]
    assert not read_finished_files(project.out)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert list(project.run()) == ["first", "second"]


def test_ctrl_c_waits_for_a_result_that_is_being_written(project, monkeypatch):
    encode = xr.DataTree.to_netcdf

    def encode_interrupted(tree, **options):
        signal.raise_signal(signal.SIGINT)
        return encode(tree, **options)

    monkeypatch.setattr(xr.DataTree, "to_netcdf", encode_interrupted)
    with pytest.raises(KeyboardInterrupt):
        project.run()
    assert [path.name for path in read_finished_files(project.out)] == ["first.nc"]


@pytest.mark.parametrize("kept_bytes", [0, 3, 1000])
def test_a_checkpoint_that_is_truncated_is_ignored(project, monkeypatch, kept_bytes):
    run_until_interrupted(project, monkeypatch)
    (checkpoint,) = project.out.glob(".popinfer/*/second/*.npz")
    checkpoint.write_bytes(checkpoint.read_bytes()[:kept_bytes])
    project.run(), project.run("uninterrupted")
    assert_same_output(project.out, project.root / "uninterrupted")


def test_a_checkpoint_of_other_priors_is_not_used(project, monkeypatch):
    run_until_interrupted(project, monkeypatch, "first:interrupt")
    project.edit("config.toml", "Uniform(4, 10)", "Uniform(4, 20)")
    project.run(), project.run("uninterrupted")
    assert_same_output(project.out, project.root / "uninterrupted")


def test_samples_are_on_disk_before_any_plot(project, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("popinfer.report.write_report", raise_interrupt)
        project.run()
    assert len(read_finished_files(project.out)) == 2
    assert not (project.out / "plots").exists()
    project.pop_call_counts()
    project.run()
    assert not project.pop_call_counts()
    assert (project.out / "report.html").exists()


def test_a_second_run_in_a_locked_directory_is_rejected(project):
    with Command(
        "run", project.config, "--out", project.out, env=os.environ | {"INSTRUMENTED_ACTION": "first:wait"}
    ) as first:
        assert first.wait_until((project.root / "waiting").exists)
        for overrides in ({}, {"seed": 5}):
            with pytest.raises(popinfer.UserError, match="another run is writing"):
                project.run(overrides=overrides)
        first.stop(signal.SIGKILL)
    assert list(project.run()) == ["first", "second"]


def test_a_resumed_result_counts_all_attempts(project, monkeypatch):
    """The clock advances by one hour for each interrupt, and is otherwise real."""
    read_clock, raise_signal, offset = time.perf_counter, signal.raise_signal, 0

    def advance_clock_and_raise(number):
        nonlocal offset
        offset += 3600
        raise_signal(number)

    monkeypatch.setattr(time, "perf_counter", lambda: read_clock() + offset)
    monkeypatch.setattr(signal, "raise_signal", advance_clock_and_raise)
    project.edit("config.toml", 'label = "second"', 'label = "second"\nsampler = "emcee"')
    run_until_interrupted(project, monkeypatch), run_until_interrupted(project, monkeypatch)
    assert [tree.attrs["seconds"] // 3600 for tree in project.run().values()] == [0, 2]


def test_a_killed_attempt_counts_until_its_last_checkpoint(tmp_path, monkeypatch, rng):
    monkeypatch.setattr(time, "perf_counter", lambda: 10.0)
    with checkpoint.use_checkpoint_directory(tmp_path):
        monkeypatch.setattr(time, "perf_counter", lambda: 52.0)
        checkpoint.Checkpoint("loop", rng).save({"step": 1})
        assert checkpoint.Attempt(tmp_path).previous_seconds == 42
