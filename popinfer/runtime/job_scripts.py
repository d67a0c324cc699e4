"""The dask scheduler and job scripts of a `[cluster]` table. dask-jobqueue itself quotes no path."""

import copy
import os
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from popinfer.runtime.cluster import Cluster
from popinfer.utils.errors import UserError

_NO_WORKER_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
_VARIABLE = re.compile(r"(\$[A-Za-z_]\w*|\$\{[A-Za-z_]\w*\})", re.ASCII)


@dataclass(frozen=True)
class JobFactory:
    dask_cluster: Any
    """A dask-jobqueue cluster. It runs the scheduler and is never scaled."""

    def make_job(self, name: str) -> Any:
        """An unsubmitted dask-jobqueue job, whose workers' names begin with `name`."""
        spec, scheduler = self.dask_cluster.new_spec, self.dask_cluster.scheduler
        options = spec["options"] | {"security": _quote_security(spec["options"]["security"])}
        job = spec["cls"](scheduler.contact_address or scheduler.address, name=name, **options)
        if directory := job.log_directory:
            if hasattr(job, "job_header_dict"):
                job.job_header_dict["LogDirectory"] = str(directory).replace("$", "$(DOLLAR)")
            else:
                quoted = shlex.quote(str(directory).replace("%", "%%"))
                job.job_header = job.job_header.replace(f" {directory}/", f" {quoted}/")
        return job


@contextmanager
def start_scheduler(cluster: Cluster) -> Iterator[JobFactory]:
    import dask.config  # dask is an optional dependency, which `tls` imports too
    import dask_jobqueue

    from popinfer.runtime.tls import create_security

    options: dict[str, Any] = cluster.options | {"n_workers": 0}

    def get_option(name: str) -> Any:
        return options.get(name) or dask.config.get(f"jobqueue.{cluster.system}.{name}", None)

    python = str(get_option("python") or sys.executable)
    # Anything but a file is a shell command, such as "apptainer exec image.sif python".
    options["python"] = quote_path(python) if Path(python).is_file() else python
    if local_directory := get_option("local_directory"):
        options["local_directory"] = _quote_with_variables(str(local_directory))
    options["worker_extra_args"] = [*_NO_WORKER_DASHBOARD, *(get_option("worker_extra_args") or [])]
    no_dashboard = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    options["scheduler_options"] = no_dashboard | options.get("scheduler_options", {})
    cluster_class: Any = dask_jobqueue.SLURMCluster
    if cluster.system == "htcondor":
        cluster_class = dask_jobqueue.HTCondorCluster
        directives = _pop_htcondor_directives(options) | dict(get_option("job_extra_directives") or {})
        options = {"disk": "1GB"} | options | {"job_extra_directives": directives}
    with ExitStack() as stack:
        # Workers connect from other nodes, so the scheduler cannot use loopback. TLS authenticates them.
        if options.get("security", True) is True:
            shared = Path(os.path.expandvars(options.get("shared_temp_directory", "."))).expanduser()
            options["security"] = stack.enter_context(create_security(shared.absolute()))
        dask_cluster = cluster_class(
            cores=cluster.cores, processes=cluster.cores, memory=cluster.memory, **options
        )
        yield JobFactory(stack.enter_context(dask_cluster))


def quote_path(path: str) -> str:
    """One shell word. Closing the quotes after each $ also keeps HTCondor from expanding a macro."""
    return shlex.quote(path).replace("$", "$''")


def _quote_with_variables(path: str) -> str:
    """As `quote_path`, but the node's shell expands $NAME and ${NAME}, as in "$TMPDIR/dask"."""
    parts = _VARIABLE.split(str(Path(path).expanduser()))
    return "".join(f'"{part}"' if index % 2 else quote_path(part) for index, part in enumerate(parts) if part)


def _quote_security(security: Any) -> Any:
    if security:
        security = copy.copy(security)
        for field in ("tls_ca_file", "tls_worker_cert", "tls_worker_key"):
            if path := getattr(security, field):
                setattr(security, field, quote_path(path))
    return security


def _pop_htcondor_directives(options: dict[str, Any]) -> dict[str, Any]:
    """Remove the options that dask-jobqueue has for SLURM only, and return HTCondor's equivalents."""
    directives: dict[str, Any] = {}
    if queue := options.pop("queue", None):
        # The job attribute itself: condor_submit ignores `batch_queue` outside the grid universe.
        directives["MY.BatchQueue"] = f'"{queue}"'
    if account := options.pop("account", None):
        directives["accounting_group"] = account
    if (walltime := options.pop("walltime", None)) is not None:
        if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):(\d+)", str(walltime))):
            raise UserError(f'[cluster] walltime is {walltime!r}. Write it as "HH:MM:SS" or "D-HH:MM:SS".')
        days, hours, minutes, seconds = map(int, match.groups("0"))
        directives["allowed_execute_duration"] = ((24 * days + hours) * 60 + minutes) * 60 + seconds
    return directives
