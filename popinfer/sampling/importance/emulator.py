"""A small neural network that predicts ln L for proposals. Its errors cost speed, not accuracy.

It predicts each term of ln L, such as an event's. A term is a simpler function than the sum, and each call
gives many of them: on GWTC-3 that makes the error less than half as large as that of a fit to the sum.
"""

import itertools
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import special

from popinfer.utils.arrays import Array

HIDDEN_SIZES = (64, 64, 64)
BATCH_SIZE, STEP_COUNT = 256, 400  # a fit continues from the previous one
LEARNING_RATE, WEIGHT_DECAY = 0.012, 0.01
SUM_LOSS_WEIGHT = 0.3  # of the error of ln L, beside those of its terms
REFERENCE_RANK, TRAINED_RANGE = 100, 12.0  # points this many nats below that rank's ln L are trained on less
MIN_TRAINING_WEIGHT = 0.03
MAX_TERM_DEFICIT = 12.0  # in units of the terms' scale
BLOCK_SIZE = 512  # points in each compiled call


class Emulator(NamedTuple):
    """A multilayer perceptron of the probit coordinates and their CDFs.

    Its outputs are the terms of ln L, and then the logit of the probability that L is not zero.
    """

    layers: list[tuple[Array, Array]]
    input_center: Array
    input_scale: Array
    term_center: Array
    term_scale: Array
    maximum: Array
    """The largest ln L so far, which limits the predictions. It is −inf before the first fit."""

    @classmethod
    def initialize(cls, dimensions: int, term_count: int, rng: np.random.Generator) -> Self:
        sizes = itertools.pairwise((2 * dimensions, *HIDDEN_SIZES, term_count + 1))
        layers = [(rng.normal(0, rows**-0.5, (rows, columns)), np.zeros(columns)) for rows, columns in sizes]
        inputs = np.zeros(2 * dimensions), np.ones(2 * dimensions)
        return cls(layers, *inputs, np.zeros(term_count), np.array(1.0), np.array(-np.inf))

    def fit(self, points: Array, terms: Array, rng: np.random.Generator, repeats: int = 1) -> Emulator:
        """A copy that is trained further on `terms` (point, term), mostly where ln L is or seems high."""
        values = terms.sum(axis=1)
        is_nonzero = values > -np.inf
        ranked = -np.sort(-values[is_nonzero])
        threshold = min(ranked[:REFERENCE_RANK][-1] - TRAINED_RANGE, ranked[len(ranked) // 4])
        weights = special.expit((np.maximum(values, self.predict(points)) - threshold) / 3)
        features = np.hstack([points, special.ndtr(points)])
        emulator = self._standardize(features[is_nonzero], terms[is_nonzero], values[is_nonzero] >= threshold)
        inputs = (features - emulator.input_center) / emulator.input_scale
        targets = np.maximum((terms - emulator.term_center) / emulator.term_scale, -MAX_TERM_DEFICIT)
        table = np.column_stack([inputs, targets, is_nonzero]).astype(np.float32)
        weights += MIN_TRAINING_WEIGHT * weights.mean()
        layers = jax.tree.map(np.float32, emulator.layers)
        state = _OPTIMIZER.init(layers)
        step_count = repeats * STEP_COUNT
        steps = np.arange(step_count, dtype=np.float32)
        rates = LEARNING_RATE * np.minimum((steps + 1) / 30, 1) * (1 - steps / step_count)
        for chunk in rates.reshape(repeats, -1):
            rows = rng.choice(len(table), (STEP_COUNT, BATCH_SIZE), p=weights / weights.sum())
            layers, state = _train(layers, state, table[rows], chunk)
        return emulator._replace(layers=jax.tree.map(np.asarray, layers), maximum=np.array(ranked[0]))

    def predict(self, points: Array) -> Array:
        blocks = np.resize(points, (-(-len(points) // BLOCK_SIZE), BLOCK_SIZE, points.shape[1]))
        emulator = jax.device_put(self)
        return np.ravel([np.asarray(_compute_block(emulator, block)) for block in blocks])[: len(points)]

    def compute(self, points: Any) -> Any:
        """`predict` for JAX."""
        features = jnp.concatenate([points, jax.scipy.special.ndtr(points)], axis=-1)
        inputs = ((features - self.input_center) / self.input_scale).astype(np.float32)
        *hidden, (kernel, bias) = jax.tree.map(jnp.float32, self.layers)
        output_layer = tuple(jnp.stack([x[..., :-1].sum(axis=-1), x[..., -1]], -1) for x in (kernel, bias))
        outputs = _propagate([*hidden, output_layer], inputs).astype(float)
        values = jnp.minimum(self.term_center.sum() + self.term_scale * outputs[..., 0], self.maximum + 1)
        return values + jax.nn.log_sigmoid(outputs[..., 1])

    def _standardize(self, features: Array, terms: Array, is_high: Array) -> Emulator:
        """The same function, with inputs and terms that are standardized over the rows `is_high`."""
        center, scale = features[is_high].mean(axis=0), features[is_high].std(axis=0) + 1e-12
        term_center = terms[is_high].mean(axis=0)
        term_scale = np.array(np.sqrt(terms[is_high].var(axis=0).mean()) + 1e-6)
        first, *hidden, last = self.layers
        if self.maximum > -np.inf:
            shift = (center - self.input_center) / self.input_scale
            first = first[0] * (scale / self.input_scale)[:, None], first[1] + shift @ first[0]
            factors = np.append(np.full(len(term_center), self.term_scale / term_scale), 1)
            last = (
                last[0] * factors,
                last[1] * factors + np.append(self.term_center - term_center, 0) / term_scale,
            )
        return Emulator([first, *hidden, last], center, scale, term_center, term_scale, self.maximum)


_OPTIMIZER = optax.adamw(1.0, b2=0.99, weight_decay=WEIGHT_DECAY)  # `_train` applies the learning rate
_compute_block = jax.jit(Emulator.compute)


def _propagate(layers: Any, values: Any) -> Any:
    for kernel, bias in layers[:-1]:
        values = jax.nn.silu(values @ kernel + bias)
    return values @ layers[-1][0] + layers[-1][1]


def _compute_loss(layers: Any, rows: Any) -> Any:
    inputs, targets = jnp.split(rows, [len(layers[0][0])], axis=1)
    outputs, is_nonzero = _propagate(layers, inputs), targets[:, -1]
    errors = (outputs - targets)[:, :-1]
    regression = optax.huber_loss(errors, delta=0.3).sum(axis=1)
    regression += SUM_LOSS_WEIGHT * optax.huber_loss(errors.sum(axis=1), delta=1.5)
    return (is_nonzero * regression + optax.sigmoid_binary_cross_entropy(outputs[:, -1], is_nonzero)).mean()


@jax.jit
def _train(layers: Any, state: Any, batches: Any, rates: Any) -> Any:
    def take_step(carry: Any, step: Any) -> Any:
        (layers, state), (rows, rate) = carry, step
        updates, state = _OPTIMIZER.update(jax.grad(_compute_loss)(layers, rows), state, layers)
        return (jax.tree.map(lambda value, update: value + rate * update, layers, updates), state), None

    return jax.lax.scan(take_step, (layers, state), (batches, rates))[0]
