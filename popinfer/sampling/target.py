"""The input of a sampler, and its coordinates.

A *point* is a row of an (n, free) array in probit coordinates, where every prior is a standard normal.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from scipy import special

from popinfer.priors import Priors
from popinfer.priors.distributions import Categorical
from popinfer.utils.arrays import Array, Columns
from popinfer.utils.errors import UserError

type BatchFunction = Callable[[Columns], Array]
type DifferentiableFunction = Callable[[Mapping[str, Any]], tuple[Any, Any]]

MAX_PROBIT = 8.0  # in σ; beyond it, the normal CDF rounds to 1 in double precision


@dataclass(frozen=True)
class LikelihoodSum:
    """ln L as a sum of terms, such as one for each event."""

    compute_terms: BatchFunction
    """(n, `term_count`). A row has −inf where the likelihood is zero."""
    term_count: int


@dataclass(frozen=True)
class Target:
    """A posterior to sample. Both functions take columns (n,) that include the fixed parameters."""

    priors: Priors
    log_likelihood: BatchFunction
    """It must itself return -inf outside the support."""
    support: BatchFunction | None = None
    """The prior's cuts, as a boolean mask. The evidence is normalized by the volume that passes them."""
    costly: bool = False
    """Whether a point costs over about 50 µs, so that thinning the draws before evaluation saves time."""
    make_differentiable: Callable[[], DifferentiableFunction] | None = None
    """For `sample_nuts`: builds a JAX function from one point of `Priors.transform` to (ln L, violation).

    The likelihood is zero where violation > 0. The function should be smooth across that boundary, and
    be a `jax.tree_util.Partial` of its data, so that other data of the same shapes reuse the compiled code.
    """
    emulated: LikelihoodSum | None = None
    """The terms on which importance sampling trains an emulator. It pays from 1 ms and 10 parameters."""


class Proposal(Protocol):
    """A normalized approximation of the posterior of the free parameters. It may extend beyond the prior."""

    def draw(self, rng: np.random.Generator, size: int) -> Columns: ...

    def log_density(self, columns: Columns) -> Array: ...


def check_continuous_priors(priors: Priors) -> None:
    """Raise `UserError` if a prior is categorical, because ln L then has no gradient."""
    if names := ", ".join(name for name, prior in priors.items() if isinstance(prior, Categorical)):
        raise UserError(
            f"NUTS cannot sample the Categorical prior of {names}. Fix it to each of its values in turn, or "
            'use the estimator "importance".'
        )


def to_columns(priors: Priors, points: Array) -> dict[str, Array]:
    return priors.from_unit(special.ndtr(points))


def to_points(priors: Priors, columns: Columns, rng: np.random.Generator) -> Array:
    """Convert the rows with nonzero prior density to points."""
    unit = priors.to_unit(columns)
    for index, name in enumerate(priors.free):
        if isinstance(prior := priors[name], Categorical):
            unit[:, index] += rng.uniform(-0.5, 0.5, len(unit)) * np.exp(prior.log_prob(columns[name]))
    return from_unit(unit[priors.log_prob(columns) > -np.inf])


def from_unit(unit: Array) -> Array:
    return np.clip(special.ndtri(unit), -MAX_PROBIT, MAX_PROBIT)


def is_in_unit_cube(unit: Array) -> Array:
    return (unit.min(axis=1) > 0) & (unit.max(axis=1) < 1)


def is_within_range(points: Array) -> Array:
    return np.abs(points).max(axis=1, initial=0) <= MAX_PROBIT


def describe_tail_problems(priors: Priors, points: Array) -> list[str]:
    """Report the parameters for which over 1% of `points` approach `MAX_PROBIT`."""
    fractions = (np.abs(points) > MAX_PROBIT - 0.5).mean(axis=tuple(range(points.ndim - 1)))
    if not (names := ", ".join(np.array(priors.free)[fractions > 0.01])):
        return []
    return [
        f"The posterior of {names} lies beyond the 10⁻¹³ tail of its prior, which sampling cannot resolve. "
        "Move or widen that prior."
    ]


def log_prior(points: Array) -> Array:
    return -0.5 * (np.einsum("...d,...d->...", points, points) + points.shape[-1] * np.log(2 * np.pi))
