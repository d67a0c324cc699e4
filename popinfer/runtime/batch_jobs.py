"""Submitting a cluster's batch jobs, and resubmitting those that end before the work does."""

import itertools
import os
import re
import shlex
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from popinfer.runtime.cluster import Cluster
from popinfer.runtime.job_scripts import JobFactory
from popinfer.utils import signals
from popinfer.utils.errors import UserError

POLL_INTERVAL = 15.0  # seconds between queries of the batch system
MAX_FAILURES = 3  # consecutive jobs that may end without progress
MAX_QUERY_FAILURES = 40
_COMMAND_TIMEOUT = 120.0  # seconds
# SLURM accepts some jobs that exceed a limit, and leaves them pending forever with one of these reasons.
_PERMANENT_REASON = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|(Account|QOS)NotAllowed|\w+PerJob(Limit)?"
)
_HTCONDOR_ACTIVE_STATES = ("1", "2", "6", "7")  # idle, running, transferring output, suspended


@dataclass
class _Slot:
    """One of the `jobs` of a `[cluster]` table, which successive batch jobs fill."""

    job: Any = None
    progress: int = 0
    """The run's progress at the last submission."""
    failure_count: int = 0


class BatchJobs:
    """`get_progress` returns a number that grows whenever a call finishes or a checkpoint advances."""

    def __init__(self, cluster: Cluster, factory: JobFactory, get_progress: Callable[[], int]) -> None:
        self._system, self._factory, self._get_progress = cluster.system, factory, get_progress
        self._slots = [_Slot() for _ in range(cluster.jobs)]
        self._worker_count = cluster.jobs * cluster.cores
        self._job_numbers = itertools.count()
        self._next_poll = 0.0
        self._query_failure_count = 0
        self._last_failure = ""

    def submit_all(self) -> None:
        progress = self._get_progress()
        for slot in self._slots:
            self._submit(slot, progress)
        self._next_poll = time.monotonic() + POLL_INTERVAL

    def cancel_all(self) -> None:
        _cancel_jobs([slot.job for slot in self._slots if slot.job])

    def resubmit_ended(self) -> None:
        """Replace the jobs that have ended. Raises `UserError` once no job can make progress."""
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + POLL_INTERVAL
        if len(self._factory.dask_cluster.scheduler.workers) >= self._worker_count:
            return
        self._release_ended()
        if not (empty_slots := [slot for slot in self._slots if not slot.job]):
            return
        progress = self._get_progress()
        for slot in empty_slots:
            if progress > slot.progress:
                slot.failure_count = 0
            if slot.failure_count < MAX_FAILURES:
                try:
                    self._submit(slot, progress)
                except UserError as error:  # may be transient: the first submission was accepted
                    slot.failure_count += 1
                    self._last_failure = str(error)
        if all(not slot.job and slot.failure_count >= MAX_FAILURES for slot in self._slots):
            raise UserError(
                f"{MAX_FAILURES} batch jobs in a row ended without a result or a new checkpoint. "
                f"The last: {self._last_failure} Fix the error in the log or, if they reached a limit, raise "
                "walltime or memory under [cluster]. Then run again to resume."
            )

    def _submit(self, slot: _Slot, progress: int) -> None:
        job, slot.progress = self._factory.make_job(f"popinfer-{next(self._job_numbers)}"), progress
        command = shlex.split(job.submit_command)[0]
        try:
            with signals.defer_signals():  # a job whose id is lost could not be cancelled
                self._factory.dask_cluster.sync(job.start, callback_timeout=_COMMAND_TIMEOUT)
                slot.job = job
        except FileNotFoundError:
            raise UserError(f"{command} was not found. Run on a submit node, or use --workers.") from None
        except (OSError, RuntimeError, ValueError) as error:
            reason = " ".join(str(error).rpartition("stderr:")[2].split()).rstrip(".") or repr(error)
            raise UserError(
                f"{command} rejected the job: {reason}. Check [cluster] and its options."
            ) from None

    def _release_ended(self) -> None:
        if not (slots := [slot for slot in self._slots if slot.job]):
            return
        query = _query_slurm if self._system == "slurm" else _query_htcondor
        try:
            failures = query([slot.job for slot in slots])
        except (OSError, subprocess.SubprocessError) as error:
            self._query_failure_count += 1
            has_workers = self._factory.dask_cluster.scheduler.workers
            if self._query_failure_count >= MAX_QUERY_FAILURES and not has_workers:
                reason = getattr(error, "stderr", "") or error
                raise UserError(
                    f"no worker is connected, and the batch system does not answer: {reason!s:.300} "
                    "Run again to resume once it does."
                ) from None
            return
        self._query_failure_count = 0
        ended = [slot for slot in slots if slot.job.job_id in failures]
        _cancel_jobs([slot.job for slot in ended])  # a held job is still in the queue
        for slot in ended:
            self._last_failure = failures[slot.job.job_id]
            slot.job = None
            slot.failure_count += 1


def _run_command(arguments: list[str]) -> str:
    # A user's SQUEUE_STATES or SQUEUE_PARTITION would hide jobs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")}
    return subprocess.run(
        arguments, env=environment, capture_output=True, text=True, check=True, timeout=_COMMAND_TIMEOUT
    ).stdout


def _cancel_jobs(jobs: list[Any]) -> None:
    if jobs:
        with suppress(OSError, subprocess.SubprocessError):  # a job may have ended already
            _run_command([*shlex.split(jobs[0].cancel_command), *(job.job_id for job in jobs)])


def _query_slurm(jobs: list[Any]) -> dict[str, str]:
    """A description of each job that has ended, by its id."""
    # By user, because --jobs fails for an id that SLURM has purged.
    output = _run_command(["squeue", "--noheader", "--all", f"--user={os.getuid()}", "--format=%F %r"])
    reasons = {job_id: reason for job_id, _, reason in (line.partition(" ") for line in output.splitlines())}
    failures = {}
    for job in jobs:
        reason = reasons.get(job.job_id)
        if reason is None:
            log = f"in {job.log_directory}" if job.log_directory else f"slurm-{job.job_id}.out"
            failures[job.job_id] = f"job {job.job_id}, whose log is {log}."
        elif reason.endswith("requeued held"):
            failures[job.job_id] = f"job {job.job_id} ({reason})."
        elif _PERMANENT_REASON.fullmatch(reason):
            raise UserError(
                f"SLURM will never start job {job.job_id} ({reason}). Under [cluster], ask for a walltime, "
                "cores and memory that the queue allows, or for another queue."
            )
    return failures


def _query_htcondor(jobs: list[Any]) -> dict[str, str]:
    """A description of each job that has ended or is held, by its id."""
    schedd_arguments = shlex.split(jobs[0].cancel_command)[1:]
    fields = ["-autoformat:j", "JobStatus", "HoldReason"]
    output = _run_command(["condor_q", *schedd_arguments, *(job.job_id for job in jobs), *fields])
    failures = {job.job_id: f"job {job.job_id}; the option log_directory keeps its log." for job in jobs}
    for job_id, state, *reason in (line.split() for line in output.splitlines() if line.strip()):
        if state in _HTCONDOR_ACTIVE_STATES:
            failures.pop(job_id, None)
        elif reason != ["undefined"]:
            failures[job_id] = f"job {job_id} ({' '.join(reason)})."
    return failures
