"""The network's output: a Gaussian mixture over the latent coordinates."""

from typing import Any

import numpy as np
from scipy import special

from popinfer import Array

COMPONENT_COUNT = 4
OUTPUT_COUNT = 6 * COMPONENT_COUNT
MAX_LATENT = 3.2  # beyond it, the training set has too few catalogues


def _unpack_outputs(outputs: Any, ops: Any) -> tuple[Any, ...]:
    """Each component's ln weight, center (2), ln inverse width (2) and shear. Widths are at most 1."""
    logits, x, y, log_scale_x, log_scale_y, shear = ops.split(outputs, 6, axis=-1)
    log_weights = logits - ops.max(logits, axis=-1, keepdims=True)
    log_weights = log_weights - ops.log(ops.sum(ops.exp(log_weights), axis=-1, keepdims=True))
    return log_weights, x, y, ops.logaddexp(log_scale_x, 0.0), ops.logaddexp(log_scale_y, 0.0), shear


def log_density(latent: Any, outputs: Any, ops: Any = np) -> Any:
    """ln q (n,) at points (n, 2), from outputs (n or 1, OUTPUTS). `ops` is numpy, or Keras's for training."""
    log_weights, x, y, log_scale_x, log_scale_y, shear = _unpack_outputs(outputs, ops)
    dx, dy = latent[:, :1] - x, latent[:, 1:] - y
    squares = ((dx - shear * dy) * ops.exp(log_scale_x)) ** 2 + (dy * ops.exp(log_scale_y)) ** 2
    terms = log_weights + log_scale_x + log_scale_y - squares / 2
    peak = ops.max(terms, axis=-1)
    return peak + ops.log(ops.sum(ops.exp(terms - peak[:, None]), axis=-1) / (2 * np.pi))


def log_likelihood(latent: Array, outputs: Array) -> Array:
    """The network's ln L up to a constant: its posterior divided by the training prior."""
    latent = np.clip(latent, -MAX_LATENT, MAX_LATENT)
    return log_density(latent, outputs) + (latent**2).sum(axis=1) / 2


def compute_marginal_ranks(latent: Array, outputs: Array) -> Array:
    """The marginal CDF at each coordinate of each point, (n, 2)."""
    log_weights, x, y, log_scale_x, log_scale_y, shear = _unpack_outputs(outputs, np)
    widths = np.hypot(np.exp(-log_scale_x), shear * np.exp(-log_scale_y)), np.exp(-log_scale_y)
    cdfs = special.ndtr((latent.T[:, :, None] - [x, y]) / widths)
    return (np.exp(log_weights) * cdfs).sum(axis=2).T
