"""Dense networks: trained in Keras, stored without pickle, and evaluated without TensorFlow."""

from popinfer.networks.network import Network
from popinfer.networks.trainable import Trainable, TrainingResult
from popinfer.networks.training import Recipe, fit_network, import_keras, to_keras

__all__ = ["Network", "Recipe", "Trainable", "TrainingResult", "fit_network", "import_keras", "to_keras"]
