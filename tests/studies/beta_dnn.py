"""Beta-DNN against exact grids, its importance efficiency, and the paper's fits of GWTC-3."""

import sys

import numpy as np
from scipy import stats

import popinfer
from popinfer.tasks.config import read_config
from tests.benchmarks.harness import EXAMPLES, parse_arguments
from tests.betadnn.reference import (
    GWTC3,
    GWTC3_GRID,
    compute_grid_posterior,
    compute_max_quantile_error,
    make_config,
    run_estimator,
)

WIDE_PRIORS = {"alpha_chi": "Uniform(1, 30)", "beta_chi": "Uniform(1, 30)"}
MOMENTS = {"mu_chi": "Uniform(0, 1)", "sigma_chi": "Uniform(0.005, 0.25)"}


def check_grid(seed):
    print("| Spins | Estimator | Largest quantile error / 90% width | ln Z − exact |")
    for parameters, (quantiles, log_evidence) in GWTC3_GRID.items():
        for estimator in ("beta-dnn", "emcee", "dynesty"):
            _, posterior = run_estimator(make_config(estimator, parameters, seed, catalog=GWTC3))
            quantile_error = compute_max_quantile_error(posterior.draws, quantiles)
            evidence_error = posterior.log_evidence - log_evidence
            print(
                f"| {', '.join(parameters)} | {estimator} | {quantile_error:.1%} | {evidence_error:+.2f} |",
                flush=True,
            )
            yield quantile_error <= 0.05 and abs(evidence_error) <= 0.2 and not posterior.problems


def check_efficiency(seed):
    print("| Catalogue | Runs | Median efficiency | Lowest | Adapted |")
    real = {
        "GWTC-3, both spins": make_config(parameters=["a_1", "a_2"], catalog=GWTC3),
        "GWTC-3, a_1": make_config(catalog=GWTC3),
        "GWTC-3, a_2": make_config(parameters=["a_2"], catalog=GWTC3),
        "GWTC-3, a_1, priors to 30": make_config(catalog=GWTC3, priors=WIDE_PRIORS),
        "GWTC-3, both, mean and variance": make_config(
            parameters=["a_1", "a_2"], catalog=GWTC3, priors=MOMENTS
        ),
    }
    simulated = {
        "10 simulated": (40, make_config(simulation={"events": 10})),
        "70 simulated": (40, make_config(simulation={"events": 70})),
        "70, both spins": (40, make_config(parameters=["a_1", "a_2"], simulation={"events": 70})),
        "70, with selection": (40, make_config(simulation={"events": 70, "selection": True})),
        "1,000 simulated": (40, make_config(simulation={"events": 1000})),
        "10,000 simulated": (7, make_config(simulation={"events": 10_000})),
    }
    for name, (count, table) in ({name: (3, table) for name, table in real.items()} | simulated).items():
        runs = [run_estimator(table | {"seed": seed + index})[1] for index in range(count)]
        values = [run.diagnostics["initial_efficiency"] for run in runs]
        adapted = sum(bool(run.diagnostics["adaptations"]) for run in runs)
        print(f"| {name} | {count} | {np.median(values):.0%} | {min(values):.0%} | {adapted} |", flush=True)
        yield np.median(values) >= 0.3 and not any(run.problems for run in runs)


def check_beyond_training(seed):
    print("| Population | Efficiency | Adaptations | Largest quantile error / 90% width |")
    priors = {"alpha_chi": "Uniform(0.1, 1000)", "beta_chi": "Uniform(0.1, 1000)"}
    for alpha, beta, error in ((300, 400, 0.02), (1.5, 120, 0.003), (0.3, 0.3, 0.1)):
        truth = {"alpha_chi": alpha, "beta_chi": beta}
        simulation = {"events": 200, "samples": 300, "truth": truth, "errors": {"a_1": error}}
        estimator = {"plugin": "beta-dnn", "effective_samples": 10_000}
        problem, posterior = run_estimator(
            make_config(estimator, seed=seed, simulation=simulation, priors=priors)
        )
        limits = [(max(0.7 * x.min(), 0.1), min(1.3 * x.max(), 1000)) for x in posterior.draws.values()]
        quantile_error = compute_max_quantile_error(
            posterior.draws, compute_grid_posterior(problem, *limits, side=80)[0]
        )
        efficiency, adaptations = (
            posterior.diagnostics[key] for key in ("initial_efficiency", "adaptations")
        )
        print(f"| {alpha}, {beta} | {efficiency:.0%} | {adaptations} | {quantile_error:.1%} |")
        yield quantile_error <= 0.03 and not posterior.problems


def check_published_error(seed):
    print("| Bins | Mean absolute error | Largest |")
    shapes = np.random.default_rng(seed).uniform(1.2, 8, (10_000, 2))
    for bins in (5, 10, 20):
        network = popinfer.load("estimator", "beta-dnn-published", bins=bins).network
        densities = stats.beta.pdf((np.arange(bins) + 0.5) / bins, shapes[:, :1], shapes[:, 1:])
        errors = np.abs(network(densities) - shapes)
        print(f"| {bins} | {errors.mean():.4f} | {errors.max():.3f} |")
        yield errors.mean() <= 0.02


def check_paper(seed):
    print("| Spin | Fit | α | β | Mode | Median spin | Fraction below 0.5 | Outside the grid |")
    runs = [("gwtc3_beta_dnn", "a_1"), ("gwtc3_beta_dnn", "a_2"), ("beta_dnn_error_reduction", "a_1")]
    for example, spin in runs:
        task = read_config(EXAMPLES / f"{example}.toml", {"model.0.parameters": [spin], "seed": seed}).task
        for label, method in task.methods_by_label.items():
            posterior = method.infer(task.problem, task.make_rng(label))
            alpha, beta = (posterior.flat()[name] for name in ("alpha_chi", "beta_chi"))
            intervals = [np.quantile(values, [0.16, 0.5, 0.84]) for values in (alpha, beta)]
            cells = [
                f"{middle:.2f} +{high - middle:.2f} −{middle - low:.2f}" for low, middle, high in intervals
            ]
            (_, a, _), (_, b, _) = intervals
            shape = (a - 1) / (a + b - 2), stats.beta.median(a, b), stats.beta.cdf(0.5, a, b)
            outside = posterior.diagnostics.get("share_outside_training_grid", np.nan)
            print("|", " | ".join([spin, label, *cells, *(f"{x:.2f}" for x in (*shape, outside))]), "|")
            yield not posterior.problems


PARTS = check_grid, check_efficiency, check_beyond_training, check_published_error, check_paper

if __name__ == "__main__":
    parts = {part.__name__.removeprefix("check_"): part for part in PARTS}
    options = parse_arguments(__doc__, parts=",".join(parts))
    passed = [outcome for name in options.parts.split(",") for outcome in parts[name](options.seed)]
    print(f"{sum(passed)} of {len(passed)} rows pass.")
    sys.exit(not all(passed))
