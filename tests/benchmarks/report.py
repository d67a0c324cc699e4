"""The cost of plots and of a whole report.

The peer is the `corner` package, with the same regions and image size; it is skipped where not installed.
"""

import gc
import importlib.util
import io
import tempfile
import time
from pathlib import Path

import numpy as np

from popinfer.comparison import compare_results
from tests.benchmarks.harness import parse_arguments, record_row
from tests.report.toys import make_full_result, stored


def measure_cpu_time(call):
    start = time.process_time()
    call()
    return time.process_time() - start


def measure_best_of_three(call):
    """Each from a clean heap, since a figure's garbage would slow the next measurement."""
    times = []
    for _ in range(3):
        gc.collect()
        times.append(measure_cpu_time(call))
    return min(times)


def write_temporary_report(results, compare=False):
    from popinfer.report import write_report

    with tempfile.TemporaryDirectory() as output_directory:
        write_report(Path(output_directory), results, compare_results(results) if compare else None)


def save_png(figure):
    figure.savefig(io.BytesIO(), format="png", dpi=1700 / figure.get_figwidth())


def time_corner(parameters, draws, rng):
    from popinfer import plots

    values = rng.normal(size=(draws, parameters)) @ rng.normal(size=(parameters, parameters))
    result = stored({f"p{index}": column for index, column in enumerate(values.T)})
    peer = None
    if importlib.util.find_spec("corner"):
        import corner
        from matplotlib.figure import Figure

        size = (1.2 + 2.1 * parameters,) * 2  # corner's default; pyplot would keep each figure alive
        options = {"levels": (0.5, 0.9), "smooth": 1, "plot_datapoints": False, "plot_density": False}
        peer = measure_best_of_three(lambda: save_png(corner.corner(values, fig=Figure(size), **options)))
    job = f"Corner plot of {parameters} parameters and {draws:,} draws"
    record_row(
        f"{job}, with its report",
        measure_best_of_three(lambda: write_temporary_report({"wide": result})),
        peer,
        "corner",
        "≥ 2×",
    )
    record_row(
        f"{job}, as a PNG from Python",
        measure_best_of_three(lambda: save_png(plots.corner(result))),
        peer,
        "corner",
        "≥ 2×",
    )


def main():
    rng = np.random.default_rng(parse_arguments(__doc__).seed)
    results = {label: make_full_result(rng) for label in "abc"}
    for tree in results.values():
        for group in ("checks", "curves", "accuracy", "growth"):
            del tree[group]
    record_row(
        "Compare 3 methods and write a report of 4 plots, imports included",
        measure_cpu_time(lambda: write_temporary_report(results, True)),
    )

    names = ["chirp_mass", "lambda_tilde", "luminosity_distance", *(f"p{index}" for index in range(20))]
    event = stored(dict(zip(names, rng.random((23, 4000)), strict=True)), attributes={"method": None})
    forecast = {f"event {index}": event for index in range(500)} | {"joint": results["a"]}
    record_row(
        "Report of a forecast of 500 events", measure_cpu_time(lambda: write_temporary_report(forecast))
    )

    time_corner(4, 40_000, rng)
    time_corner(14, 4000, rng)


if __name__ == "__main__":
    main()
