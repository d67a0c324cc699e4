"""A Gaussian problem whose posterior is known in closed form, and factories of stored results."""

from pathlib import Path

import numpy as np
import xarray as xr

from popinfer import Posterior, UserError
from popinfer.posterior import BAND_QUANTILES, band
from popinfer.priors import Priors
from popinfer.results.storage import encode_attributes, to_tree
from popinfer.runtime.executor import Executor
from popinfer.sampling.method import Method, Problem
from popinfer.tasks.base import MethodsTask
from popinfer.tasks.calibration_trials import calibrate_methods
from popinfer.tasks.provenance import Analysis
from popinfer.tasks.workspace import Workspace

NOISE = 0.5
SHRINKAGE = 1 / (1 + NOISE**2)


class Means(Problem):
    """Two means with unit Gaussian priors, each measured once."""

    priors = Priors({"x": "Gaussian(0, 1)", "y": "Gaussian(0, 1)", "scale": 3.0})

    def __init__(self, rng):
        hyper = self.priors.sample(rng, 1)
        self.truth = {name: float(values[0]) for name, values in (hyper | self.derived(hyper)).items()}
        self.measured = {name: rng.normal(self.truth[name], NOISE) for name in self.priors.free}

    def describe(self):
        return []

    def check(self):
        pass

    def derived(self, hyper):
        return {
            "sign": np.sign(hyper["x"]),
            "sometimes": np.where(hyper["y"] > -0.5, hyper["y"], np.nan),
            "constant": hyper["scale"] / 7,
        }

    def annotate(self, posterior, rng):
        pass


class Conjugate(Method):
    """The exact posterior, unless x is shifted by `bias` σ or scaled by `width`."""

    bias: float = 0.0
    width: float = 1.0
    ignores_data: bool = False
    fails_above: float = 99.0
    unconverged_above: float = 99.0

    def compute_support_mask(self, problem, hyper):
        return np.isfinite(hyper["x"])

    def make_search_log_likelihood(self, problem, priors):
        return lambda hyper: sum(
            -0.5 * ((hyper[name] - problem.measured[name]) / NOISE) ** 2 for name in "xy"
        )

    def infer(self, problem, rng):
        if problem.measured["x"] > self.fails_above:
            raise ZeroDivisionError("toy failure")
        shrinkage = 0 if self.ignores_data else SHRINKAGE
        offsets = {"x": self.bias + self.width * rng.normal(size=500), "y": rng.normal(size=500)}
        draws = {
            name: shrinkage * problem.measured[name] + np.sqrt(1 - shrinkage) * offsets[name] for name in "xy"
        }
        draws["y"][0] = 0  # so that `sometimes` always has a finite draw
        return Posterior(
            draws, 500, problems=["Run longer."] * int(draws["x"].mean() > self.unconverged_above)
        )


class ToyTask(MethodsTask):
    task: str = "toy"
    toys: list[Conjugate]
    log: Path | None = None
    refuses_above: float = 99.0

    @property
    def methods(self):
        return self.toys

    def load_problem(self):
        return self.simulate(self.make_rng("data"))

    def simulate(self, rng):
        if self.log:
            with self.log.open("a") as file:
                file.write(".")
        problem = Means(rng)
        if problem.truth["x"] > self.refuses_above:
            raise UserError("nothing can be simulated here.")
        return problem


def calibrate(output_directory, trials, methods, workers=1, **options):
    task = ToyTask(toys=[Conjugate(label=label, **each) for label, each in methods.items()], **options)
    with Executor(workers) as executor:
        return calibrate_methods(task, Workspace(output_directory, Analysis(task, ()), executor), trials)


def stored(draws, size=None, attributes=None, **fields):
    """A method's result as a run stores it. An attribute set to None is omitted."""
    tree = to_tree(Posterior(draws, size or len(next(iter(draws.values()))), **fields))
    defaults = {
        "task": "population",
        "method": "toy",
        "seconds": 1.5,
        "seed": 1,
        "fingerprint": "run",
        "config": {"task": "population", "catalog": {"files": ["a.h5"]}, "model": [{"plugin": "toy"}]},
        "inputs": {"a.h5": "aaaa"},
        "citations": ["Toy et al. 2020"],
    }
    tree.attrs |= encode_attributes(defaults | (attributes or {}))
    return tree


def make_full_result(rng, shift=0.0, **fields):
    radius = rng.normal(11.7 + shift, 0.3, 2000)
    masses, densities, spins = np.linspace(1, 2.2, 25), np.geomspace(1e14, 2e15, 30), np.linspace(0, 1, 40)
    radii = np.where(masses < radius[:, None] / 5.6, radius[:, None] - (masses - 1.4) ** 2, np.nan)
    pressures = 1e34 * (densities / 4e14) ** (radius[:, None] / 4)
    counts, epochs, exact = np.array([1, 2, 4, 8, 16]), np.arange(1, 51), np.geomspace(5, 5000, 20_000)
    normal_quantiles = np.array([-1.645, -0.674, 0, 0.674, 1.645])[:, None]
    fractions = [spins ** rng.normal(0.5, 0.05, (100, 1)) for _ in range(2)]
    groups = {
        "bands/radius": band({"mass": masses}, "radius", radii, 11.7 - (masses - 1.4) ** 2),
        "bands/pressure": band({"density": densities}, "pressure", pressures, log="xy"),
        "checks/a_1": xr.merge(
            [
                band({"a_1": spins}, name, each)
                for name, each in zip(("observed", "predicted"), fractions, strict=True)
            ]
        ),
        "per_event": xr.Dataset(
            {"H0": (("event", "sample"), rng.normal(rng.normal(70, 9, (15, 1)), 15, (15, 300)))}
        ),
        "growth": xr.Dataset(
            {"H0": (("quantile", "events"), 68 + 15 * normal_quantiles / np.sqrt(counts))},
            {"quantile": list(BAND_QUANTILES), "events": counts},
        ),
        "curves/loss": xr.Dataset(
            {"training": ("epoch", epochs**-3.0), "validation": ("epoch", 1.3 * epochs**-2.9)},
            {"epoch": epochs},
            {"log": "y", "quantity": "loss"},
        ),
        "accuracy/lambda": xr.Dataset(
            {"exact": ("star", exact), "predicted": ("star", exact * rng.normal(1, 1e-3, exact.size))}
        ),
        "tables/events": xr.Dataset(
            {"effective_samples": ("event", [3.2, 410.0])}, {"event": ["GW1", "GW2"]}
        ),
    }
    draws = {
        "radius_1p4": radius,
        "H0": rng.normal(68, 4, 2000) + 8 * (radius - 11.7),
        "mmin": rng.random(2000),
    }
    return stored(draws, groups=groups, truth={"radius_1p4": 11.7, "H0": 67.4}, **fields)
