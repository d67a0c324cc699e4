"""The training loop. TensorFlow is optional and xarray is slow to import, so both are imported on use."""

import contextlib
import functools
import importlib.util
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from popinfer.networks.network import Network
from popinfer.runtime.checkpoint import Checkpoint
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError
from popinfer.utils.progress import track_progress

if TYPE_CHECKING:
    import xarray as xr

_STEPS_PER_CALL = 40  # optimizer steps in one compiled call, after which SOAP updates its bases
_WARMUP_FRACTION = 0.02


@dataclass(frozen=True)
class Recipe:
    """A network's architecture and training hyperparameters."""

    hidden: tuple[int, ...]
    epochs: int
    activation: str = "silu"
    batch_size: int | None = None
    """None for the whole training set."""
    learning_rate: float = 1e-3
    decay: bool = False
    """Whether the learning rate follows a cosine decay to zero, after a short warm-up."""
    optimizer: Literal["adam", "soap"] = "adam"
    """SOAP costs more per step, and reaches much smaller errors."""
    loss: str | Callable[[Any, Any], Any] = "mse"
    """A Keras loss: its name, or a function of labels and outputs. Its mean is minimised."""
    outputs: int | None = None
    """The width of the last layer, if it is not that of the labels."""
    standardise: bool = True
    """Whether to whiten the inputs for training. The returned network takes unwhitened inputs."""
    validation_fraction: float = 0.05
    """The fraction of rows, taken from the end, in the validation set."""
    early_stopping_epochs: int | None = None
    """Stop after this many epochs without a lower validation loss."""


@dataclass
class FitResult:
    """The network of the epoch with the lowest validation loss, and the loss of each epoch."""

    network: Network
    losses: Array
    """(epochs, 2): training, validation."""

    def make_loss_dataset(self) -> xr.Dataset:
        """The group `curves/loss` of a result."""
        import xarray as xr

        lines = {"training": ("epoch", self.losses[:, 0]), "validation": ("epoch", self.losses[:, 1])}
        attributes = {"quantity": "loss", "log": "y" if (self.losses > 0).all() else ""}
        return xr.Dataset(lines, {"epoch": np.arange(1, len(self.losses) + 1)}, attributes)


def require_tensorflow() -> None:
    """Raise `UserError` if TensorFlow is not installed. Importing it would take seconds."""
    if importlib.util.find_spec("tensorflow") is None:
        raise UserError("training needs TensorFlow. Install the `train` extra: pip install '.[train]'.")


def import_keras() -> Any:
    """Import Keras with the TensorFlow backend. Loss functions use its `ops`."""
    require_tensorflow()
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")
    os.environ.setdefault("KERAS_BACKEND", "tensorflow")
    import keras
    import tensorflow as tf

    if keras.backend.backend() != "tensorflow":
        raise UserError("training needs Keras on TensorFlow. Set KERAS_BACKEND=tensorflow.")
    # The matrices are too small to gain from threads. TensorFlow rejects the setting once it is initialized.
    with contextlib.suppress(RuntimeError):
        tf.config.threading.set_intra_op_parallelism_threads(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
    return keras


def to_keras(network: Network) -> Any:
    keras = import_keras()
    activations = [network.activation] * (len(network.layers) - 1) + [None]
    dense = [
        keras.layers.Dense(len(bias), f) for (_, bias), f in zip(network.layers, activations, strict=True)
    ]
    model = keras.Sequential([keras.Input(network.layers[0][0].shape[:1]), *dense])
    model.set_weights(list(itertools.chain(*network.layers)))
    return model


def fit_network(
    inputs: Array, labels: Array, recipe: Recipe, rng: np.random.Generator, title: str = "Training"
) -> FitResult:
    """Train a network on rows (n, inputs) and (n, labels), with progress and checkpoints."""
    train_size = len(inputs) - max(1, round(recipe.validation_fraction * len(inputs)))
    batch_size = min(recipe.batch_size or train_size, train_size)
    steps = train_size // batch_size
    mean, whitening = np.zeros(inputs.shape[1]), np.eye(inputs.shape[1])
    if recipe.standardise:
        mean, whitening = _compute_whitening(inputs[:train_size])
    widths = (inputs.shape[1], *recipe.hidden, recipe.outputs or labels.shape[1])
    model = to_keras(_initialize_network(widths, recipe.activation, rng))
    trainer = _Trainer(model, recipe, (inputs - mean) @ whitening, labels, train_size, steps * recipe.epochs)

    losses: list[tuple[float, float]] = []
    best_weights = model.get_weights()
    checkpoint = Checkpoint("training", rng)
    if state := checkpoint.load():
        losses, best_weights = list(state["losses"]), [state[f"best_{i}"] for i in range(len(best_weights))]
        for index, variable in enumerate(trainer.variables):
            variable.assign(state[f"variable_{index}"])
    best_epoch = int(np.nanargmin([loss for _, loss in losses])) + 1 if losses else 0

    def should_continue() -> bool:
        return len(losses) < min(recipe.epochs, best_epoch + (recipe.early_stopping_epochs or math.inf))

    with track_progress(title, recipe.epochs) as update:
        while should_continue():
            batches = rng.permutation(train_size)[: steps * batch_size].reshape(steps, batch_size)
            losses.append(trainer.run_epoch(batches))
            if not np.isfinite(losses[-1][0] + losses[0][1]):
                raise UserError(f"{title} diverged in epoch {len(losses)}. Lower the learning rate.")
            if not best_epoch or losses[-1][1] < losses[best_epoch - 1][1]:
                best_epoch, best_weights = len(losses), model.get_weights()
            update(len(losses), f"epoch {len(losses)}, validation loss {losses[-1][1]:.4g}")
            if checkpoint.is_due() or not should_continue():
                variables = {f"variable_{i}": value.numpy() for i, value in enumerate(trainer.variables)}
                state = {f"best_{i}": weights for i, weights in enumerate(best_weights)}
                checkpoint.save({"losses": losses, **variables, **state})

    # Fold the whitening into the first layer, in double precision because its terms can nearly cancel.
    (kernel, bias), *layers = zip(best_weights[::2], best_weights[1::2], strict=True)
    kernel = whitening @ kernel
    return FitResult(Network(((kernel, bias - mean @ kernel), *layers), recipe.activation), np.array(losses))


def _compute_whitening(inputs: Array) -> tuple[Array, Array]:
    """The mean, and the whitening matrix on the subspace in which the inputs vary."""
    deviations = np.where(np.ptp(inputs, axis=0) > 0, inputs.std(axis=0), np.inf)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(inputs / deviations, rowvar=False)))
    scales = np.where(variances > 1e-8, np.maximum(variances, 1e-8) ** -0.5, 0)
    return inputs.mean(axis=0), (axes * scales) @ axes.T / deviations[:, None]


def _initialize_network(widths: tuple[int, ...], activation: str, rng: np.random.Generator) -> Network:
    """Glorot uniform initialization, as in Keras, but drawn from `rng`."""
    layers = tuple(
        (math.sqrt(6 / sum(shape)) * rng.uniform(-1, 1, shape), np.zeros(shape[1]))
        for shape in itertools.pairwise(widths)
    )
    return Network(layers, activation)


class _Trainer:
    """Runs many steps per compiled call. The overhead of Keras's `fit` exceeds the cost of a small step."""

    def __init__(
        self, model: Any, recipe: Recipe, inputs: Array, labels: Array, size: int, steps: int
    ) -> None:
        keras = import_keras()
        import tensorflow as tf

        from popinfer.networks.soap import Soap

        rate = recipe.learning_rate
        if recipe.decay:
            warmup_steps = math.ceil(_WARMUP_FRACTION * steps)
            rate = keras.optimizers.schedules.CosineDecay(
                0.0, max(steps - warmup_steps, 1), warmup_target=rate, warmup_steps=warmup_steps
            )
        optimizer = Soap(rate) if recipe.optimizer == "soap" else keras.optimizers.Adam(rate)
        optimizer.build(model.trainable_variables)
        # The loss needs no AutoGraph conversion, and a failed conversion prints long warnings.
        loss = tf.autograph.experimental.do_not_convert(functools.partial(keras.losses.get(recipe.loss)))

        def compute_loss(x: Any, y: Any) -> Any:
            return tf.reduce_mean(loss(y, model(x)))

        def apply_steps(xs: Any, ys: Any) -> Any:
            total = 0.0
            for index in tf.range(tf.shape(xs)[0]):
                with tf.GradientTape() as tape:
                    value = compute_loss(xs[index], ys[index])
                optimizer.apply(tape.gradient(value, model.trainable_variables))
                total += value
            return total

        self.variables = [*model.variables, *optimizer.variables]
        batches = [tf.TensorSpec((None, None, rows.shape[1])) for rows in (inputs, labels)]
        self._apply_steps = tf.function(apply_steps, input_signature=batches, jit_compile=True)
        self._compute_loss = tf.function(compute_loss)
        self._after_call = tf.function(optimizer.update_bases) if recipe.optimizer == "soap" else lambda: None
        self._inputs, self._labels = inputs.astype(np.float32), labels.astype(np.float32)
        self._validation_set = tf.constant(self._inputs[size:]), tf.constant(self._labels[size:])

    def run_epoch(self, batches: Array) -> tuple[float, float]:
        """Take one step per row of indices in `batches`, and return the training and validation losses."""
        total = 0.0
        for rows in np.array_split(batches, math.ceil(len(batches) / _STEPS_PER_CALL)):
            total += float(self._apply_steps(self._inputs[rows], self._labels[rows]))
            self._after_call()
        return total / len(batches), float(self._compute_loss(*self._validation_set))
