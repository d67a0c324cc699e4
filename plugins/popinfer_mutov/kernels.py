"""Compiled kernels for prediction. With numpy, call overhead would dominate the cost of one binary."""

import math
from typing import Any

import numpy as np

from popinfer import Array
from popinfer.networks import Network
from popinfer.utils import jit_compile

ACTIVATION = "silu"

# The network's outputs: ln of the maximum mass, the sound speed, then ln Λ and ln R at each node.
NODE_COUNT = 32
MAX_MASS, SOUND_SPEED, LAMBDAS, RADII = 0, 1, 2, 2 + NODE_COUNT
OUTPUT_COUNT = RADII + NODE_COUNT
# Nodes are uniform in depth = √ln(maximum mass / mass), in which a family is smooth up to the maximum mass.
# Within this margin of ln(maximum mass), the network cannot determine whether a star exists.
MASS_MARGIN = 0.002
MIN_DEPTH = math.sqrt(MASS_MARGIN)

# The guard's outputs: the log-odds of passing the loose cuts, then ln(expected error / tolerance) for the
# maximum mass, the sound speed and each zone of depth.
ZONE_COUNT = 8
LOG_ODDS, MASS_ERROR, SPEED_ERROR, ZONE_ERRORS = range(4)
GUARD_OUTPUT_COUNT = ZONE_ERRORS + ZONE_COUNT
SPEED_TOLERANCE = 0.01

_BLOCK_SIZE = 96  # rows whose activations stay in the L1 cache
_float32: Any = np.float32


def pack_weights(network: Network) -> tuple[Array, Array, Array]:
    """Arguments for `run_network`. The first layer stays in float64, because its terms can nearly cancel."""
    first_layer, *other_layers = (np.vstack(layer) for layer in network.layers)
    widths = np.array([len(bias) for _, bias in network.layers])
    return first_layer.astype(float), np.concatenate(other_layers, axis=None).astype(np.float32), widths


@jit_compile
def _silu(x: float) -> float:
    """x / (1 + e⁻ˣ) to single precision. Unlike exp, the Padé approximant p / q of tanh(x / 4) vectorizes."""
    u = min(max(x * _float32(0.25), _float32(-4.97)), _float32(4.97))
    v = u * u
    p = u * (_float32(135135) + v * (_float32(17325) + v * (_float32(378) + v)))
    q = _float32(135135) + v * (_float32(62370) + v * (_float32(3150) + v * _float32(28)))
    return _float32(0.5) * x * (p + q) * (p + q) / (p * p + q * q)


@jit_compile
def run_network(inputs: Array, first_layer: Array, other_layers: Array, widths: Array) -> Array:
    """(n, inputs) → (n, outputs). Each layer is stored as its kernel's rows followed by its bias."""
    outputs = np.empty((len(inputs), widths[-1]), np.float32)
    sums = np.empty(widths[0])
    for start in range(0, len(inputs), _BLOCK_SIZE):
        rows, width = min(_BLOCK_SIZE, len(inputs) - start), widths[0]
        values = np.empty((rows, width), np.float32)
        for row in range(rows):
            for unit in range(width):
                sums[unit] = first_layer[-1, unit]
            for column in range(inputs.shape[1]):
                for unit in range(width):
                    sums[unit] += inputs[start + row, column] * first_layer[column, unit]
            for unit in range(width):
                values[row, unit] = _silu(_float32(sums[unit]))
        offset = 0
        for layer in range(1, len(widths)):
            size, width = width * widths[layer], widths[layer]
            values = np.dot(values, other_layers[offset : offset + size].reshape(values.shape[1], width))
            bias, offset = other_layers[offset + size : offset + size + width], offset + size + width
            for row in range(rows):
                if layer + 1 < len(widths):
                    for unit in range(width):
                        values[row, unit] = _silu(values[row, unit] + bias[unit])
                else:
                    for unit in range(width):
                        outputs[start + row, unit] = values[row, unit] + bias[unit]
    return outputs


@jit_compile
def decode_outputs(
    outputs: Array, guard: Array, masses: Array, min_mass: float
) -> tuple[Array, Array, Array]:
    """Λ and radius (2, n, k), maximum mass and sound speed (2, n), and whether each row is reliable (n,).

    A reliable row has errors within tolerance, and no mass below `min_mass` or within `MASS_MARGIN`.
    """
    stars, maxima = np.empty((2, len(masses), masses.shape[1])), np.empty((2, len(masses)))
    is_reliable = np.empty(len(masses), np.bool_)
    for row in range(len(masses)):
        log_max_mass = np.float64(outputs[row, MAX_MASS])
        maxima[0, row], maxima[1, row] = math.exp(log_max_mass), outputs[row, SOUND_SPEED]
        scale = (NODE_COUNT - 1) / (math.sqrt(log_max_mass - math.log(min_mass)) - MIN_DEPTH)
        is_reliable[row] = scale > 0 and guard[row, MASS_ERROR] < 0
        for star in range(masses.shape[1]):
            depth_squared = log_max_mass - math.log(masses[row, star])
            stars[0, row, star] = stars[1, row, star] = np.nan
            if abs(depth_squared) < MASS_MARGIN or masses[row, star] < min_mass:
                is_reliable[row] = False
            elif depth_squared > 0 and scale > 0:
                position = (math.sqrt(depth_squared) - MIN_DEPTH) * scale
                zone = min(int(position * ZONE_COUNT / NODE_COUNT), ZONE_COUNT - 1)
                is_reliable[row] &= guard[row, ZONE_ERRORS + zone] < 0
                node = min(max(int(position) - 1, 0), NODE_COUNT - 4)
                t = position - node  # a, b, c and d are the weights of cubic Lagrange interpolation
                left, right = t * (t - 1), (t - 2) * (t - 3)
                a, b, c, d = right * (1 - t) / 6, right * t / 2, left * (3 - t) / 2, left * (t - 2) / 6
                for quantity in range(2):
                    i = LAMBDAS + quantity * NODE_COUNT + node
                    value = a * outputs[row, i] + b * outputs[row, i + 1] + c * outputs[row, i + 2]
                    stars[quantity, row, star] = math.exp(value + d * outputs[row, i + 3])
    return stars, maxima, is_reliable


@jit_compile
def is_in_bounds(parameters: Array, bounds: Array) -> Array:
    """Whether each row lies within `bounds` (2, d)."""
    inside = np.empty(len(parameters), np.bool_)
    for row in range(len(parameters)):
        inside[row] = True
        for column in range(parameters.shape[1]):
            inside[row] &= bounds[0, column] <= parameters[row, column] <= bounds[1, column]
    return inside
