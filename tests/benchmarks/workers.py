"""Two workers compared with one, in wall time. Run it on an idle machine."""

import tempfile

from popinfer.cli.app import EXIT_UNCONVERGED
from tests.benchmarks import harness


def measure_run(arguments, workers, seed):
    with tempfile.TemporaryDirectory() as out:
        arguments = [*arguments, "--out", out, "--workers", workers, "--set", f"seed={seed}"]
        usage = harness.measure_popinfer(*arguments, check=False)
    if usage.status not in (0, EXIT_UNCONVERGED):
        raise RuntimeError(usage.output)
    return usage


def compare_worker_counts(job, arguments, seed, limit):
    # Two workers go first, so that any compilation counts against the ratio.
    two, one = (measure_run(arguments, workers, seed) for workers in (2, 1))
    note = f"{two.cpu:.0f} CPU-seconds, unconverged" if two.status else f"{two.cpu:.0f} CPU-seconds"
    harness.record_row(
        f"{job}, two workers, wall time", two.wall, one.wall, "one worker", f"≤ {limit}, ≥ 1.7×", note
    )


def main():
    options = harness.parse_arguments(__doc__, forecast=True, trials=100)
    if options.forecast:
        arguments = ["run", harness.EXAMPLES / "aplus_forecast.toml"]
        compare_worker_counts("`aplus_forecast`, strain to report", arguments, options.seed, "3 min")
    if trials := options.trials:
        arguments = ["calibrate", harness.EXAMPLES / "quickstart.toml", "--trials", trials]
        compare_worker_counts(
            f"`calibrate` the quickstart, {trials} trials", arguments, options.seed, f"{3 * trials} s"
        )


if __name__ == "__main__":
    main()
