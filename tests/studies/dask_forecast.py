"""A forecast from strain on a real dask scheduler and two workers on loopback, one killed midway.

    python -m tests.studies.dask_forecast

Every event's and combiner's draws must equal those of a serial run.
"""

import os
import signal
import threading
import time

import distributed
import xarray as xr

import popinfer
from tests.conftest import ROOT

CONFIG = ROOT / "examples" / "aplus_forecast.toml"
SMALL_OVERRIDES = {"simulation.events": 3, "combiner.effective_samples": 300, "source.minimum_frequency": 40}


def kill_busy_worker(client, killed):
    processes = client.run(os.getpid)
    while not (busy := [worker for worker, jobs in client.processing().items() if jobs]):
        time.sleep(0.1)
    time.sleep(2)
    if client.processing()[busy[0]]:
        os.kill(processes[busy[0]], signal.SIGKILL)
        killed.set()


def main():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    killed = threading.Event()
    with distributed.LocalCluster(n_workers=2, **options) as cluster, cluster.get_client() as client:
        threading.Thread(target=kill_busy_worker, args=(client, killed), daemon=True).start()
        results = popinfer.run(
            CONFIG, overrides=SMALL_OVERRIDES, scheduler=cluster.scheduler_address, quiet=True
        )
    assert killed.is_set(), "no worker was killed during a job"
    for label, tree in popinfer.run(CONFIG, overrides=SMALL_OVERRIDES, quiet=True).items():
        xr.testing.assert_equal(results[label]["posterior"], tree["posterior"])
        print(f"{label}: the same draws")


if __name__ == "__main__":
    main()
