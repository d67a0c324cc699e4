"""Batch jobs against mock `sbatch`, `squeue` and `scancel` scripts. The real SLURM is in tests/studies."""

import itertools
import os
import shlex
import signal
import socket
import ssl
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from popinfer import UserError
from popinfer.runtime import batch_jobs, checkpoint
from popinfer.runtime.cluster import Cluster
from popinfer.runtime.executor import Executor
from popinfer.runtime.job_scripts import start_scheduler

dask = pytest.importorskip("dask")
pytest.importorskip("dask_jobqueue")

LOOPBACK = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": ["--host", "127.0.0.1"]}
DIRECTORY_NAME = "my runs $(touch executed) $HOME it's"
# A job's id is the id of its process group.
MOCK_SLURM = {
    "sbatch": 'setsid bash -c "$(cat "$1")" >>"$STATE/log" 2>&1 &\necho $! | tee -a "$STATE/jobs"',
    "squeue": """for id in $(cat "$STATE/jobs"); do
        if grep -qs '^State:.[^Z]' /proc/$id/status; then echo "$id None"; fi
    done""",
    "scancel": 'echo "$@" >>"$STATE/cancelled"; for id; do kill -KILL -- -$id; done',
}


@pytest.fixture
def mock_commands(tmp_path, monkeypatch):
    """Installs shell scripts by name, and runs the test in a directory whose name needs quoting."""
    for name in ("bin", DIRECTORY_NAME):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / DIRECTORY_NAME)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("STATE", str(tmp_path))
    monkeypatch.setattr(batch_jobs, "POLL_INTERVAL", 0.05)

    def install_scripts(**scripts):
        for name, body in scripts.items():
            (tmp_path / "bin" / name).write_text(f"#!/bin/bash\n{body}\n")
            (tmp_path / "bin" / name).chmod(0o755)

    return install_scripts


def run_on_cluster(call, system="slurm", checkpoint_directory=None, **options):
    with Executor(cluster=Cluster(system=system, options=LOOPBACK | options)) as executor:
        executor.checkpoint_directory = checkpoint_directory
        return dict(executor.map({0: call}))[0]


def test_a_call_completes_although_its_batch_jobs_are_killed(mock_commands, tmp_path, monkeypatch):
    mock_commands(**MOCK_SLURM)
    directory = Path.cwd()

    def count_to_two():
        with checkpoint.use_checkpoint_directory(directory):
            state = checkpoint.Checkpoint("count", np.random.default_rng(0))
            count = (state.load() or {"count": 0})["count"]
            if count < 2:
                state.save({"count": count + 1})
                os.killpg(0, signal.SIGKILL)
                time.sleep(60)
            return count

    # Any job without progress, or any loss that the executor did not retry, would now end the run.
    monkeypatch.setattr(batch_jobs, "MAX_FAILURES", 1)
    with dask.config.set({"distributed.scheduler.allowed-failures": 0}):
        assert run_on_cluster(count_to_two, checkpoint_directory=directory, nanny=False) == 2
    job_ids = (tmp_path / "jobs").read_text().split()
    assert len(job_ids) == 3
    assert job_ids[-1] in (tmp_path / "cancelled").read_text().split()
    assert {path.name for path in directory.iterdir()} == {"1-count.npz", "seconds"}


@pytest.mark.parametrize(
    ("scripts", "message", "submission_count"),
    [
        ({"sbatch": "echo 'invalid partition' >&2; exit 1"}, "sbatch rejected the job: invalid partition", 1),
        ({"squeue": "true"}, r"3 batch jobs in a row .*slurm-7\.out", 3),
        ({"squeue": "echo 7 PartitionTimeLimit"}, r"never start job 7 \(PartitionTimeLimit\)", 1),
        ({"squeue": "echo 'no controller' >&2; exit 1"}, "does not answer: no controller", 1),
    ],
)
def test_jobs_that_cannot_progress_stop_the_run(mock_commands, tmp_path, scripts, message, submission_count):
    scripts = {"sbatch": "echo Submitted batch job 7", "scancel": "true"} | scripts
    mock_commands(**scripts | {"sbatch": f'echo job >>"$STATE/jobs"; {scripts["sbatch"]}'})
    with pytest.raises(UserError, match=message):
        run_on_cluster(int)
    assert len((tmp_path / "jobs").read_text().split()) == submission_count


def test_held_htcondor_jobs_are_removed_and_reported(mock_commands, tmp_path):
    mock_commands(
        condor_submit='cp "$1" "$STATE/submit"; echo "1 job(s) submitted to cluster 7."',
        condor_q="echo 7.0 5 memory limit exceeded",
        condor_rm='echo "$@" >>"$STATE/cancelled"',
    )
    with pytest.raises(UserError, match=r"job 7\.0 \(memory limit exceeded\)"):
        run_on_cluster(int, "htcondor", queue="normal", walltime="1-01:30:00", account="ligo.dev")
    assert (tmp_path / "cancelled").read_text().split() == ["7.0"] * 3
    submit_file = (tmp_path / "submit").read_text()
    for line in (
        'MY.BatchQueue = "normal"',
        "allowed_execute_duration = 91800",
        "accounting_group = ligo.dev",
    ):
        assert line in submit_file.splitlines()
    assert "$(touch" not in submit_file


def test_a_job_script_passes_paths_unchanged_with_tls_and_no_dashboard(mock_commands, monkeypatch):
    directory = Path.cwd()
    (directory / "python").write_text('#!/bin/sh\nprintf "%s\\n" "$@"')
    (directory / "python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(directory / "python"))
    options = LOOPBACK | {"local_directory": "$SCRATCH/a $(touch executed)", "log_directory": "my logs"}
    with start_scheduler(Cluster(system="slurm", cores=2, options=options)) as factory:
        script = factory.make_job("test").job_script()
        output = subprocess.check_output(["bash", "-c", script], env={"SCRATCH": "/a b"}, text=True)
        arguments = output.splitlines()
        values = dict(itertools.pairwise(arguments))
        assert Path(values["--tls-key"]).parents[1] == directory
        assert Path(values["--tls-key"]).parent.stat().st_mode & 0o077 == 0
        sockets = factory.dask_cluster.scheduler.http_server._sockets.values()
        assert {each.getsockname()[0] for each in sockets} == {"127.0.0.1"}
    assert arguments[2].startswith("tls://127.0.0.1")
    assert (values["--nthreads"], values["--local-directory"]) == ("1", "/a b/a $(touch executed)")
    assert "--no-dashboard" in arguments
    assert ["#SBATCH", "-o", "my logs/dask-worker-%J.out"] in map(shlex.split, script.splitlines())
    assert not (directory / "executed").exists()


def test_a_broken_tls_connection_leaves_the_others_working(tmp_path):
    from popinfer.runtime.tls import create_security

    def connect_pair(security):
        server, client = socket.socketpair()
        server_context = security.get_listen_args("scheduler")["ssl_context"]
        with ThreadPoolExecutor(1) as pool:
            accepted = pool.submit(server_context.wrap_socket, server, server_side=True)
            client = security.get_connection_args("worker")["ssl_context"].wrap_socket(client)
        return accepted.result(), client

    with create_security(tmp_path) as security:
        (broken, killed_peer), (healthy, peer) = connect_pair(security), connect_pair(security)
    with broken, healthy, peer:
        killed_peer.close()
        with pytest.raises(OSError, match=r"Broken pipe|EOF"):
            broken.send(b"task")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
