"""The combiners on simulated catalogues of known truth.

    python -m tests.studies.stacking hierarchical | kde | wrong-prior | cosmic-explorer

With --out, a study that was stopped resumes.
"""

import argparse
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np

import popinfer
from popinfer.stacking import build_events
from popinfer_stacking.hierarchical import Hierarchical

EXAMPLE = Path(__file__).parents[2] / "examples" / "aplus_forecast.toml"


def make_forecast_config(options, combiners, source, **simulation):
    table = tomllib.loads(EXAMPLE.read_text())
    table["simulation"] |= {"mode": "quick", **simulation}
    table["combiner"] = [{"plugin": name, "effective_samples": options.samples} for name in combiners]
    return table | {"source": source, "seed": options.seed, "surrogate": options.surrogate}


def run_calibration(table, options, trials):
    result = popinfer.calibrate(table, options.trials or trials, options.out, workers=options.workers)
    for label in result["method"].values:
        method = result.to_dataset().sel({"method": label})
        print(f"\n{label}: {method['standing'].item()}. {method['verdict'].item()}")
        print("parameter | p | 90% coverage | bias (σ) | width / prior's")
        for name in method["parameter"].values[np.isfinite(method["p_value"].values)]:
            row = method.sel(parameter=name)
            figures = row["p_value"], row["coverage"].sel(level=0.9), row["bias"], row["relative_width"]
            print(name, *(f"{float(figure):.2g}" for figure in figures), sep=" | ")
    return dict(zip(result["method"].values, result["calibrated"].values, strict=True))


def study_hierarchical(options):
    table = make_forecast_config(options, ["hierarchical"], "free-tides")
    return run_calibration(table, options, 200)["hierarchical"]


def study_kde(options):
    drawn = {"from_prior": True, "max_distance": 200, "samples": 1000}
    table = make_forecast_config(options, ["kde", "kde-published"], "direct-eos", **drawn)
    return run_calibration(table, options, 200)["kde"]


class WrongPriorCombiner(Hierarchical):
    """Treats samples drawn with a prior flat in Λ1 and Λ2 as if it had been flat in Λ̃."""

    def infer(self, problem, rng):
        names = ["mass_1", "mass_2", "luminosity_distance", "lambda_tilde"]
        samples = {event.name: event.catalog.samples(names).columns for event in problem.events}
        stated = dict.fromkeys(names[:2], "Uniform(0, 10)") | {"lambda_tilde": "Uniform(0, 1e6)"}
        stated["luminosity_distance"] = "UniformSourceFrame(0, 600)"
        catalog = popinfer.Catalog.from_events(samples, stated, "detector")
        return super().infer(replace(problem, events=build_events(catalog, problem.surrogate, {})), rng)


def study_wrong_prior(options):
    """For soft stars and a known H0, where the prior on tides matters. The right prior is the control."""
    popinfer.register("wrong-prior")(WrongPriorCombiner)
    table = make_forecast_config(options, ["hierarchical", "wrong-prior"], "free-tides")
    table["priors"] = {"H0": 67.4, "log_p1": "Uniform(34, 34.5)"}
    passed = run_calibration(table, options, 20)
    return passed["hierarchical"] and not passed["wrong-prior"]


def study_cosmic_explorer(options):
    """Each 90% interval must exclude the other two truths, and each 99% interval hold its own."""
    truths, passed = (55, 67, 90), True
    for truth in truths:
        source = {"plugin": "free-tides", "minimum_frequency": 10}
        # Among so many events some truth lies far in a tail, which 2,000 samples do not cover.
        simulation = {"events": 200, "samples": 5000, "snr_threshold": options.snr}
        table = make_forecast_config(options, ["hierarchical"], source, **simulation)
        del table["simulation"]["max_distance"]
        table["simulation"]["truth"]["H0"] = truth
        table |= {"detectors": dict.fromkeys(table["detectors"], "cosmic-explorer"), "growth": False}
        out = options.out and options.out / str(truth)
        (result,) = popinfer.run(table, out, workers=options.workers).values()
        lower, low, median, high, upper = np.quantile(
            result["posterior"]["H0"], [0.005, 0.05, 0.5, 0.95, 0.995]
        )
        radius = np.quantile(result["posterior"]["radius_1p4"], [0.05, 0.5, 0.95]).round(2)
        print(f"H0 = {truth}: {median:.1f}, 90% from {low:.1f} to {high:.1f}; R1.4 {radius} km", flush=True)
        excludes_others = not any(low < other < high for other in truths if other != truth)
        passed &= bool(result.attrs["converged"]) and lower < truth < upper and excludes_others
    return passed


if __name__ == "__main__":
    studies = {
        "hierarchical": study_hierarchical,
        "kde": study_kde,
        "wrong-prior": study_wrong_prior,
        "cosmic-explorer": study_cosmic_explorer,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--samples", type=int, default=400, help="effective samples of each fit")
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--surrogate", default="mu-tov")
    parser.add_argument("--snr", type=float, default=12.0, help="the threshold of cosmic-explorer")
    options = parser.parse_args()
    sys.exit(not studies[options.study](options))
