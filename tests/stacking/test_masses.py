import numpy as np
import pytest
from scipy import stats

import popinfer

MIXTURE = {"mu_1": 1.32, "sigma_1": 0.11, "mu_2": 1.8, "sigma_2": 0.21, "epsilon": 0.35}
LIMITS = {"mmin": 1.1, "mmax": 3.0, "max_mass": 2.05}


@pytest.mark.parametrize(("name", "shape"), [("uniform-mass", {}), ("gaussian-mixture-mass", MIXTURE)])
def test_density_is_normalised_cut_and_drawn_from(name, shape, rng):
    model, hyper = popinfer.load("model", name), LIMITS | shape
    grid = np.linspace(1, 2.2, 601)[:-1] + 0.001
    heavy, light = (values.ravel() for values in np.meshgrid(grid, grid - 1e-9, indexing="ij"))
    columns = {key: np.array([[value]]) for key, value in hyper.items()}
    density = np.exp(model.log_density({"mass_1_source": heavy, "mass_2_source": light}, columns))[0]
    assert density.sum() * 0.002**2 == pytest.approx(1, abs=0.005)
    assert not density[heavy > 2.05].any()
    cdf = np.cumsum(density.reshape(600, 600).sum(axis=1)) / density.sum()
    drawn = model.draw(hyper, 5000, rng)["mass_1_source"]
    assert stats.kstest(drawn, lambda mass: np.interp(mass, grid + 0.001, cdf)).pvalue > 0.01


def test_mixture_is_equation_12():
    masses, model = np.linspace(1.1, 2, 10), popinfer.load("model", "gaussian-mixture-mass")
    printed = 0.65 * stats.norm.pdf(masses, 1.32, 0.11) + 0.35 * stats.norm.pdf(masses, 1.8, 0.21)
    assert model.star_density(masses, MIXTURE | {"mmin": 0.01, "mmax": 9.0}) == pytest.approx(printed)
