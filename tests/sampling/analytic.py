"""Posteriors with closed-form draws and evidences, and the assertion that every sampler must pass."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special, stats

from popinfer import Posterior
from popinfer.priors import Priors
from popinfer.sampling import Target

LEVELS = np.array([0.02, 0.1, 0.5, 0.9, 0.98])


@dataclass
class AnalyticCase:
    target: Target
    draw: Callable
    """(rng, size) -> exact draws by name."""
    log_evidence: float

    @functools.cached_property
    def thresholds(self):
        """For each parameter, values near its quantiles and the exact CDF at each."""
        values = {}
        for name, exact in self.draw(np.random.default_rng(0), 100_000).items():
            # Just above each quantile, so that a discrete parameter's ties fall on one side.
            thresholds = np.quantile(exact, LEVELS) + 1e-12
            values[name] = thresholds, (exact[:, None] < thresholds).mean(axis=0)
        return values


def log_normal(x, mean=0.0, width=1.0):
    return -0.5 * ((x - mean) / width) ** 2 - np.log(width * np.sqrt(2 * np.pi))


def make_box_priors(names, half_width):
    return Priors(dict.fromkeys(names, f"Uniform({-half_width}, {half_width})"))


def stack_columns(columns, names):
    return np.column_stack([columns[name] for name in names])


def make_conjugate_case():
    """Gaussian priors, one measured sum, and a fixed parameter."""
    priors = Priors({"x": "Gaussian(0, 1)", "y": "Gaussian(0, 1)", "measured": 2.0})
    covariance = np.linalg.inv(np.eye(2) + np.ones((2, 2)) / 0.2**2)
    mean = covariance @ np.full(2, 2.0 / 0.2**2)
    return AnalyticCase(
        Target(priors, lambda c: log_normal(c["x"] + c["y"], c["measured"], 0.2)),
        lambda rng, size: dict(zip("xy", rng.multivariate_normal(mean, covariance, size).T, strict=True)),
        log_normal(2.0, 0, np.sqrt(2 + 0.2**2)),
    )


def make_boundary_case():
    """Mass concentrated at two prior bounds, and one unconstrained parameter."""
    priors = Priors({"low": "Uniform(0, 1)", "high": "Uniform(0, 1)", "free": "PowerLaw(2, 0, 1)"})
    return AnalyticCase(
        Target(priors, lambda c: -100 * c["low"] + log_normal(c["high"], 1, 0.05)),
        lambda rng, size: {
            "low": rng.exponential(0.01, size),
            "high": 1 - np.abs(rng.normal(0, 0.05, size)),
            "free": rng.random(size) ** (1 / 3),
        },
        np.log(0.01 * 0.5),
    )


def make_bimodal_case(names="xy", width=0.2):
    """A quarter of the mass lies in a mode of this width; the other's is 0.4."""

    def log_likelihood(columns):
        x = stack_columns(columns, names)
        wide, narrow = log_normal(x, -1.5, 0.4).sum(axis=1), log_normal(x, 1.5, width).sum(axis=1)
        return np.logaddexp(np.log(0.75) + wide, np.log(0.25) + narrow)

    def draw(rng, size):
        noise = rng.standard_normal((len(names), size))
        return dict(
            zip(names, np.where(rng.random(size) < 0.75, 0.4 * noise - 1.5, width * noise + 1.5), strict=True)
        )

    return AnalyticCase(Target(make_box_priors(names, 4), log_likelihood), draw, -len(names) * np.log(8))


def make_narrow_mode_target(dimensions, rng, width=0.02, fraction=0.9):
    """A target in the unit cube with a narrow mode beside one of σ = 0.08, and a test for the narrow one."""
    names = "abcdefgh"[:dimensions]
    centers = rng.uniform(0.25, 0.75, dimensions), rng.uniform(0.1, 0.9, dimensions)

    def compute_terms(columns):
        x = stack_columns(columns, names)
        wide = np.log1p(-fraction) + log_normal(x, centers[0], 0.08).sum(axis=1)
        return wide, np.log(fraction) + log_normal(x, centers[1], width).sum(axis=1)

    target = Target(Priors(dict.fromkeys(names, "Uniform(0, 1)")), lambda c: np.logaddexp(*compute_terms(c)))
    return target, lambda columns: np.less(*compute_terms(columns))


def make_cut_case(fraction=0.1):
    """Only a diagonal strip, `fraction` of the box, passes the cuts."""
    width = 1 - np.sqrt(1 - fraction)

    def support(columns):
        return np.abs(columns["x"] - columns["y"]) < width

    def draw(rng, size):
        x = rng.normal(0.5, 0.05, size)
        return {"x": x, "y": x + rng.uniform(-width, width, size)}

    priors = Priors({"x": "Uniform(0, 1)", "y": "Uniform(0, 1)"})
    target = Target(priors, lambda c: np.where(support(c), log_normal(c["x"], 0.5, 0.05), -np.inf), support)
    return AnalyticCase(target, draw, np.log(2 * width / fraction))


def make_categorical_case():
    """A choice among four models, one of them impossible."""
    probabilities, means = np.array([0.6, 0.0, 0.1, 0.3]), np.array([-1.0, 0.0, 0.0, 1.5])

    def log_likelihood(columns):
        model = columns["model"].astype(int)
        return special.xlogy(1, probabilities[model]) + log_normal(columns["x"], means[model], 0.3)

    def draw(rng, size):
        model = rng.choice(4, size, p=probabilities)
        return {"model": model, "x": rng.normal(means[model], 0.3)}

    priors = Priors({"model": "Categorical(4)", "x": "Uniform(-4, 4)"})
    return AnalyticCase(Target(priors, log_likelihood), draw, -np.log(4 * 8))


def make_ridge_case():
    """Like a loud event: a thin curved ridge in eight dimensions, 10,000 times narrower than the prior."""
    curves = {
        "e": (lambda c: 0.4 * c["a"] ** 2 + 0.3 * c["b"], 0.02),
        "f": (lambda c: 2 * np.sin(c["c"] / 2) + 0.2 * c["a"] * c["b"], 0.05),
        "g": (lambda c: 0.01 * (c["e"] + np.exp(c["a"] / 3)), 1e-4),
    }

    def log_likelihood(c):
        thin = sum(log_normal(c[name], curve(c), width) for name, (curve, width) in curves.items())
        return thin + sum(log_normal(c[name]) for name in "abcd")

    def draw(rng, size):
        c = {name: rng.standard_normal(size) for name in "abcd"} | {"h": rng.uniform(-12, 12, size)}
        for name, (curve, width) in curves.items():
            c[name] = rng.normal(curve(c), width)
        return c

    return AnalyticCase(Target(make_box_priors("abcdefgh", 12), log_likelihood), draw, -7 * np.log(24))


def make_student_t_case(dimensions=14):
    """A correlated Student's t with as many parameters as a black-hole population."""
    names = [f"x{index}" for index in range(dimensions)]
    distance = np.abs(np.subtract.outer(range(dimensions), range(dimensions)))
    density = stats.multivariate_t(shape=0.8**distance, df=7)
    return AnalyticCase(
        Target(make_box_priors(names, 30), lambda c: np.atleast_1d(density.logpdf(stack_columns(c, names)))),
        lambda rng, size: dict(zip(names, density.rvs(size, random_state=rng).T, strict=True)),
        -dimensions * np.log(60),
    )


def make_correlated_case(dimensions):
    """A Gaussian whose neighbouring parameters are correlated."""
    names = [f"x{index}" for index in range(dimensions)]
    density = stats.multivariate_normal(
        cov=0.5 ** np.abs(np.subtract.outer(range(dimensions), range(dimensions)))
    )
    return AnalyticCase(
        Target(make_box_priors(names, 4.5), lambda c: np.atleast_1d(density.logpdf(stack_columns(c, names)))),
        lambda rng, size: dict(zip(names, density.rvs(size, random_state=rng).T, strict=True)),
        -dimensions * np.log(9),
    )


def make_narrow_peak_case():
    """Like a signal in noise: a narrow peak, with no shoulders, on a flat floor."""
    floor = 1e-3

    def log_likelihood(c):
        peak = log_normal(c["x"], 0.3, 0.004) + log_normal(c["y"], -0.2, 0.03)
        return np.logaddexp(np.log(1 - floor) + peak, np.log(floor / 4))

    def draw(rng, size):
        peak = rng.normal([0.3, -0.2], [0.004, 0.03], (size, 2)).T
        return dict(
            zip("xy", np.where(rng.random(size) < floor, rng.uniform(-1, 1, (2, size)), peak), strict=True)
        )

    return AnalyticCase(Target(make_box_priors("xy", 1), log_likelihood), draw, -np.log(4))


def make_ring_case():
    """A thin ring, which no polynomial shear removes."""

    def log_likelihood(c):
        radius = np.hypot(c["x"], c["y"])
        return log_normal(radius, 1, 0.02) - np.log(2 * np.pi * radius)

    def draw(rng, size):
        point = rng.normal(1, 0.02, size) * np.exp(2j * np.pi * rng.random(size))
        return {"x": point.real, "y": point.imag}

    return AnalyticCase(Target(make_box_priors("xy", 2), log_likelihood), draw, -np.log(16))


CASES = {
    "conjugate": make_conjugate_case,
    "edges": make_boundary_case,
    "cut": make_cut_case,
    "categories": make_categorical_case,
    "two modes": make_bimodal_case,
    "ring": make_ring_case,
    "needle": make_narrow_peak_case,
    "narrow mode, 6": lambda: make_bimodal_case("abcdef"),
    "ridge, 8": make_ridge_case,
    "two modes, 10": lambda: make_bimodal_case("abcdefghij", 0.4),
    "heavy tails, 14": make_student_t_case,
    "correlated, 20": lambda: make_correlated_case(20),
}


def compute_z_scores(posterior, case):
    """The error of each marginal CDF, in standard errors implied by the effective sample size."""
    values = []
    for name, draws in posterior.flat().items():
        thresholds, expected = case.thresholds[name]
        measured = (draws[:, None] < thresholds).mean(axis=0)
        values.append(
            (measured - expected)
            / np.sqrt((expected * (1 - expected) + 1e-9) / posterior.effective_sample_size)
        )
    return np.array(values)


def pool_posteriors(posteriors):
    """Independent runs of equal length as one posterior."""
    errors = [each.diagnostics["log_evidence_error"] for each in posteriors]
    return Posterior(
        {name: np.concatenate([each.flat()[name] for each in posteriors]) for name in posteriors[0].draws},
        sum(each.effective_sample_size for each in posteriors),
        np.mean([each.log_evidence for each in posteriors]),
        problems=[problem for each in posteriors for problem in each.problems],
        diagnostics={"log_evidence_error": np.linalg.norm(errors) / len(errors)},
    )


def assert_matches(posterior, case, effective_samples=2000):
    assert posterior.problems == []
    assert posterior.effective_sample_size >= effective_samples
    assert np.abs(compute_z_scores(posterior, case)).max() < 4.5, "a quantile is wrong"
    tolerance = 0.1 + 3 * posterior.diagnostics["log_evidence_error"]
    assert abs(posterior.log_evidence - case.log_evidence) < tolerance, "the evidence is wrong"
