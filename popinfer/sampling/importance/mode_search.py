"""The search for narrow modes, whose prior volume is too small for the adaptation to find them."""

import numpy as np
from scipy import special

from popinfer.sampling.densities.simple import Density
from popinfer.sampling.evaluator import Evaluator
from popinfer.sampling.importance.pool import Batch
from popinfer.sampling.target import MAX_PROBIT, from_unit, is_in_unit_cube
from popinfer.utils.arrays import Array

START_COUNT = 6  # local maximizations from each kind of starting point
TRIAL_COUNT = 5  # candidate steps in each iteration of a local maximization
TESTED_FRACTION = 0.25  # of the prior samples, those with the highest ln L

# Tempered samples for each effective sample, by the number of directions that the data constrain. The basin
# of a mode 4 times narrower than the known one shrinks about 4 times with each direction. Up to 2, the first
# prior samples suffice; beyond 8, no affordable number finds even a mode 2 times narrower.
TEMPERED_SAMPLES = {3: 1.0, 4: 4.0, 5: 14.0, 6: 14.0, 7: 14.0, 8: 14.0}
WIDENING_FACTORS = (2.0, 6.0)  # of the known mode, at the temperatures below the prior's
MAX_CONSTRAINED_VARIANCE = 1 / 24  # in the unit cube, where the prior's is 1/12
MAX_CONSTRAINED_PROBIT_VARIANCE = 0.5
BLOCK_SIZE = 8192  # local regressions solved at once


def maximize_from_prior_samples(
    evaluate: Evaluator, samples: Batch, peak: Array, covariance: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Maximize ln L from prior samples separated from `peak` by a low-likelihood region."""
    count = min(int(TESTED_FRACTION * samples.size), len(samples.points) // 3)
    best = np.argsort(-samples.log_likelihood)[:count]
    points, values = samples.points[best], samples.log_likelihood[best]
    between = np.minimum(*(evaluate(points + fraction * (peak - points)) for fraction in (0.25, 0.5)))
    separated = np.flatnonzero(between < values - 1)[:START_COUNT]
    prior_scale = 0.5 / np.sqrt(max(np.linalg.eigvalsh(covariance)[0], 1e-24))
    return _maximize(evaluate, points[separated], values[separated], covariance, prior_scale, rng)


def maximize_from_tempered_samples(
    evaluate: Evaluator, posterior: Array, prior: Density, effective_samples: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Sample at temperatures from the prior's to the posterior's, and maximize ln L from the outliers.

    An outlier has a higher ln L than its neighbours predict, as a point on the slope of another mode does.
    `posterior` holds equally weighted points of the known modes. Uses at most half of the budget.
    """
    unit = special.ndtr(posterior)
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(unit.T)))
    constrained = variances < MAX_CONSTRAINED_VARIANCE
    size = int(TEMPERED_SAMPLES.get(int(constrained.sum()), 0) * effective_samples)
    size = min(size, evaluate.remaining // 2)
    # The one costly target is an event, whose modes the matched-filter search has already compared.
    if size < 400 or evaluate.costly:
        return posterior[:0], np.empty(0)
    widths = np.sqrt(np.maximum(variances, 1e-24))
    stages = [(prior.draw(rng, size // 2), np.ones_like(widths))]
    for factor in WIDENING_FACTORS:
        scales = np.minimum(factor * widths, 0.3)
        proposed = unit.mean(axis=0) + (scales * rng.standard_normal((size, len(scales)))) @ axes.T
        stages.append((from_unit(proposed[is_in_unit_cube(proposed)][: size // 4]), scales))
    points, values, scores = [], [], []
    for stage, scales in stages:
        log_likelihood = evaluate(stage)
        finite = log_likelihood > -np.inf
        points.append(stage[finite])
        values.append(log_likelihood[finite])
        coordinates = (special.ndtr(points[-1]) @ axes / scales)[:, constrained]
        scores.append(_compute_outlier_scores(coordinates, values[-1]))
    best = np.argsort(-np.concatenate(scores))[:START_COUNT]
    starts = np.concatenate(points)[best], np.concatenate(values)[best]
    return _maximize(evaluate, *starts, np.cov(posterior.T), 0.5, rng)


def _compute_outlier_scores(coordinates: Array, values: Array) -> Array:
    """Each value's excess over a paraboloid fitted to its neighbours, in units of that fit's residuals."""
    from scipy.spatial import KDTree  # slow to import, and unused below 3 parameters

    term_count = coordinates.shape[1] + 2
    scores = np.zeros(len(values))
    if len(values) <= 3 * term_count:
        return scores
    tree = KDTree(coordinates)
    for start in range(0, len(values), BLOCK_SIZE):
        rows = slice(start, start + BLOCK_SIZE)
        neighbours = tree.query(coordinates[rows], 3 * term_count + 1, eps=0.5)[1][:, 1:]
        offsets = coordinates[neighbours] - coordinates[rows, None]
        squares = np.square(offsets).sum(axis=2, keepdims=True)
        design = np.concatenate([np.ones_like(squares), offsets, squares], axis=2)
        targets = (values[neighbours] - values[rows, None])[..., None]
        fit = np.linalg.solve(design.mT @ design + 1e-12 * np.eye(term_count), design.mT @ targets)
        # The floor of one nat keeps rounding error in a smooth region from scoring.
        scores[rows] = -fit[:, 0, 0] / (1 + (design @ fit - targets).std(axis=(1, 2)))
    return scores


def _maximize(
    evaluate: Evaluator,
    points: Array,
    values: Array,
    covariance: Array,
    initial_scale: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Local maxima and their ln L, by an evolution strategy whose steps have the known mode's shape."""
    count, dimensions = points.shape
    variances, axes = np.linalg.eigh(covariance)
    widths = np.sqrt(np.maximum(variances, 1e-24))
    scales = np.full(count, initial_scale)
    # A parameter that ln L hardly depends on does not slow the search.
    constrained_count = int((variances < MAX_CONSTRAINED_PROBIT_VARIANCE).sum())
    for _ in range(3 * min(dimensions, max(constrained_count, max(TEMPERED_SAMPLES))) + 6):
        if not 0 < TRIAL_COUNT * count <= evaluate.remaining:
            break
        lengths = np.minimum(scales[:, None] * widths, 1) / np.sqrt(dimensions)
        steps = (lengths * rng.standard_normal((TRIAL_COUNT, count, dimensions))) @ axes.T
        trials = np.clip(points + steps, -MAX_PROBIT, MAX_PROBIT)
        trial_values = evaluate(trials.reshape(-1, dimensions)).reshape(TRIAL_COUNT, count)
        scales *= np.exp(2 * ((trial_values > values).mean(axis=0) - 0.25))
        improved = trial_values.max(axis=0) > values
        points[improved] = trials[trial_values.argmax(axis=0), np.arange(count)][improved]
        values = np.maximum(values, trial_values.max(axis=0))
    return points, values
