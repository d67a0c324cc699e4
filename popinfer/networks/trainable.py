"""The interface through which `task = "train"` trains a plugin of any kind."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from popinfer.networks.network import Network
from popinfer.priors import Prior
from popinfer.runtime.executor import Executor

if TYPE_CHECKING:  # xarray is slow to import, and prediction does not need it
    import xarray as xr


@dataclass
class TrainingResult:
    """A trained network and its validation results."""

    network: Network
    groups: dict[str, xr.Dataset] = field(default_factory=dict)
    """Result groups by path. The report plots `curves/NAME`, `accuracy/QUANTITY` and `tables/NAME`."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    """Summary statistics, such as errors on test draws."""
    notes: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Reasons not to use the network, each with its remedy. Any entry marks the result as unconverged."""


class Trainable(ABC):
    """A mixin for a surrogate or estimator that has a network. Also override `Plugin.load_weights`."""

    @abstractmethod
    def describe_training(self, priors: Mapping[str, Prior]) -> list[str]:
        """Validate the options and the config's `[priors]` within seconds, and describe the training."""

    @abstractmethod
    def train(
        self, priors: Mapping[str, Prior], executor: Executor, rng: np.random.Generator
    ) -> TrainingResult:
        """Generate data through `executor`, fit the network, and validate it on independent draws.

        A resumed run calls this again with the same `rng`, and the fit continues from its last checkpoint.
        """
