"""beta-dnn compared with emcee, in Python and as a command, and on up to 100,000 events."""

import itertools
import tempfile

from popinfer.cli.app import EXIT_UNCONVERGED
from popinfer.tasks.config import read_config
from tests.benchmarks.harness import (
    EXAMPLES,
    measure_call_time,
    measure_popinfer,
    parse_arguments,
    record_growth,
    record_row,
)

SPIN = EXAMPLES / "gwtc3_spin.toml"
QUICKSTART = EXAMPLES / "quickstart.toml"


def time_inference(config, estimator, seed, **simulation):
    """Seconds for 2,000 effective samples from a loaded catalogue, with another seed at each call."""
    sizes = {f"simulation.{key}": value for key, value in simulation.items()}
    task = read_config(config, {"seed": seed, "estimator": [estimator], **sizes}).task
    task.check()
    calls = itertools.count()
    return measure_call_time(
        lambda: task.estimator[0].infer(task.problem, task.make_rng(f"{next(calls)}")), 1.0
    )


def measure_command(config, estimator, seed, *settings, **options):
    settings = (f"seed={seed}", f'estimator=[{{plugin="{estimator}"}}]', *settings)
    with tempfile.TemporaryDirectory() as output_directory:
        return measure_popinfer(
            "run", config, "--out", output_directory, *(f"--set={each}" for each in settings), **options
        )


def compare_with_emcee(job, cost, target="none"):
    record_row(job, cost("beta-dnn"), cost("emcee"), "emcee", target)


def measure_simulated_run(events, spins, seed):
    """The whole command, with the simulation of 1,000 samples an event."""
    settings = f"simulation.events={events}", "simulation.samples=1000", f"model.0.parameters={spins}"
    usage = measure_command(QUICKSTART, "beta-dnn", seed, *settings, check=False)
    if usage.status not in (0, EXIT_UNCONVERGED):
        raise RuntimeError(usage.output)
    return usage


if __name__ == "__main__":
    options = parse_arguments(__doc__, usual=True, large=True, events=100_000)
    seed = options.seed
    if options.usual:
        compare_with_emcee(
            "GWTC-3, after loading", lambda name: time_inference(SPIN, name, seed), "≤ 0.3 s, ≥ 10×"
        )
        for events in (10, 700):
            compare_with_emcee(
                f"{events} simulated events, after loading",
                lambda name, events=events: time_inference(
                    QUICKSTART, name, seed, events=events, samples=1000
                ),
            )
        compare_with_emcee("GWTC-3, whole command", lambda name: measure_command(SPIN, name, seed))
        record_row("GWTC-3, whole command, first run", measure_command(SPIN, "beta-dnn", seed, cold=True))
    if options.large:
        for name, spins in (("one spin", '["a_1"]'), ("both spins", '["a_1", "a_2"]')):
            usage = measure_simulated_run(options.events, spins, seed)
            job = f"{options.events:,} simulated events of 1,000 samples, {name}, whole command"
            record_row(
                job, usage, target="≤ 60 s, ≤ 4 GB", note="marked as unconverged" if usage.status else ""
            )
        tenth = options.events // 10
        record_growth(
            f"{tenth:,} simulated events, both spins", measure_simulated_run(tenth, spins, seed), usage
        )
