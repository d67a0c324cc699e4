"""The shipped networks on independent stars over the whole prior, from 1 M☉ to 98% of the maximum mass.

The reference is `tov` with `refinement = 2`. The paper's network is also measured, with no pass criterion.
"""

import sys

import numpy as np

import popinfer
from popinfer.priors import Priors
from popinfer.sampling import draw_prior
from popinfer.stars import make_eos_support
from tests.benchmarks.harness import parse_arguments
from tests.stars import references as ref

LIMITS = {"mean": 0.1, "99.9%": 1, "largest": 3, "bias": 0.02, "radius": 0.05, "maximum mass": 0.05}


def report_errors(title, errors, **others):
    magnitudes = abs(errors)
    summary = {
        "mean": magnitudes.mean(),
        "99.9%": np.quantile(magnitudes, 0.999),
        "largest": magnitudes.max(),
    }
    summary |= {"bias": errors.mean(), **{name.replace("_", " "): value for name, value in others.items()}}
    print(
        f"{title}: " + ", ".join(f"{name} {100 * value:.3g}%" for name, value in summary.items()), flush=True
    )
    return all(100 * abs(summary[name]) <= LIMITS[name] for name in LIMITS.keys() & summary.keys())


def check_shipped_network(name, count, stars_per_draw, rng):
    eos = popinfer.load("eos", name)
    network = popinfer.load("surrogate", "mu-tov", eos=eos)
    truth = popinfer.load("surrogate", "tov", eos=eos, refinement=2)
    parameters = ref.draw_prior_parameters(eos, count // stars_per_draw, rng)
    max_mass = eos.solver.predict(parameters, []).max_mass
    masses = rng.uniform(1, 0.98 * max_mass[:, None], (len(max_mass), stars_per_draw))
    exact = truth.predict(parameters, masses)
    # One star per row, so that one star's fallback to tov does not include the others.
    stars = network.predict(np.repeat(parameters, stars_per_draw, axis=0), masses.reshape(-1, 1))
    uncut = draw_prior(Priors(eos.default_priors()), lambda x: eos.admits(eos.matrix(x)), count // 5, rng)
    kept, should_keep = make_eos_support(network)(uncut), make_eos_support(eos.solver)(uncut)
    return report_errors(
        f"{name}, {masses.size:,} stars",
        stars.lambdas.ravel() / exact.lambdas.ravel() - 1,
        radius=abs(stars.radii.ravel() / exact.radii.ravel() - 1).mean(),
        maximum_mass=abs(stars.max_mass / np.repeat(exact.max_mass, stars_per_draw) - 1).mean(),
        tov_fallback=(stars.max_mass == np.repeat(max_mass, stars_per_draw)).mean(),
        prior_misjudged=(kept != should_keep).sum() / should_keep.sum(),
    )


def measure_published_network(count, stars_per_draw, rng):
    """On the paper's range, and then on the whole prior with no fallback to tov."""
    eos = popinfer.load("eos", "piecewise-polytrope")
    network = popinfer.load("surrogate", "mu-tov-published", eos=eos).network
    parameters = np.repeat(
        ref.draw_prior_parameters(eos, count // stars_per_draw, rng), stars_per_draw, axis=0
    )
    max_mass = np.repeat(eos.solver.predict(parameters[::stars_per_draw], []).max_mass, stars_per_draw)
    masses = rng.uniform(1, 0.98 * max_mass)
    exact = eos.solver.predict(
        parameters[::stars_per_draw], masses.reshape(-1, stars_per_draw)
    ).lambdas.ravel()
    predicted = network(np.column_stack([parameters, masses]))[:, 0]
    in_paper_range = (masses <= 2) & (exact <= 5000) & (parameters[:, 2:] <= 4).all(axis=1)
    for title, rows in ("the paper's range", in_paper_range), ("the whole prior", slice(None)):
        errors = np.maximum(predicted[rows], 0) / exact[rows] - 1
        report_errors(f"the paper's recipe, {title}", errors, negative=(predicted[rows] < 0).mean())


if __name__ == "__main__":
    options = parse_arguments(__doc__, stars=100_000, stars_each=4)
    rng = np.random.default_rng(options.seed)
    counts = options.stars, options.stars_each
    passed = [check_shipped_network(name, *counts, rng) for name in ("piecewise-polytrope", "spectral")]
    measure_published_network(*counts, rng)
    sys.exit(not all(passed))
