"""Simulated noisy catalogues for training.

Each measurement has a finite set of outcomes, so a catalogue is a multinomial draw of outcome counts, whose
cost is independent of the number of events. A measurement model is a matrix P(outcome | spin bin), whose rows
are therefore the binned likelihoods.
"""

import functools

import numpy as np
from scipy import special

from popinfer import Array
from popinfer.runtime import Executor
from popinfer.utils import track_progress
from popinfer_betadnn import summary
from popinfer_betadnn.latent import from_latent, make_lattice

MIN_SPINS, MAX_SPINS = 5, 300_000
BATCH_SIZE = 200  # catalogues that share one set of measurement models
MODEL_COUNT = 6  # measurement models in a set
CHUNK_SIZE = 10_000  # catalogues in one worker's call
WELL_SPECIFIED_FRACTION = 0.55

_SPIN = (summary.EDGES[1:] + summary.EDGES[:-1]) / 2
_CELL_SIZE = np.array([0.08, 0.2])
_COS_TILT = np.linspace(-1, 1, 41)[1::2]


def _bin_gaussian_noise(signal: Array, error: float) -> Array:
    """P(outcome | signal) with Gaussian noise. The outcomes lie along a new first axis."""
    edges = np.arange(signal.min() - 2 * error, signal.max() + 2.5 * error, max(error / 2, 0.025))
    return np.diff(special.ndtr(np.subtract.outer(edges, signal) / error), axis=0, prepend=0, append=1)


def _make_magnitude_model(error: float, rng: np.random.Generator) -> Array:
    """Measures a random power of the spin, so that the error depends on the spin."""
    return _bin_gaussian_noise(_SPIN ** np.exp(rng.normal(0, 0.4)), error)


def _make_projection_model(error: float, rng: np.random.Generator) -> Array:
    """Measures the aligned spin with unknown tilt, which gives one-sided likelihoods as in real events."""
    tilts = special.softmax(rng.exponential(1.0) * _COS_TILT)
    return _bin_gaussian_noise(np.outer(_SPIN, _COS_TILT), max(error, 0.04)) @ tilts


def _make_random_model(error: float, rng: np.random.Generator) -> Array:
    """Random smooth likelihoods, so that the network does not overfit to one family of shapes."""
    orders = np.arange(1, 9)
    amplitudes = rng.standard_normal((20, len(orders))) * 0.4 / error / orders ** rng.uniform(1, 2.5)
    return special.softmax(amplitudes @ np.cos(np.pi * np.outer(orders, _SPIN)), axis=0)


def _simulate_counts(latent: Array, max_spins: int, rng: np.random.Generator) -> tuple[Array, Array, Array]:
    """Simulate a catalogue of up to `max_spins` spins for each true Beta.

    Returns the outcomes' binned likelihoods, and each catalogue's outcome counts and binned detection
    probability.
    """
    size = len(latent)
    errors = np.exp(rng.normal(np.log(0.22), 0.8) + rng.normal(0, 0.6, MODEL_COUNT)).clip(0.015, 1.0)
    families = (_make_magnitude_model, _make_projection_model, _make_random_model)
    chosen = rng.choice(len(families), MODEL_COUNT, p=rng.dirichlet([0.5] * len(families)))
    models = [families[family](error, rng) for family, error in zip(chosen, errors, strict=True)]
    likelihoods = np.vstack(models)
    fractions = np.repeat(rng.dirichlet([0.7] * MODEL_COUNT, size), [len(model) for model in models], axis=1)
    # In 40% of the catalogues, the detection probability depends on the measured spin.
    slopes = rng.normal(0, 8, (size, 1)) * (rng.random((size, 1)) < 0.4)
    detected = fractions * special.expit(slopes * _compute_ratios(likelihoods, _SPIN[:, None] - 0.5).T - 1)
    rates = detected * (summary.compute_bin_probabilities(*from_latent(latent)) @ likelihoods.T)
    detection = detected @ likelihoods
    spins = np.exp(rng.uniform(np.log(MIN_SPINS), np.log(max_spins), size)).astype(int)
    return likelihoods, rng.multinomial(spins, rates / rates.sum(axis=1, keepdims=True)), detection


def _compute_ratios(likelihoods: Array, densities: Array) -> Array:
    return likelihoods @ densities / (likelihoods.sum(axis=1, keepdims=True) + 1e-300)


def _simulate_well_specified(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Catalogues drawn from a Beta population, pooled at the anchors, with their true latent points."""
    latent = rng.standard_normal((size, 2))
    likelihoods, counts, detection = _simulate_counts(latent, MAX_SPINS, rng)
    events, selection = (
        summary.compute_log_terms(_compute_ratios(rows, summary.compute_anchor_densities()))
        for rows in (likelihoods, detection)
    )
    return counts @ events - counts.sum(axis=1, keepdims=True) * selection, latent


@functools.cache
def _make_latent_grid() -> tuple[Array, Array]:
    """A latent grid over the training prior, and the binned densities of the anchors and then of the grid."""
    points = make_lattice(*(np.arange(-3.2, 3.21, step) for step in _CELL_SIZE))
    densities = summary.BIN_COUNT * summary.compute_bin_probabilities(*from_latent(points)).T
    return points, np.hstack([summary.compute_anchor_densities(), densities])


def _simulate_misspecified(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Catalogues with the imperfections of real data. They have no true Beta, so labels are posterior draws.

    Without them, the network overfits to regularities that GWTC-3 does not have.
    """
    likelihoods, counts, _ = _simulate_counts(rng.standard_normal((size, 2)), 1500, rng)
    # Monte Carlo noise from few samples, and sampling priors whose maximum is below 1.
    expected = 10 ** rng.uniform(2.3, 4) * likelihoods / (likelihoods.sum(axis=1, keepdims=True) + 1e-300)
    likelihoods = rng.poisson(expected) * (rng.choice([1.0, 0.99, 0.99, 0.89]) > _SPIN)
    points, densities = _make_latent_grid()
    ratios = _compute_ratios(likelihoods, densities).astype(np.float32)
    if rng.random() < 0.5:
        # Two spins with correlated errors: a sum of two products does not factorize.
        partners = ratios[rng.choice(len(ratios), (3, len(ratios)), p=counts.sum(axis=0) / counts.sum())]
        ratios = (ratios * partners[0] + partners[1] * partners[2]) / 2
    # Populations that are not Betas.
    mixed = counts + rng.binomial(np.roll(counts, 1, axis=0), rng.random((size, 1)) ** 4)
    pooled, on_cells = np.hsplit(mixed.astype(np.float32) @ summary.compute_log_terms(ratios), [-len(points)])
    posterior = special.softmax(on_cells - 0.5 * (points**2).sum(axis=1, dtype=np.float32), axis=1)
    drawn = (posterior.cumsum(axis=1) > 0.9999 * rng.random((size, 1))).argmax(axis=1)
    resolved = posterior.max(axis=1) < 0.1
    return pooled[resolved], (points[drawn] + _CELL_SIZE * rng.uniform(-0.5, 0.5, (size, 2)))[resolved]


def _simulate_chunk(size: int, rng: np.random.Generator) -> tuple[Array, Array]:
    features, labels, count = [], [], 0
    while count < size:
        pooled, latent = (
            _simulate_well_specified if rng.random() < WELL_SPECIFIED_FRACTION else _simulate_misspecified
        )(BATCH_SIZE, rng)
        features.append(summary.compute_features(pooled).astype(np.float32))
        labels.append(latent.astype(np.float32))
        count += len(latent)
    return np.vstack(features)[:size], np.vstack(labels)[:size]


def simulate_catalogs(size: int, executor: Executor, rng: np.random.Generator) -> tuple[Array, Array]:
    """The features of `size` catalogues, and for each a latent draw from its posterior."""
    features, labels = np.empty((size, summary.FEATURE_COUNT), np.float32), np.empty((size, 2), np.float32)
    calls = {
        start: functools.partial(
            _simulate_chunk, min(CHUNK_SIZE, size - start), np.random.default_rng(rng.integers(2**63))
        )
        for start in range(0, size, CHUNK_SIZE)
    }
    with track_progress("Simulating catalogues", len(calls)) as update:
        for done, (start, chunk) in enumerate(executor.map(calls), 1):
            features[start : start + CHUNK_SIZE], labels[start : start + CHUNK_SIZE] = chunk
            update(done, f"{min(done * CHUNK_SIZE, size):,} of {size:,}")
    return features, labels
