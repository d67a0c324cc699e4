"""Execution of independent calls: serially, in local processes, or on a dask cluster."""

import functools
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from concurrent import futures
from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import cloudpickle
from threadpoolctl import threadpool_limits

from popinfer.plugin import registry
from popinfer.runtime import batch_jobs
from popinfer.runtime.checkpoint import hash_checkpoints
from popinfer.runtime.cluster import Cluster
from popinfer.runtime.job_scripts import start_scheduler
from popinfer.utils import signals
from popinfer.utils.errors import UserError

MAX_WORKERS = 1024
_SINGLE_THREAD_ENV = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Executor:
    """Runs independent calls. Workers start at the first batch that can use them."""

    def __init__(
        self, workers: int = 1, scheduler: str | None = None, cluster: Cluster | None = None
    ) -> None:
        if not 1 <= workers <= MAX_WORKERS:
            raise UserError(f"workers must be between 1 and {MAX_WORKERS}, not {workers}.")
        if workers > 1 and scheduler:
            raise UserError("use --workers for this machine or --scheduler for a dask cluster, not both.")
        self._workers, self._scheduler = workers, scheduler
        self._cluster = cluster if workers == 1 and not scheduler else None
        self._resources = ExitStack()
        self._local_pool: futures.Executor | None = None
        self._batch_jobs: batch_jobs.BatchJobs | None = None
        self._finished_count = 0
        self._checkpoint_hashes: set[str] = set()
        self.checkpoint_directory: Path | None = None
        """Where the calls save checkpoints, which show that batch jobs are making progress."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._resources.close()

    def run[Key, Value](
        self, calls: Mapping[Key, Callable[[], Value]]
    ) -> Iterator[tuple[Key, Value | Exception]]:
        """Yield each call's key and its value, or its exception, as it finishes."""
        is_remote = self._scheduler or self._cluster
        if not calls or not (is_remote or min(self._workers, len(calls)) > 1):
            for key, call in calls.items():
                yield key, _call_and_catch(functools.partial(_call_single_threaded, call))
            return
        waiting, retried = deque(calls), set()
        running: dict[futures.Future[Value], Key] = {}
        progress_at_submission = dict.fromkeys(calls, self._get_progress())
        # Limit the calls queued for local workers, because each holds a copy of its data.
        max_running = len(calls) if is_remote else 2 * self._workers
        while waiting or running:
            while waiting and len(running) < max_running:
                key = waiting.popleft()
                running[self._submit(calls[key])] = key
            timeout = batch_jobs.POLL_INTERVAL if self._batch_jobs else None
            for future in futures.wait(running, timeout, futures.FIRST_COMPLETED).done:
                key, outcome = running.pop(future), _call_and_catch(future.result)
                # One killed process fails every pending call of a local pool.
                if isinstance(outcome, futures.BrokenExecutor) and key not in retried:
                    retried.add(key)
                    waiting.append(key)
                # Dask retries a call a few times only, and a long one outlasts many batch jobs.
                elif self._is_lost_with_job(outcome) and self._get_progress() > progress_at_submission[key]:
                    progress_at_submission[key] = self._get_progress()
                    waiting.append(key)
                else:
                    self._finished_count += 1
                    yield key, outcome
            if self._batch_jobs and (waiting or running):
                self._batch_jobs.resubmit_ended()

    def _is_lost_with_job(self, outcome: object) -> bool:
        if not self._batch_jobs:
            return False
        from distributed import KilledWorker  # optional dependency

        return isinstance(outcome, KilledWorker)

    def _get_progress(self) -> int:
        """The number of calls finished and, with batch jobs, of distinct checkpoints seen."""
        if self._cluster and self.checkpoint_directory:
            self._checkpoint_hashes |= hash_checkpoints(self.checkpoint_directory)
        return self._finished_count + len(self._checkpoint_hashes)

    def map[Key, Value](self, calls: Mapping[Key, Callable[[], Value]]) -> Iterator[tuple[Key, Value]]:
        """As `run`, but the first exception is raised."""
        for key, outcome in self.run(calls):
            if isinstance(outcome, Exception):
                raise outcome
            yield key, outcome

    def _submit[Value](self, call: Callable[[], Value]) -> futures.Future[Value]:
        pool = self._remote_pool if self._scheduler or self._cluster else self._get_local_pool()
        return pool.submit(_call_in_worker, cloudpickle.dumps((registry.local_registrations, call)))

    def _get_local_pool(self) -> futures.Executor:
        import loky  # deferred: serial runs do not need it

        # loky returns the same pool, or a new one if that is broken.
        pool = loky.get_reusable_executor(
            self._workers,
            timeout=None,
            env=_SINGLE_THREAD_ENV,
            initializer=_exit_with_parent,
            initargs=(os.getpid(),),
        )
        if pool is not self._local_pool:
            self._local_pool = pool
            self._resources.callback(pool.shutdown, kill_workers=True)
        return pool

    @functools.cached_property
    def _remote_pool(self) -> futures.Executor:
        try:
            import distributed  # optional dependency

            address = self._start_batch_jobs(self._cluster) if self._cluster else self._scheduler
            client = distributed.Client(address, timeout=15, set_as_default=False)
        except UserError:
            raise
        except ImportError as error:
            raise UserError(f"clusters need dask ({error}). Install popinfer's `cluster` extra.") from error
        except (OSError, ValueError, TypeError, RuntimeError) as error:
            raise UserError(f"cannot reach the cluster: {error}. Check --scheduler or [cluster].") from error
        return self._resources.enter_context(client).get_executor(pure=False)

    def _start_batch_jobs(self, cluster: Cluster) -> Any:
        """Submit the batch jobs, and return the dask cluster to connect to."""
        factory = self._resources.enter_context(start_scheduler(cluster))
        self._batch_jobs = batch_jobs.BatchJobs(cluster, factory, self._get_progress)
        self._resources.callback(self._batch_jobs.cancel_all)
        self._batch_jobs.submit_all()
        return factory.dask_cluster


def _call_and_catch[Value](call: Callable[[], Value]) -> Value | Exception:
    try:
        return call()
    except Exception as error:
        return error
    finally:
        signals.raise_if_interrupted()


def _call_single_threaded[Value](call: Callable[[], Value]) -> Value:
    # The matrices are small, and a fixed summation order gives the same draws on any number of workers.
    with threadpool_limits(1, "blas"):
        return call()


def _call_in_worker(payload: bytes) -> Any:
    plugins, call = cloudpickle.loads(payload)
    registry.local_registrations.update(plugins)
    return _call_single_threaded(call)


def _exit_with_parent(parent_pid: int) -> None:
    """Stop a worker whose run was killed, before it overwrites the checkpoints of the resumed run."""

    def poll_parent() -> None:
        while os.getppid() == parent_pid:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=poll_parent, daemon=True).start()
