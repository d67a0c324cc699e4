"""A squared sound speed that is piecewise linear in energy density."""

import functools
import math
from collections.abc import Mapping
from typing import Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from popinfer import Array, EquationOfState, UserError
from popinfer.stars import LIGHT_SPEED
from popinfer.utils import jit_compile
from popinfer_stars.polytrope import PiecewisePolytrope

_SATURATION = 2.7e14  # g/cm³

_JOIN_DENSITY = 0.5 * _SATURATION
_MAX_DENSITY = 60 * _SATURATION
_ROW_SPACING = 0.1  # between rows, in ln p or ln e, whichever grows faster
_MAX_ROWS = 200  # sufficient at that spacing, excluding the rows at nodes


class SoundSpeed(EquationOfState):
    """c_s² / c² takes the values `cs2_1`, `cs2_2`, ... at nodes in energy density, and is linear between.

    It starts from the SLy crust's value at half the saturation density, and is constant beyond the last
    node. Adjacent nodes of zero form a phase transition; `phase_transition` adds one at a free density.
    """

    nodes: int = Field(5, ge=1, le=100)
    """The number of nodes. They are log-spaced, from 1.5 to 10 times the saturation density."""
    densities: list[PositiveFloat] = Field(default_factory=list, max_length=100)
    """Instead of `nodes`: each node's energy density, in units of the saturation density, 2.7e14 g/cm³."""
    phase_transition: bool = False
    """Adds a jump of `transition_width` at `transition_density`, both in units of the saturation density.
    The nodes above it move up by its width."""

    @model_validator(mode="after")
    def _check_densities(self) -> Self:
        densities = [_JOIN_DENSITY / _SATURATION, *self.densities, _MAX_DENSITY / _SATURATION]
        if not (np.diff(densities) > 0).all():
            raise UserError("densities must increase, between 0.5 and 60 times the saturation density.")
        if self.densities and "nodes" in self.model_fields_set and self.nodes != len(self.densities):
            raise UserError(f"nodes is {self.nodes}, but densities lists {len(self.densities)}. Remove one.")
        return self

    @functools.cached_property
    def _node_densities(self) -> Array:
        return _SATURATION * np.array(self.densities or np.geomspace(1.5, 10, self.nodes))

    def default_priors(self) -> Mapping[str, str]:
        priors = {f"cs2_{node + 1}": "Uniform(0, 1)" for node in range(len(self._node_densities))}
        if self.phase_transition:
            priors |= {"transition_density": "Uniform(1, 6)", "transition_width": "Uniform(0, 3)"}
        return priors

    def get_physical_limits(self) -> Mapping[str, tuple[float, float]]:
        limits = {f"cs2_{node + 1}": (0.0, 1.0) for node in range(len(self._node_densities))}
        if self.phase_transition:
            limits["transition_density"] = _JOIN_DENSITY / _SATURATION, math.inf
            limits["transition_width"] = 0.0, math.inf
        return limits

    def table(self, parameters: Array) -> tuple[Array, Array]:
        return _tabulate(parameters, self._node_densities, *_compute_crust())

    def admits(self, parameters: Array) -> Array:
        admitted = parameters.min(axis=1) >= 0
        if self.phase_transition:
            admitted &= parameters[:, -2] * _SATURATION >= _JOIN_DENSITY
        return admitted


@functools.cache
def _compute_crust() -> tuple[Array, Array, float]:
    """The polytropic fit to the SLy crust, up to the join, and its squared sound speed there."""
    pressure, energy = (column[0, :5] for column in PiecewisePolytrope().table(np.array([[34.0, 5, 3, 3]])))
    slope = math.log(pressure[4] / pressure[3]) / math.log(energy[4] / energy[3])
    pressure[4], energy[4] = pressure[3] * (_JOIN_DENSITY / energy[3]) ** slope, _JOIN_DENSITY
    return pressure, energy, slope * pressure[4] / (_JOIN_DENSITY * LIGHT_SPEED**2)


@jit_compile
def _tabulate(
    parameters: Array, nodes: Array, crust_pressure: Array, crust_energy: Array, crust_cs2: float
) -> tuple[Array, Array]:
    shape = len(parameters), _MAX_ROWS + 2 * len(nodes) + 20
    pressures, energies = np.full(shape, np.nan), np.full(shape, np.nan)
    for point in range(len(parameters)):
        for row in range(len(crust_pressure)):
            pressures[point, row], energies[point, row] = crust_pressure[row], crust_energy[row]
        row, p, e, cs2 = len(crust_pressure), crust_pressure[-1] / LIGHT_SPEED**2, _JOIN_DENSITY, crust_cs2
        onset, width, shift = np.inf, 0.0, 0.0
        if parameters.shape[1] > len(nodes):
            onset, width = _SATURATION * parameters[point, -2], _SATURATION * parameters[point, -1]
        for node in range(len(nodes) + 1):
            end = nodes[node] if node < len(nodes) else _MAX_DENSITY
            node_cs2 = parameters[point, min(node, len(nodes) - 1)]
            slope = (node_cs2 - cs2) / (end - e)
            if not (node_cs2 >= 0 and width >= 0 and onset >= _JOIN_DENSITY):
                pressures[point, 0] = np.nan
                break
            while e < end and row < shape[1] and p < 3 * e:
                if e >= onset:
                    onset, shift = np.inf, width
                else:
                    # Limit the relative changes in pressure, energy density and sound speed.
                    growth = cs2 / p + math.sqrt(abs(slope) / p)
                    stop = min(end, onset)
                    step = (stop - e) / math.ceil((stop - e) * max(growth / 1.5, 1 / e) / _ROW_SPACING)
                    p, cs2 = p + step * max(cs2 + slope * step / 2, 0.0), cs2 + slope * step
                    e = e + step if e + step < stop * (1 - 1e-12) else stop
                pressures[point, row], energies[point, row] = p * LIGHT_SPEED**2, e + shift
                row += 1
    return pressures, energies
