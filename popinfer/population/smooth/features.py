"""The features of the exponential families, evaluated on the samples and the quadrature points together."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from popinfer.sampling.densities.tilt import compute_mean_std
from popinfer.utils.arrays import Array

SATURATION = 2.5  # in standard deviations: the scale at which the higher-order features level off
MAIN = "main"
"""The block that every fit includes. The others are added if they are significant."""
MAIN_DEGREE = 4
"""Every event is fitted to this degree. A term that is insignificant in each event can still have the same
sign in all, so that leaving it out biases the population. Higher degrees mostly add noise."""
WEAK_RIDGE = 0.02  # for linear and quadratic features, whose coefficients can be large


class Feature(NamedTuple):
    block: str
    values: Array
    """At the samples, and then at the quadrature points."""
    ridge: float = 1.0
    """The precision of the prior on its coefficient, for a feature of unit variance."""
    coupled_block: str = ""
    """The block of its products with the covariates of the groups, if it has any."""


class Coordinate:
    """A standardised variable, with bounded polynomials of it that cannot dominate far from the samples."""

    def __init__(self, values: Array, weights: Array, saturation: float = SATURATION) -> None:
        """`values` begin with those of the samples, which have `weights`."""
        self.values = standardize(values, weights)
        self._bounded = np.tanh(self.values / saturation)
        low, high = self._bounded.min(), self._bounded.max()
        self._bounded = (2 * self._bounded - low - high) / (high - low)
        self._polynomials = [np.ones_like(values), self._bounded]

    def get_polynomial(self, degree: int) -> Array:
        """A Chebyshev polynomial of the bounded variable."""
        while len(self._polynomials) <= degree:
            self._polynomials.append(2 * self._bounded * self._polynomials[-1] - self._polynomials[-2])
        return self._polynomials[degree]


def standardize(values: Array, weights: Array) -> Array:
    mean, std = compute_mean_std(values[: len(weights)], weights)
    return np.asarray((values - mean) / max(float(std), 1e-300))


def iterate_quadratics(variables: Sequence[Array]) -> Iterator[Array]:
    """The monomials of degrees 1 and 2."""
    yield from variables
    for first, second in itertools.combinations_with_replacement(variables, 2):
        yield first * second


def iterate_polynomials(
    name: str, coordinate: Coordinate, degrees: range, main_degree: int
) -> Iterator[Feature]:
    """Those above `main_degree` are in blocks of an odd and an even degree."""
    for degree in degrees:
        yield Feature(
            MAIN if degree <= main_degree else f"{name} {(degree - 1) // 2}",
            coordinate.get_polynomial(degree),
        )


def iterate_interactions(coordinates: Sequence[Coordinate], degree: int) -> Iterator[Array]:
    """The products of polynomials of two or more `coordinates` that have the total `degree`."""
    for indices in itertools.combinations_with_replacement(range(len(coordinates)), degree):
        if len(set(indices)) > 1:
            yield np.prod(
                [coordinates[index].get_polynomial(indices.count(index)) for index in set(indices)], 0
            )


def compute_trend(values: Array, regressors: Sequence[Coordinate], weights: Array) -> Array:
    """The polynomial regression of the samples' `values`, at every row of the `regressors`."""
    count = len(weights)
    rows = [regressors[0].get_polynomial(0), *iterate_quadratics([each.values for each in regressors])]
    design = np.array([*rows, *(each.get_polynomial(degree) for each in regressors for degree in (3, 4))])
    weighted = design[:, :count] * weights
    gram = weighted @ design[:, :count].T + 1e-9 * np.eye(len(design))
    return np.asarray(np.linalg.solve(gram, weighted @ values[:count]) @ design)


def group_blocks(names: Iterable[str]) -> tuple[list[int], list[list[int]]]:
    """The indices of the features in `MAIN`, and those in each other block, given each feature's block."""
    blocks = defaultdict(list)
    for index, name in enumerate(names):
        blocks[name].append(index)
    return blocks.pop(MAIN), list(blocks.values())
