"""The samplers against posteriors known in closed form, and against the exact grid on GWTC-3's spins."""

import sys
from dataclasses import replace

import numpy as np

import popinfer
from popinfer.sampling import sample_adaptive, sample_ensemble, sample_nested
from tests.benchmarks.harness import EXAMPLES, parse_arguments
from tests.population.helpers import EXACT_SPINS
from tests.sampling import analytic

SAMPLERS = {"importance": sample_adaptive, "emcee": sample_ensemble, "dynesty": sample_nested}
NARROW_MODE_CASES = [
    ("importance", 5, 4),
    ("emcee", 5, 4),
    ("dynesty", 5, 4),
    *(("importance", *case) for case in [(2, 4), (2, 16), (3, 4), (4, 4), (5, 8), (6, 4), (8, 2), (8, 4)]),
]


def compute_grid_errors(columns, estimators, seed):
    """For each estimator, the largest quantile error relative to the 90% width, and the error of ln Z."""
    overrides = {
        "seed": seed,
        "model.parameters": columns,
        "estimator": [{"plugin": name} for name in estimators],
    }
    *rows, log_evidence = EXACT_SPINS[columns]
    errors = {}
    for label, result in popinfer.run(EXAMPLES / "gwtc3_spin.toml", overrides=overrides, quiet=True).items():
        values = [
            result["posterior"][name].quantile([0.05, 0.5, 0.95])
            for name in ("alpha_chi", "beta_chi", "mu_chi")
        ]
        fractions = np.abs(np.array(values) - rows) / np.ptp(rows, axis=1, keepdims=True)
        errors[label] = fractions.max(), abs(result.attrs["log_evidence"] - log_evidence)
    return errors


def compare_closed_forms(name, sample, runs, rng):
    """Print a row for each posterior, and return whether all passed."""
    passed = True
    for title, make_case in analytic.CASES.items():
        case = make_case()
        if sample is sample_nested and (len(case.target.priors.free) > 3 or title == "needle"):
            continue
        posteriors = [sample(case.target, rng) for _ in range(runs)]
        calls = np.median([each.diagnostics["likelihood_evaluations"] for each in posteriors])
        scatter = np.sqrt(np.mean([analytic.compute_z_scores(each, case) ** 2 for each in posteriors]))
        errors = np.array([each.log_evidence - case.log_evidence for each in posteriors])
        reported_error = np.mean([each.diagnostics["log_evidence_error"] for each in posteriors])
        is_accurate = (
            scatter < 1.5
            and np.abs(errors).max() < 0.05 + 4 * reported_error
            and not any(each.problems for each in posteriors)
        )
        passed &= is_accurate
        figures = f"{calls:,.0f} | {scatter:.2f} | {np.sqrt(np.mean(errors**2)):.3f} | {reported_error:.3f}"
        print(f"| {name} | {title} | {figures} |{'' if is_accurate else ' FAILED'}", flush=True)
    return passed


def sample_thinned(target, rng):
    return sample_adaptive(replace(target, costly=True), rng)


def print_narrow_mode_counts(case_count, rng):
    """How often each sampler gives a narrow mode its 90% of the mass, or marks its result."""
    print("| sampler | parameters | width ratio | right | marked | of |")
    for name, dimensions, ratio in NARROW_MODE_CASES:
        count = case_count // 5 if name == "dynesty" else case_count
        correct_count = marked_count = 0
        for _ in range(count):
            target, is_in_narrow_mode = analytic.make_narrow_mode_target(dimensions, rng, 0.08 / ratio)
            posterior = SAMPLERS[name](target, rng)
            marked_count += bool(posterior.problems)
            correct_count += (
                not posterior.problems and abs(is_in_narrow_mode(posterior.flat()).mean() - 0.9) < 0.05
            )
        print(f"| {name} | {dimensions} | {ratio} | {correct_count} | {marked_count} | {count} |", flush=True)


def main():
    options = parse_arguments(__doc__, runs=5, nested_runs=2, hidden=25)
    rng, passed = np.random.default_rng(options.seed), True
    print("| sampler | posterior | calls | quantile error / stated | ln Z error | stated |")
    for name, sample in SAMPLERS.items():
        passed &= compare_closed_forms(
            name, sample, options.nested_runs if name == "dynesty" else options.runs, rng
        )
    print("| estimator | GWTC-3 spins | worst quantile / 90% width | ln Z error |")
    for columns in EXACT_SPINS:
        for label, (quantiles, evidence) in compute_grid_errors(columns, SAMPLERS, options.seed).items():
            passed &= quantiles < 0.05 and evidence < 0.2
            print(f"| {label} | {', '.join(columns)} | {quantiles:.1%} | {evidence:.3f} |", flush=True)
    print_narrow_mode_counts(options.hidden, np.random.default_rng(options.seed))
    passed &= compare_closed_forms("importance, thinned", sample_thinned, options.runs, rng)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
