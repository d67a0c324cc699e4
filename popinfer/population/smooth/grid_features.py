"""The features of the grid columns: generic polynomials, and the combinations of spins in a waveform."""

from collections.abc import Iterator, Sequence

import numpy as np

from popinfer.physics.binary import compute_chi_p_weight
from popinfer.population.smooth.features import (
    MAIN,
    MAIN_DEGREE,
    WEAK_RIDGE,
    Coordinate,
    Feature,
    iterate_interactions,
    iterate_polynomials,
    iterate_quadratics,
    standardize,
)
from popinfer.utils.arrays import Array, Columns

SPIN_COLUMNS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
# The grid is bounded, so its polynomials need hardly level off. Those that do have noisier curvatures.
GRID_SATURATION = 8.0


def iterate_grid_features(
    columns: Columns, mass_ratio: float, weights: Array, is_selection: bool
) -> Iterator[Feature]:
    """`columns` hold the samples, which have `weights`, and then the points of the grid."""
    coordinates = [Coordinate(values, weights, GRID_SATURATION) for values in columns.values()]
    if set(columns) == set(SPIN_COLUMNS):
        # These vanish with the spin, as a likelihood's dependence on tilt does, and so they need fewer terms.
        yield from _iterate_spin_features(columns, mass_ratio, weights, is_selection)
        yield from _iterate_generic_features(coordinates, 0)
    else:
        yield from _iterate_generic_features(coordinates, 2 if is_selection else MAIN_DEGREE)


def compute_responses(columns: Columns, weights: Array) -> Array:
    """The functions of the grid columns that may have a trend with the masses and redshift, as rows."""
    rows = list(columns.values())
    if set(columns) == set(SPIN_COLUMNS):
        rows = [
            columns[f"a_{body}"] * factor for body in (1, 2) for factor in (1, columns[f"cos_tilt_{body}"])
        ]
    return np.array([standardize(row, weights) for row in rows])


def _iterate_generic_features(coordinates: Sequence[Coordinate], main_degree: int) -> Iterator[Feature]:
    count = len(coordinates)
    for index, values in enumerate(iterate_quadratics([each.values for each in coordinates])):
        if index < count:
            coupled_block = MAIN if main_degree else "coupled columns"
        else:
            coupled_block = (
                MAIN if main_degree > 2 and count < 3 else "coupled quadratics" * bool(main_degree)
            )
        yield Feature(MAIN if main_degree else "quadratics", values, WEAK_RIDGE, coupled_block)
    for index, coordinate in enumerate(coordinates):
        yield from iterate_polynomials(
            f"marginal {index}", coordinate, range(3, 7 if count > 2 else 11), main_degree
        )
    for degree in range(3, 9 - count if main_degree else 4):
        for values in iterate_interactions(coordinates, degree):
            yield Feature(MAIN if degree <= main_degree else f"interactions {degree}", values)


def _iterate_spin_features(
    columns: Columns, mass_ratio: float, weights: Array, is_selection: bool
) -> Iterator[Feature]:
    """Polynomials of the aligned components, and of the squares of the in-plane ones."""

    def choose_block(name: str) -> str:
        # The injections are one term of ln L, so terms that are insignificant in them cannot add up.
        return name if is_selection else MAIN

    chi_1, chi_2 = (columns[f"a_{body}"] * columns[f"cos_tilt_{body}"] for body in (1, 2))
    squares = [np.maximum(columns["a_1"] ** 2 - chi_1**2, 0), np.maximum(columns["a_2"] ** 2 - chi_2**2, 0)]
    aligned, planes = ([Coordinate(each, weights) for each in pair] for pair in ((chi_1, chi_2), squares))
    for index, values in enumerate(iterate_quadratics([each.values for each in aligned])):
        yield Feature(MAIN, values, WEAK_RIDGE, MAIN if index < 2 else "coupled aligned")
    for index, values in enumerate(iterate_quadratics([each.values for each in planes])):
        if index < 2:
            yield Feature(MAIN, values, WEAK_RIDGE, MAIN)
            for each in aligned:
                yield Feature(choose_block("aligned by plane"), values * each.get_polynomial(1))
        else:
            yield Feature(choose_block("plane quadratics"), values)
    chi_p = Coordinate(
        np.sqrt(squares[0] + compute_chi_p_weight(np.array(mass_ratio)) ** 2 * squares[1]), weights
    )
    yield from iterate_polynomials("chi_p", chi_p, range(1, 5), 0 if is_selection else 2)
    chi_eff = Coordinate(chi_1 + mass_ratio * chi_2, weights)
    yield from iterate_polynomials("chi_eff", chi_eff, range(3, 7), 0 if is_selection else MAIN_DEGREE)
