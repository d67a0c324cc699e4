"""Whether the found injections cover the events."""

import numpy as np

from popinfer.catalog import SampleTable
from popinfer.catalog.events import format_names
from popinfer.population.annotation.bands import is_mass
from popinfer.posterior import Posterior
from popinfer.utils.arrays import Columns

# Events of a covered population can lie outside the injections' range by chance, within these limits.
EDGE_MARGIN = 0.05  # a fraction of that range or, for a mass, of its end point
MAX_EDGE_EVENTS = 2


def check_injection_coverage(
    posterior: Posterior, names: list[str], observed: Columns, injections: SampleTable
) -> None:
    """Mark the result if events lie beyond the found injections. `observed` is (draw, event)."""
    for column, found in injections.columns.items():
        low, high = found.min(), found.max()
        margins = EDGE_MARGIN * np.array([low, high] if is_mass(column) else [high - low] * 2)
        values = observed[column]
        outside, far_outside = (
            np.flatnonzero(((values < low - below) | (values > high + above)).mean(axis=0) > 0.5)
            for below, above in ((0, 0), margins)
        )
        if not len(outside):
            continue
        cause = (
            f"The found injections span {low:.3g} to {high:.3g} in {column}, which leaves out "
            f"{format_names([names[event] for event in outside])}."
        )
        if len(far_outside) or len(outside) > MAX_EDGE_EVENTS:
            posterior.problems.append(
                f"{cause} The detected fraction omits that part of the population. Give injections that "
                "cover it, or restrict both the catalogue and the models to the injections' range."
            )
        else:
            posterior.notes.append(f"{cause} So small an excess can arise by chance.")
