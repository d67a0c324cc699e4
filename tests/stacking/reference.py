"""Events with a known Gaussian likelihood, and their reference posteriors by brute force."""

from dataclasses import dataclass

import numpy as np
from scipy import special, stats

import popinfer

SLY = {"log_p1": 34.384, "gamma_1": 3.005, "gamma_2": 2.988, "gamma_3": 2.851}
EOS_BOUNDS = {"log_p1": (34.1, 34.8), "gamma_1": (2.0, 4.5), "gamma_2": (2.0, 4.5), "gamma_3": (1.5, 3.2)}
EOS_PRIORS = {name: f"Uniform{bounds}" for name, bounds in EOS_BOUNDS.items()}
FLAT_PRIORS = {
    "mass_1_source": "Uniform(0.5, 3)",
    "mass_2_source": "Uniform(0.5, 3)",
    "lambda_1": "Uniform(0, 5000)",
    "lambda_2": "Uniform(0, 5000)",
}
TOV = popinfer.load("surrogate", "tov", eos=popinfer.load("eos", "piecewise-polytrope"))


def lambda_tilde(m1, m2, l1, l2):
    return 16 / 13 * ((m1 + 12 * m2) * m1**4 * l1 + (m2 + 12 * m1) * m2**4 * l2) / (m1 + m2) ** 5


def compute_component_masses(chirp, q):
    heavy = chirp * (1 + q) ** 0.2 / q**0.6
    return heavy, heavy * q


def draw_truncated_normal(rng, mean, sigma, low, high, size):
    return stats.truncnorm.rvs(
        (low - mean) / sigma, (high - mean) / sigma, mean, sigma, size, random_state=rng
    )


@dataclass
class ComponentGaussianEvent:
    """Gaussian in each star's mass and Λ."""

    masses: tuple
    mass_error: float
    lambdas: tuple
    lambda_error: float

    def draw_samples(self, rng, size=4000):
        m1, m2 = rng.normal(self.masses, self.mass_error, (3 * size, 2)).T
        l1, l2 = (draw_truncated_normal(rng, mean, self.lambda_error, 0, 5000, size) for mean in self.lambdas)
        return dict(zip(FLAT_PRIORS, (m1[m1 > m2][:size], m2[m1 > m2][:size], l1, l2), strict=True))

    def make_quadrature(self):
        offsets = np.linspace(-4.5, 4.5, 46)
        x, y = (values.ravel() for values in np.meshgrid(offsets, offsets + 0.1))
        m1, m2 = self.masses[0] + self.mass_error * x, self.masses[1] + self.mass_error * y
        return m1, m2, np.exp(-(x**2 + y**2) / 2) * (m1 > m2)

    def tidal_likelihood(self, m1, m2, l1, l2):
        return np.exp(
            -((l1 - self.lambdas[0]) ** 2 + (l2 - self.lambdas[1]) ** 2) / (2 * self.lambda_error**2)
        )


@dataclass
class TildeGaussianEvent:
    """Like a detector's: a narrow chirp mass, and Gaussians in the mass ratio and Λ̃."""

    chirp: float
    ratio: float
    ratio_error: float
    mean_tilde: float
    tilde_error: float

    def _mass_density(self, q):
        return (
            np.exp(-0.5 * ((q - self.ratio) / self.ratio_error) ** 2) * compute_component_masses(1, q)[0] ** 2
        )

    def draw_samples(self, rng, size=4000):
        """By rejection from the prior, which is flat in the masses and in each Λ."""
        accepted, max_lambda = np.empty((4, 0)), min(3.5 * (self.mean_tilde + 5 * self.tilde_error), 5000)
        while accepted.shape[1] < size:
            q = rng.uniform(0.5, 1, 200_000)
            m1, m2 = compute_component_masses(rng.normal(self.chirp, 2e-4, len(q)), q)
            l1, l2 = rng.uniform(0, max_lambda, len(q)), rng.uniform(0, min(2 * max_lambda, 5000), len(q))
            probability = self._mass_density(q) * self.tidal_likelihood(m1, m2, l1, l2) / 2.8
            accepted = np.hstack([accepted, np.array([m1, m2, l1, l2])[:, rng.random(len(q)) < probability]])
        return dict(zip(FLAT_PRIORS, accepted[:, :size], strict=True))

    def make_quadrature(self):
        q = np.linspace(0.5, 1, 201)[1:] - 0.00125
        return *compute_component_masses(self.chirp, q), self._mass_density(q)

    def tidal_likelihood(self, m1, m2, l1, l2):
        return np.exp(-0.5 * ((lambda_tilde(m1, m2, l1, l2) - self.mean_tilde) / self.tilde_error) ** 2)


class PriorDraws:
    """Draws of the polytropes in `EOS_BOUNDS` that pass the cuts, each solved on a fine grid of masses."""

    MASSES = np.linspace(0.9, 2.0, 111)

    def __init__(self, draw_count=8192):
        low, high = np.transpose(list(EOS_BOUNDS.values()))
        points = low + (high - low) * stats.qmc.Sobol(4, seed=1).random(draw_count)
        stars = TOV.predict(points, self.MASSES)
        kept = TOV.eos.allows(points, stars)
        self.columns = dict(zip(EOS_BOUNDS, points[kept].T, strict=True))
        self.log_lambdas = np.log(stars.lambdas[kept])
        self.derived = {
            "radius_1p4": stars.radii[kept, 50],
            "lambda_1p4": stars.lambdas[kept, 50],
            "max_mass": stars.max_mass[kept],
        }

    def lambdas(self, masses):
        position = np.interp(masses, self.MASSES, np.arange(111) * (1 - 1e-12))
        below, fraction = position.astype(int), position % 1
        return np.exp(self.log_lambdas[:, below] * (1 - fraction) + self.log_lambdas[:, below + 1] * fraction)

    def log_likelihood(self, event):
        """For stars uniform from 1 to 2 M☉."""
        m1, m2, weights = event.make_quadrature()
        kept = (weights > 1e-5) & (m2 > 1) & (m1 < 2)
        m1, m2 = m1[kept], m2[kept]
        return special.xlogy(
            1, event.tidal_likelihood(m1, m2, self.lambdas(m1), self.lambdas(m2)) @ weights[kept]
        )


def compute_quantiles(values, log_weights=None):
    weights = None if log_weights is None else np.exp(log_weights - log_weights.max())
    return np.quantile(np.ravel(values), [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")


def compute_quantile_error(draws, values, log_weights=None):
    """The largest error of three quantiles, as a fraction of the exact 90% width."""
    expected = compute_quantiles(values, log_weights)
    return np.abs(compute_quantiles(draws) - expected).max() / (expected[2] - expected[0])


def make_config(samples, prior=FLAT_PRIORS, **changes):
    return {
        "task": "combine",
        "catalog": {"samples": samples, "prior": prior, "frame": "detector"},
        "surrogate": "tov",
        **changes,
        "priors": {**EOS_PRIORS, "mmin": 1.0, "mmax": 2.0, **changes.get("priors", {})},
    }


EVENT_SETS = {
    "separate": [
        ComponentGaussianEvent((1.5, 1.3), 0.03, (190, 470), 80),
        ComponentGaussianEvent((1.4, 1.36), 0.05, (330, 330), 120),
    ],
    "detector-like": [
        TildeGaussianEvent(1.19, 0.9, 0.12, 350, 130),
        TildeGaussianEvent(1.44, 0.8, 0.1, 20, 150),
        TildeGaussianEvent(1.1, 1.0, 0.1, 700, 300),
    ],
    "loud": [
        TildeGaussianEvent(1.22, 0.85, 0.05, 420, 20),
        ComponentGaussianEvent((1.6, 1.2), 0.04, (180, 990), 30),
    ],
}


def compute_scatter(actual, expected, max_drop=4.0):
    """The standard deviation of the error in ln L, where the exact ln L is within `max_drop` of its peak."""
    near = expected > expected.max() - max_drop
    return np.std(actual[near] - expected[near])


def run_combiner(table, label="hierarchical", samples=800):
    overrides = {"combiner": [{"plugin": label, "effective_samples": samples}]}
    return popinfer.run(table, overrides=overrides, quiet=True)[label]
