"""`run`, `calibrate`, `compare` and `reweight`, shared by the command line and the Python interface."""

import json
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import xarray as xr

from popinfer import report
from popinfer.comparison import compare_results
from popinfer.comparison.loading import list_result_files, make_distinct_labels
from popinfer.results.accessors import is_method
from popinfer.results.storage import read_result, write_result
from popinfer.runtime.executor import Executor
from popinfer.runtime.output_files import OutputFiles
from popinfer.tasks.base import MethodsTask, Task
from popinfer.tasks.calibration_trials import calibrate_methods
from popinfer.tasks.output_directory import REPORT_NAME, get_state_directory, lock_output_directory
from popinfer.tasks.provenance import Analysis, hash_json
from popinfer.tasks.reweighting import reweight_result
from popinfer.tasks.workspace import Workspace
from popinfer.utils import signals
from popinfer.utils.errors import RunError, UserError
from popinfer.utils.files import explain_full_disk, hash_file
from popinfer.utils.progress import show_progress


@dataclass(frozen=True)
class RunOptions:
    out: str | Path | None
    """The output directory. With None, results go to a temporary directory and no report is written."""
    workers: int = 1
    scheduler: str | None = None
    quiet: bool = False
    force: bool = False
    """Replace files at output paths that popinfer did not write, or that were edited."""

    @contextmanager
    def open_directory(self) -> Iterator[Path]:
        if self.out is not None:
            yield Path(self.out).expanduser().absolute()
        else:
            with tempfile.TemporaryDirectory(prefix="popinfer-") as directory:
                yield Path(directory)


@dataclass
class Outcome:
    """The results of a command, and the files that it left in `directory`."""

    directory: Path
    results: dict[str, xr.DataTree] = field(default_factory=dict)
    comparison: xr.DataTree | None = None
    calibration: xr.DataTree | None = None
    paths: list[Path] = field(default_factory=list)
    error: RunError | None = None

    @property
    def unconverged_labels(self) -> list[str]:
        return [label for label, tree in self.results.items() if not tree.attrs.get("converged", 1)]

    def write_report(self, options: RunOptions) -> None:
        if options.out is None or (not self.results and self.calibration is None):
            return
        failures = self.error.failures if self.error else {}
        try:
            self.paths += report.write_report(
                self.directory, self.results, self.comparison, self.calibration, failures, options.force
            )
        except Exception as error:  # the results are stored, and their summary must still be printed
            self.error = RunError({**failures, REPORT_NAME: error}, self.results)
            self.error.__cause__ = error


def run(analysis: Analysis[Task], options: RunOptions) -> Outcome:
    with _open_workspace(analysis, options) as (workspace, outcome):
        try:
            analysis.task.run(workspace)
        except RunError as error:
            outcome.error = error
        outcome.results = workspace.results
        outcome.calibration = workspace.read_stored("calibration")
    return outcome


def calibrate(analysis: Analysis[Task], options: RunOptions, trials: int) -> Outcome:
    task = analysis.task
    if not isinstance(task, MethodsTask):
        raise UserError(f"a {task.task} task has no estimator or combiner to calibrate.")
    if trials < 1:
        raise UserError(f"trials must be at least 1, not {trials}.")
    with _open_workspace(analysis, options) as (workspace, outcome):
        if (stored := workspace.read_stored("calibration")) is not None and stored.attrs["trials"] > trials:
            raise UserError(
                f"{outcome.directory} contains a calibration of {stored.attrs['trials']} trials, which "
                f"--trials {trials} would replace. Request at least as many, or choose another --out."
            )
        outcome.calibration = workspace.store("calibration", calibrate_methods(task, workspace, trials))
        outcome.results = workspace.read_stored_results(task.methods_by_label)
    return outcome


@contextmanager
def _open_workspace(analysis: Analysis[Task], options: RunOptions) -> Iterator[tuple[Workspace, Outcome]]:
    """Check the inputs and lock the output directory. On exit, compare the results and write the report."""
    executor = Executor(options.workers, options.scheduler, analysis.task.cluster)
    with (
        signals.record_signals(),
        explain_full_disk(),
        show_progress(not options.quiet),
        ExitStack() as stack,
    ):
        directory = stack.enter_context(options.open_directory())
        input_summary = analysis.task.check()
        stack.enter_context(
            lock_output_directory(directory, analysis.fingerprint, options.force, analysis.list_changes)
        )
        executor.checkpoint_directory = get_state_directory(directory, analysis.fingerprint)
        workspace = Workspace(directory, analysis, executor, input_summary, options.force)
        outcome = Outcome(directory, paths=workspace.paths)
        with executor:
            yield workspace, outcome
        methods = {label: tree for label, tree in outcome.results.items() if is_method(tree)}
        if len(methods) > 1:
            outcome.comparison = workspace.store("comparison", compare_results(methods, outcome.calibration))
        outcome.write_report(options)


def compare(paths: Sequence[Path], options: RunOptions) -> Outcome:
    """Compare stored results. The verdict uses any calibration among `paths` or in a result's directory."""
    files = dict.fromkeys(file.absolute() for path in paths for file in list_result_files(path))
    trees = {path: read_result(path) for path in files}
    posteriors = {path: tree for path, tree in trees.items() if "posterior" in tree.children}
    if len(posteriors) < 2:
        raise UserError("compare needs at least two results with a posterior, such as emcee.nc dynesty.nc.")
    calibration_paths = {path.with_name("calibration.nc") for path in posteriors} - trees.keys()
    trees |= {path: read_result(path) for path in sorted(calibration_paths) if path.exists()}
    labels = make_distinct_labels(posteriors)
    results = {labels[path]: tree for path, tree in posteriors.items()}
    calibration = _merge_calibrations(results, [tree for tree in trees.values() if "calibrated" in tree])
    fingerprint = hash_json(sorted(map(hash_file, posteriors)))
    with options.open_directory() as directory, lock_output_directory(directory, fingerprint, options.force):
        comparison, comparison_path = compare_results(results, calibration), directory / "comparison.nc"
        inputs = {str(path): hash_file(path) for path in trees}
        comparison.attrs |= {"fingerprint": fingerprint, "inputs": json.dumps(inputs)}
        write_result(comparison, comparison_path, OutputFiles(directory, options.force).write_atomically)
        outcome = Outcome(directory, results, comparison, calibration, [comparison_path])
        outcome.write_report(options)
    return outcome


def reweight(path: Path, overrides: Mapping[str, Any], options: RunOptions) -> Outcome:
    tree = reweight_result(read_result(path), overrides)
    tree.attrs["fingerprint"] = fingerprint = hash_json([hash_file(path), tree.attrs["config"]])
    with options.open_directory() as directory, lock_output_directory(directory, fingerprint, options.force):
        write_result(tree, directory / path.name, OutputFiles(directory, options.force).write_atomically)
        outcome = Outcome(directory, {str(tree.attrs["label"]): tree}, paths=[directory / path.name])
        outcome.write_report(options)
    return outcome


def _merge_calibrations(results: dict[str, xr.DataTree], trees: list[xr.DataTree]) -> xr.DataTree | None:
    """The calibration of each result, under its key in `results`. The fingerprints must be equal."""
    rows = [
        calibration.to_dataset().sel({"method": [result.attrs["label"]]}).assign_coords(method=[label])
        for label, result in results.items()
        for calibration in trees
        if calibration.attrs.get("fingerprint") == result.attrs.get("fingerprint")
        and result.attrs.get("label") in calibration["method"]
    ]
    if not rows:
        return None
    merged = xr.concat(rows, "method", data_vars="minimal", coords="minimal", compat="override", join="outer")
    return xr.DataTree(merged.drop_duplicates("method"))
