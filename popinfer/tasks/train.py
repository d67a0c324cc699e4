"""The `train` task."""

import functools
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any, cast

import xarray as xr
from pydantic import Field, model_validator

from popinfer.networks import Trainable
from popinfer.networks.training import require_tensorflow
from popinfer.plugin.base import Plugin
from popinfer.population.estimator import PopulationEstimator
from popinfer.results.storage import encode_attributes
from popinfer.runtime import checkpoint
from popinfer.stars.interfaces import Surrogate
from popinfer.tasks.base import StarsTask, index_by_label
from popinfer.tasks.workspace import Workspace
from popinfer.utils.errors import UserError
from popinfer.utils.files import make_file_stem


class TrainTask(StarsTask):
    """Train a surrogate for an equation-of-state family, or estimators. Each writes `LABEL.npz`."""

    surrogate: Surrogate | None = None  # type: ignore[assignment]
    """The surrogate to train."""
    estimator: list[PopulationEstimator] = Field(default_factory=list)
    """The estimators to train."""

    @model_validator(mode="before")
    @classmethod
    def _require_surrogate_for_eos(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and "eos" in table and "surrogate" not in table:
            raise UserError("an [eos] table needs a [surrogate] table that names the plugin to train.")
        return table

    def load_weights(self) -> None:
        """Load nothing: this task creates the weights."""

    @functools.cached_property
    def trainables(self) -> dict[str, Trainable]:
        plugins: list[Plugin] = [*([self.surrogate] if self.surrogate else []), *self.estimator]
        if not plugins:
            raise UserError("the config names nothing to train. Add a [surrogate] or [[estimator]] table.")
        for plugin in plugins:
            if not isinstance(plugin, Trainable):
                raise UserError(f"the {plugin.kind} {plugin.plugin!r} has no network to train. Remove it.")
        return cast(dict[str, Trainable], index_by_label(plugins))

    def check(self) -> list[str]:
        trainables = self.trainables.values()
        require_tensorflow()
        return [line for trainable in trainables for line in trainable.describe_training(self.priors)]

    def run(self, workspace: Workspace) -> None:
        # Training runs in this process, not in `workspace.compute`, so that the workers can generate data.
        stems = {label: make_file_stem(label) for label in self.trainables}
        weight_paths = {label: workspace.directory / f"{stem}.npz" for label, stem in stems.items()}
        finished = workspace.read_stored_results(label for label in stems if weight_paths[label].exists())
        pending = [path for label, path in weight_paths.items() if label not in finished]
        workspace.files.check_replaceable([*pending, *(path.with_suffix(".nc") for path in pending)])
        for label, stem in stems.items():
            if label not in finished:
                finished[label] = workspace.store(stem, self._train(label, weight_paths[label], workspace))
                shutil.rmtree(workspace.get_checkpoint_directory(stem), ignore_errors=True)
            workspace.results[label] = finished[label]
            workspace.paths.append(weight_paths[label])

    def _train(self, label: str, path: Path, workspace: Workspace) -> xr.DataTree:
        with checkpoint.use_checkpoint_directory(workspace.get_checkpoint_directory(path.stem)) as attempt:
            trained = self.trainables[label].train(self.priors, workspace.executor, self.make_rng(path.stem))
        with workspace.files.write_atomically(path) as temporary_path:
            trained.network.save(temporary_path)
        tree = xr.DataTree.from_dict(trained.groups)
        tree.attrs = encode_attributes(
            {
                "label": label,
                "seconds": attempt.previous_seconds + attempt.seconds,
                "weights": path.name,
                "converged": not trained.problems,
                "problems": trained.problems,
                "notes": trained.notes,
                "diagnostics": trained.diagnostics,
            }
        )
        return tree
