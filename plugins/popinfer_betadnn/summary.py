"""A fixed-size summary of a catalogue: its pooled ln L at a fixed set of anchor Betas."""

import functools

import numpy as np
from scipy import sparse, special

from popinfer import Array
from popinfer.catalog import SampleTable
from popinfer_betadnn.latent import from_latent, make_lattice
from popinfer_betadnn.spins import iter_event_chunks

BIN_COUNT = 100
EDGES = np.linspace(0, 1, BIN_COUNT + 1)
LIKELIHOOD_FLOOR = 1e-3  # added to each event's likelihood, so that no single event dominates
SCALE_ANCHOR_COUNT = 20  # the mean drop in ln L over this many best anchors is the scale of the features


def compute_bin_probabilities(alpha: Array, beta: Array) -> Array:
    """Each Beta's probability in each bin, (n, BINS)."""
    return np.maximum(np.diff(special.betainc(alpha[:, None], beta[:, None], EDGES)), 0)


ANCHORS = make_lattice(np.linspace(-2.4, 2.4, 13), np.linspace(-2.0, 2.0, 6))
FEATURE_COUNT = len(ANCHORS) + 1


@functools.cache
def compute_anchor_densities() -> Array:
    """The anchors' mean densities in each bin, (BINS, anchors)."""
    return BIN_COUNT * compute_bin_probabilities(*from_latent(ANCHORS)).T


def compute_log_terms(ratios: Array) -> Array:
    """The events' terms in ln L, from their likelihoods relative to a uniform spin distribution."""
    return np.log(ratios + LIKELIHOOD_FLOOR)


def pool_events(table: SampleTable, amax: float) -> Array:
    """The sum of the events' terms at each anchor. Two spins are correlated, so they are binned jointly."""
    densities = np.ascontiguousarray(compute_anchor_densities(), np.float32)
    if len(table.columns) == 2:
        densities = (densities[:, None] * densities).reshape(BIN_COUNT**2, -1)
    pooled = np.zeros(densities.shape[1])
    for rows, offsets in iter_event_chunks(table, len(pooled)):
        log_weights = np.subtract(table.log_weights[rows], table.log_prior[rows], dtype=float)
        log_weights -= np.repeat(np.maximum.reduceat(log_weights, offsets[:-1]), np.diff(offsets))
        weights, cells = np.exp(log_weights.astype(np.float32)), np.zeros(len(log_weights), np.int32)
        for column in table.columns.values():
            spins = column[rows] / amax
            weights *= (spins >= 0) & (spins <= 1)
            cells = cells * BIN_COUNT + np.clip(spins * BIN_COUNT, 0, BIN_COUNT - 1).astype(np.int32)
        binned = sparse.csr_array(
            (weights, cells, offsets.astype(np.int32)), (len(offsets) - 1, len(densities))
        )
        totals = np.maximum(np.add.reduceat(weights, offsets[:-1]), np.finfo(np.float32).tiny)
        pooled += compute_log_terms(binned @ densities / totals[:, None]).sum(axis=0, dtype=float)
    return pooled


def compute_features(pooled: Array) -> Array:
    """The network's input, from the catalogues' pooled terms (n, anchors).

    The shape of ln L determines the posterior's location, and its scale the width. As separate features, they
    let one network handle 10 to 100,000 events.
    """
    drop = pooled.max(axis=1, keepdims=True) - pooled
    scale = np.sort(drop, axis=1)[:, :SCALE_ANCHOR_COUNT].mean(axis=1, keepdims=True) + 0.5
    # Distant anchors are suppressed: they are uninformative, and differ most between real and mock data.
    return np.hstack([3 * np.exp(-0.5 * drop / scale) - 0.7, (np.log(scale) - 3) / 3])
