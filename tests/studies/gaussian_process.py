"""`gaussian-process` on simulated mergers: its calibration, and its bands around a true phase transition.

    python -m tests.studies.gaussian_process calibration | phase-transition

With --out, a study that was stopped resumes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import popinfer
from tests.studies.stacking import run_calibration

# Nucleonic up to twice the saturation density, where the energy density jumps by 40%.
TRUE_EOS = {"plugin": "sound-speed", "densities": [1, 2, 2.5, 6], "phase_transition": True}
TRUE_VALUES = {"cs2_1": 0.04, "cs2_2": 0.25, "cs2_3": 0.7, "cs2_4": 0.7}
TRUE_VALUES |= {"transition_density": 2.0, "transition_width": 0.8}
# The grid over which each band is checked: up to about the central density and mass of the heaviest star.
BAND_RANGES = {"pressure": ("density", 1.5e14, 1.3e15), "radius": ("mass", 1, 2), "lambda": ("mass", 1, 2)}


def make_config(options, events, max_distance):
    return {
        "task": "forecast",
        "seed": options.seed,
        "growth": False,
        "detectors": dict.fromkeys(("H1", "L1", "V1"), "aplus"),
        "source": "free-tides",
        "eos": "gaussian-process",
        "simulation": {
            "mode": "quick",
            "events": events,
            "max_distance": max_distance,
            "snr_threshold": 0,
            "samples": 1000,
        },
        "model": ["uniform-mass"],
        "priors": {"H0": 67.4, "mmin": 1.0, "mmax": 2.0},
        "combiner": [{"plugin": "hierarchical", "effective_samples": options.samples}],
    }


def study_calibration(options):
    return run_calibration(make_config(options, 2, 250), options, 100)["hierarchical"]


def study_phase_transition(options):
    """The 90% bands must hold the truth at 90% of their grid points, averaged over the catalogues."""
    coverages, converged = [], True
    for trial in range(options.trials or 5):
        table = make_config(options, 20, 120) | {"seed": options.seed + trial}
        table["eos"] = {"plugin": "gaussian-process", "phase_transition": not options.smooth}
        table["simulation"] |= {"eos": TRUE_EOS, "truth": TRUE_VALUES}
        if options.random:  # the simulator chooses sound speeds that give a typical radius and maximum mass
            onset, jump = np.random.default_rng([options.seed, trial]).uniform([1.5, 0.2], [3.5, 0.5])
            table["simulation"]["eos"] = {"plugin": "sound-speed", "phase_transition": True}
            table["simulation"]["truth"] = {"transition_density": onset, "transition_width": onset * jump}
        (result,) = popinfer.run(table, options.out and options.out / str(trial), quiet=True).values()
        converged &= bool(result.attrs["converged"])
        coverages.append([])
        for name, (axis, start, end) in BAND_RANGES.items():
            band = result[f"bands/{name}"].to_dataset().sel({axis: slice(start, end)})
            low, high = band[name].sel(quantile=[0.05, 0.95]).values
            prior_low, prior_high = band["prior"].sel(quantile=[0.05, 0.95]).values
            coverages[-1].append(float(((low <= band["truth"]) & (band["truth"] <= high)).mean()))
            width = np.median(np.log(high / low) / np.log(prior_high / prior_low))
            print(f"{trial}, {name}: holds the truth at {coverages[-1][-1]:.0%}; relative width {width:.2f}")
    print(f"mean coverage: {np.mean(coverages, axis=0).round(2)}; converged: {converged}")
    return converged and np.mean(coverages) >= 0.9


if __name__ == "__main__":
    studies = {"calibration": study_calibration, "phase-transition": study_phase_transition}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies)
    parser.add_argument("--out", type=Path)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--trials", type=int)
    parser.add_argument("--samples", type=int, default=200, help="effective samples of each fit")
    parser.add_argument("--smooth", action="store_true", help="fit the transition without phase_transition")
    parser.add_argument("--random", action="store_true", help="draw each catalogue's onset and jump")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    sys.exit(not studies[options.study](options))
