"""Calibration of the 13-parameter fit with selection, over its whole default prior, with correlated errors.

--out keeps the trials, so that the study resumes.
"""

import sys
from functools import partial

import numpy as np

from popinfer import UserError
from popinfer.calibration.ranks import SIGNIFICANCE, assess_ranks, rank_of
from popinfer.tasks.config import read_config
from popinfer.tasks.inference import infer
from tests.benchmarks.harness import parse_arguments
from tests.population.exact import CORRELATED
from tests.population.helpers import FULL_MODEL
from tests.studies.trials import TRIAL_OPTIONS, run_trials


def run_trial(task, rng):
    problem = task.simulate(rng)
    try:
        posterior = infer(task.estimator[0], problem, rng)
    except UserError as error:
        return {"error": str(error)}
    draws = posterior.flat()
    return {
        "method": problem.method_choice.method,
        "problems": posterior.problems,
        "evaluations": posterior.diagnostics.get("likelihood_evaluations"),
        "truth": {name: problem.truth[name] for name in problem.priors.free},
        "ranks": {name: rank_of(problem.truth[name], draws[name], rng) for name in problem.priors.free},
    }


if __name__ == "__main__":
    options = parse_arguments(
        __doc__,
        trials=100,
        events=20,
        samples=1000,
        injections=10_000,
        estimator="importance",
        **TRIAL_OPTIONS,
    )
    sizes = {"events": options.events, "samples": options.samples, "injections": options.injections}
    config = {
        "task": "population",
        "simulation": {"selection": True, **sizes, **CORRELATED},
        "model": FULL_MODEL,
        "estimator": [{"plugin": options.estimator, "effective_samples": 200}],
    }
    task = read_config(config).task
    records = run_trials(partial(run_trial, task), options.trials, options, "full")
    fitted = [record for record in records if "error" not in record]
    assessment = assess_ranks(
        {name: [each["ranks"][name] for each in fitted] for name in task.hyperpriors.free}
    )
    print("| parameter | p | in 90% interval | bias |\n|---|---|---|---|")
    for name in task.hyperpriors.free:
        row = assessment.sel(parameter=name)
        figures = row["p_value"].item(), row["coverage"].sel(level=0.9).item(), row["bias"].item()
        print("| `{}` | {:.2g} | {:.0%} | {:+.2f}σ |".format(name, *figures))
    unconverged, seconds = (
        sum(bool(each["problems"]) for each in fitted),
        [each["cpu_seconds"] for each in records],
    )
    print(
        f"{len(records) - len(fitted)} refused, {unconverged} unconverged, {np.mean(seconds):.0f} CPU-s each"
    )
    is_calibrated = assessment["combined_p_value"] > SIGNIFICANCE
    sys.exit(not (is_calibrated and len(fitted) == len(records)))
