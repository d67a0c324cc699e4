"""Check that a file's spins follow the conventions that models and presets assume."""

from collections.abc import Callable, Collection, Sequence

import numpy as np

from popinfer.catalog.conversion import ROUNDING_TOLERANCE
from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError

ALIGNED_TOLERANCE = 1e-3  # in radians, or in dimensionless spin
_ORDERING_COLUMNS = (("mass_1", "mass_2"), ("mass_1_source", "mass_2_source"), ("mass_ratio",))

type ReadColumns = Callable[[Sequence[str]], list[Array]]


def check_body_order(stored: Collection[str], read: ReadColumns) -> None:
    """Raise `UserError` if body 1 is not the heavier in every sample."""
    ordering = next((names for names in _ORDERING_COLUMNS if set(names) <= set(stored)), None)
    if ordering is None:
        return
    first, *second = read(ordering)
    if second:
        is_unordered = (second[0] > first * (1 + ROUNDING_TOLERANCE)).any()
    else:  # a ratio that is never below 1 is the heavier mass over the lighter
        is_unordered = first.max() > 1 + ROUNDING_TOLERANCE and first.min() < 1 - ROUNDING_TOLERANCE
    if is_unordered:
        raise UserError(
            f"by its {' and '.join(ordering)}, body 2 is the heavier in some samples, but a model's spin 1 "
            "is the heavier body's. In those samples, swap every parameter of the two bodies."
        )


def check_spin_is_not_aligned(body: int, stored: Collection[str], read: ReadColumns, offsets: Array) -> None:
    """Raise `UserError` if an event's spin lies along the orbital axis; presets assume isotropy."""
    in_plane: dict[str, Callable[[Array], Array]] = {
        f"cos_tilt_{body}": lambda cosine: 1 - cosine**2,
        f"tilt_{body}": np.sin,
        f"spin_{body}x": np.asarray,
    }
    name = next((name for name in in_plane if name in stored), None)
    if name is None:
        return
    largest = np.maximum.reduceat(np.abs(in_plane[name](*read([name]))), offsets[:-1])
    # A few samples may be aligned by chance, or be a point estimate.
    if ((largest < ALIGNED_TOLERANCE) & (np.diff(offsets) >= 10)).any():
        raise UserError(
            f"by its {name}, spin {body} is aligned with the orbit in every sample of an event, which "
            f"differs from the preset's isotropic spins. Such samples measure neither a_{body} nor "
            f"tilt_{body}. State the run's prior on chi_{body} and model that, or leave the event out."
        )
