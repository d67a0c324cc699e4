"""The `[cluster]` table: workers as batch jobs."""

from typing import Any, Literal

from pydantic import Field, PositiveInt

from popinfer.plugin.options import Options


class Cluster(Options):
    """Batch jobs, submitted through dask-jobqueue. Each job runs one worker per core."""

    system: Literal["slurm", "htcondor"]
    jobs: PositiveInt = 1
    """The number of batch jobs to keep queued or running. A job that ends early is resubmitted."""
    cores: PositiveInt = 1
    """The number of cores per job."""
    memory: str = "4GB"
    """The memory per job."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Passed to dask-jobqueue: `queue`, `walltime`, `account`, `interface`, `disk` and others."""
