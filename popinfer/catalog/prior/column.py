"""A column of joint densities, where a model describes only some of its parameters.

Dividing by the joint density would make the other parameters' population flat. So the column is used only
if the samples show that it factorises.
"""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from popinfer.catalog.coordinates import find_obtainable
from popinfer.catalog.names import to_natural_log
from popinfer.catalog.prior.density import SamplingPrior
from popinfer.catalog.prior.presets import make_flat_term, make_isotropic_spin_priors
from popinfer.catalog.prior.terms import Term, make_constant_term
from popinfer.catalog.table import compute_offsets, subtract_event_means
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

ROWS_PER_FIT = 5000
EVENTS_PER_FIT = 500
DEGREE = 8
TOLERANCE = 5e-3  # in ln density: above the rounding of files, far below Monte Carlo error
MIN_ROWS_PER_COEFFICIENT = 5


def make_column_term(prior: SamplingPrior) -> Term:
    column = str(prior.column)
    text = f"column {column!r}, a density over {', '.join(prior.column_coordinates)}"
    return Term(text, (column,), functools.partial(to_natural_log, column), normalized=False)


def make_marginal_terms(
    prior: SamplingPrior,
    modelled: Sequence[str],
    density: Array,
    offsets: Array,
    peek: Callable[[Sequence[str], Array], list[Array]],
) -> list[Term]:
    """The terms of the marginal density of `modelled`. `peek(names, rows)` reads the file's columns."""
    joint = make_column_term(prior)
    unmodelled = [name for name in prior.column_coordinates if name not in modelled]
    log_density = np.asarray(joint.log_density(density))
    if not unmodelled and _is_standard_spin_prior(modelled, log_density):
        return [*map(make_flat_term, modelled)]
    # If it is not finite, evaluating the term reports the sample.
    if not unmodelled or not np.isfinite(log_density).all():
        return [joint]
    rows, starts = _select_test_rows(offsets)

    def depends_only_on(names: Sequence[str]) -> bool:
        values, columns = log_density[rows], peek(names, rows)
        for first in range(0, len(starts) - 1, EVENTS_PER_FIT):
            edges = starts[first : first + EVENTS_PER_FIT + 1]
            part = slice(edges[0], edges[-1])
            if not _is_additive(values[part], [column[part] for column in columns], edges - edges[0]):
                return False
        return True

    # The column does not determine the prior of a quantity derived from the others, such as chi_eff.
    if not any(name in find_obtainable({*modelled, *unmodelled} - {name}) for name in modelled):
        if depends_only_on(unmodelled):
            note = make_constant_term(f"column {prior.column!r} does not vary with {', '.join(modelled)}")
            return [note, *map(make_flat_term, modelled)]
        if depends_only_on(modelled):
            return [joint, *_marginalize_flat(unmodelled)]
    raise UserError(
        f"the {joint.text}, is not the sampling prior of {', '.join(modelled)} alone. Add models for "
        f"{', '.join(unmodelled)}; or under {prior.section} state each parameter's sampling prior, "
        "or the preset of an LVK release; or, if the column covers fewer parameters, name them: "
        "coordinates = [...]."
    )


def _marginalize_flat(names: Sequence[str]) -> list[Term]:
    """The integral over parameters in which the column is constant. Only a spin's range is known."""
    spins = tuple(name for name in names if name in make_isotropic_spin_priors())
    unbounded = sorted(set(names) - set(spins))
    terms = []
    if spins:
        text = f"integrated over {', '.join(spins)}, with which it does not vary"
        terms.append(make_constant_term(text, _compute_log_volume(spins), assumed_ranges=spins))
    if unbounded:
        terms.append(make_constant_term(f"it does not vary with {', '.join(unbounded)}", normalized=False))
    return terms


def _compute_log_volume(spins: Sequence[str]) -> float:
    priors = make_isotropic_spin_priors()
    return sum(math.log(priors[name].maximum - priors[name].minimum) for name in spins)


def _is_standard_spin_prior(names: Sequence[str], log_density: Array) -> bool:
    """Whether the column is the normalised, flat density of these spin parameters."""
    if not set(names) <= make_isotropic_spin_priors().keys():
        return False
    extremes = [log_density.min(), log_density.max()]
    return bool(np.allclose(extremes, -_compute_log_volume(names), rtol=0, atol=1e-9))


def _select_test_rows(offsets: Array) -> tuple[Array, Array]:
    """Evenly spaced rows of every event, and each event's offset among them."""
    counts = np.diff(offsets)
    row_counts = np.minimum(counts, ROWS_PER_FIT // min(len(counts), EVENTS_PER_FIT))
    starts = compute_offsets(row_counts)
    event = np.repeat(np.arange(len(counts)), row_counts)
    steps = (np.arange(starts[-1]) - starts[event]) * counts[event] // row_counts[event]
    return offsets[event] + steps, starts


def _is_additive(log_density: Array, columns: Sequence[Array], offsets: Array) -> bool:
    """Whether it is a sum of smooth functions, one of each column, plus a constant for each event."""
    residual = subtract_event_means(log_density, offsets)
    functions = (function for column in columns for function in _make_basis_functions(column))
    basis = np.array([subtract_event_means(function, offsets) for function in functions])
    degrees_of_freedom = len(residual) - (len(offsets) - 1)
    if len(basis) and degrees_of_freedom >= MIN_ROWS_PER_COEFFICIENT * len(basis):
        # The normal equations are much faster, and their rounding error can only increase the residual.
        residual = residual - np.linalg.lstsq(basis @ basis.T, basis @ residual)[0] @ basis
    return degrees_of_freedom > 0 and bool(np.abs(residual).max() < TOLERANCE)


def _make_basis_functions(x: Array) -> list[Array]:
    low, high = x.min(), x.max()
    if not 0 < high - low < np.inf:
        return []
    polynomials = np.polynomial.chebyshev.chebvander(2 * (x - low) / (high - low) - 1, DEGREE).T[1:]
    return [*polynomials, *([np.log(x)] if low > 0 else []), *([np.log1p(-x)] if high < 1 else [])]
