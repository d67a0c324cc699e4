"""Equations of state as a third party would write them: the public interface, in plain numpy."""

import numpy as np

import popinfer

LIGHT_SPEED = 2.99792458e10


@popinfer.register("quark-bag")
class QuarkBag(popinfer.EquationOfState):
    """Self-bound matter of constant sound speed."""

    stiffening: float = 1.0

    def default_priors(self):
        return {"surface_density": "Uniform(3e14, 4.5e14)", "cs2": "Uniform(0.4, 0.8)"}

    def table(self, parameters):
        surface, speed = parameters[:, :1], self.stiffening * parameters[:, 1:]
        excess = surface * np.append(0, np.geomspace(1e-5, 20, 120))
        return speed * excess * LIGHT_SPEED**2, surface + excess
