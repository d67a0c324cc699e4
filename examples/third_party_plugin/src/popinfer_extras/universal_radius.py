import numpy as np
from numpy.typing import ArrayLike

import popinfer

SOLAR_MASS_KM = 1.476625


class UniversalRadius(popinfer.Surrogate):
    """Exact Λ, with radii from the compactness-Love relation, to test the effect of that approximation."""

    citations = ("Yagi & Yunes 2017, Phys. Rep. 681, 1",)

    def predict(self, parameters: ArrayLike, masses: ArrayLike) -> popinfer.Stars:
        stars = self.eos.solver.predict(parameters, masses)
        compactness = np.polyval([0.000705, -0.0355, 0.360], np.log(stars.lambdas))
        return stars._replace(radii=np.asarray(masses) * SOLAR_MASS_KM / compactness)
