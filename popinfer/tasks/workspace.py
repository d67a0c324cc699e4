"""The jobs of a run. Each result is stored when its job finishes, and is not computed again."""

import functools
import shutil
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import xarray as xr

from popinfer.plugin.base import find_plugins
from popinfer.posterior import Posterior
from popinfer.results import storage
from popinfer.runtime.checkpoint import use_checkpoint_directory
from popinfer.runtime.executor import Executor
from popinfer.runtime.output_files import OutputFiles
from popinfer.sampling.method import Method
from popinfer.tasks.output_directory import get_state_directory
from popinfer.tasks.provenance import Analysis
from popinfer.utils import signals
from popinfer.utils.errors import RunError, UserError
from popinfer.utils.files import explain_full_disk, make_file_stem
from popinfer.utils.progress import track_progress


@dataclass(frozen=True)
class Job:
    """A computation whose result is stored as `SUBDIRECTORY/NAME.nc`."""

    name: str
    function: Callable[[np.random.Generator], Posterior | xr.DataTree]
    subdirectory: str = ""
    method: Method | None = None
    replaces_stored: bool = False
    """Whether to run even if this config's result is stored, and overwrite that."""

    @property
    def key(self) -> str:
        """The result's relative path without its suffix, and the name of the job's random stream."""
        return str(Path(self.subdirectory, make_file_stem(self.name)))


@dataclass
class Workspace:
    directory: Path
    analysis: Analysis
    executor: Executor
    input_summary: list[str] = field(default_factory=list)
    """The lines that `Task.check` returned. Each result records them."""
    force: bool = False
    results: dict[str, xr.DataTree] = field(default_factory=dict)
    """By label, in the config's order."""
    paths: list[Path] = field(default_factory=list)
    """Every file that the run wrote or reused."""

    def __post_init__(self) -> None:
        self.files = OutputFiles(self.directory, self.force)

    def compute(self, jobs: Iterable[Job]) -> dict[str, xr.DataTree]:
        """The results of `jobs` by name: read if already stored, otherwise computed and stored.

        A failed job does not stop the others; `RunError` is raised at the end.
        """
        by_key = {job.key: job for job in jobs}
        replaced = {key for key, job in by_key.items() if job.replaces_stored}
        self.files.check_replaceable(self.directory / f"{key}.nc" for key in sorted(replaced))
        stored = {key: self.read_stored(key) for key in by_key if key not in replaced}
        trees = {key: tree for key, tree in stored.items() if tree is not None}
        calls = {
            key: functools.partial(
                _run_job, job, self.analysis.task.make_rng(key), self.get_checkpoint_directory(key)
            )
            for key, job in by_key.items()
            if key not in trees
        }
        failures: dict[str, Exception] = {}
        with track_progress(f"Running the {self.analysis.task.task} task", len(by_key)) as update:
            for key, outcome in self.executor.run(calls):
                if isinstance(outcome, Exception):
                    failures[by_key[key].name] = outcome
                else:
                    trees[key] = self.store(key, outcome, by_key[key].method)
                    shutil.rmtree(self.get_checkpoint_directory(key), ignore_errors=True)
                update(len(trees) + len(failures), f"{len(trees)} of {len(by_key)} done")
        results = {job.name: trees[key] for key, job in by_key.items() if key in trees}
        self.results |= results
        if failures:
            raise RunError(failures, self.results) from next(iter(failures.values()))
        return results

    def get_checkpoint_directory(self, key: str) -> Path:
        return get_state_directory(self.directory, self.analysis.fingerprint) / key

    def read_stored(self, key: str) -> xr.DataTree | None:
        """This analysis's result at `KEY.nc`, or None. Raises if another file at that path must be kept."""
        path = self.directory / f"{key}.nc"
        with suppress(UserError):
            tree = storage.read_result(path) if path.exists() else None
            if tree is not None and tree.attrs.get("fingerprint") == self.analysis.fingerprint:
                self.paths.append(path)
                return tree
        self.files.check_replaceable([path])
        return None

    def read_stored_results(self, labels: Iterable[str]) -> dict[str, xr.DataTree]:
        """The results of those `labels` that are already stored."""
        trees = {label: self.read_stored(make_file_stem(label)) for label in labels}
        return {label: tree for label, tree in trees.items() if tree is not None}

    def store(self, key: str, tree: xr.DataTree, method: Method | None = None) -> xr.DataTree:
        """Write `KEY.nc`, with the run's provenance."""
        signals.raise_if_interrupted()
        attributes = self.analysis.get_provenance(method) | {"understood": self.input_summary}
        tree.attrs |= storage.encode_attributes(attributes)
        storage.attach_parameter_metadata(tree, find_plugins(self.analysis.task))
        path = self.directory / f"{key}.nc"
        storage.write_result(tree, path, self.files.write_atomically)
        self.paths.append(path)
        return tree


def _run_job(job: Job, rng: np.random.Generator, directory: Path) -> xr.DataTree:
    with use_checkpoint_directory(directory) as attempt, track_progress(job.name), explain_full_disk():
        outcome = job.function(rng)
    tree = storage.to_tree(outcome) if isinstance(outcome, Posterior) else outcome
    seconds = attempt.previous_seconds + tree.attrs.get("seconds", attempt.seconds)
    tree.attrs |= {"seconds": seconds, "label": job.name}
    return tree
