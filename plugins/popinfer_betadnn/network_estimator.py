"""The base class of the estimators that use a neural network."""

import functools
from abc import abstractmethod
from collections.abc import Mapping
from pathlib import Path

from popinfer import InputFile, PopulationEstimator, UserError
from popinfer.networks import Network, Trainable
from popinfer.priors import Prior

WEIGHTS_DIRECTORY = Path(__file__).with_name("weights")


class NetworkEstimator(PopulationEstimator, Trainable):
    weights: InputFile | None = None
    """A weights file written by `task = "train"`. The default is the bundled network."""

    @property
    @abstractmethod
    def design(self) -> str:
        """Identifies the network's inputs and outputs. It is stored in the weights file, and names it."""

    @property
    @abstractmethod
    def io_sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs."""

    @functools.cached_property
    def network(self) -> Network:
        return self._read_network()

    def load_weights(self) -> None:
        self._read_network()

    def _read_network(self) -> Network:
        path = self.weights or WEIGHTS_DIRECTORY / f"{self.design}.npz"
        if not path.exists():
            raise UserError(
                f'{self.design} has no bundled network. Run task = "train", and set weights to its output.'
            )
        network = Network.load(path)
        design = network.metadata.get("design")
        if (design, len(network.layers[0][0]), len(network.layers[-1][1])) != (self.design, *self.io_sizes):
            raise UserError(
                f"{path} holds a network for {design or 'another plugin'!r:.80}, not for {self.design!r}. "
                'Set weights to a matching file, or create one with task = "train".'
            )
        return network

    def check_no_training_priors(self, priors: Mapping[str, Prior]) -> None:
        if priors:
            raise UserError(f"{self.plugin} has a fixed training range. Remove [priors] from this config.")
