"""The command line. numpy and xarray are imported only by the commands that use them, so help is fast."""

import gc
import io
import os
import shlex
import signal
import sys
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from popinfer import report, tasks  # both import their modules on first use
from popinfer.cli import plugin_help
from popinfer.plugin import public_data
from popinfer.tasks import examples
from popinfer.utils.errors import UserError

EXIT_FAILURE, EXIT_USER_ERROR, EXIT_UNCONVERGED = 1, 2, 3
MAX_PATHS_SHOWN = 3
SHUTDOWN_TIMEOUT = 30  # seconds

app = typer.Typer(
    help="Population inference from gravitational-wave events. Start with `popinfer init`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Config = Annotated[Path, Argument(metavar="CONFIG", help="A TOML config.")]
Out = Annotated[Path | None, Option(metavar="DIR", help="The output directory. Default: out/CONFIG.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a config key: seed=2, estimator.0.plugin=dynesty."),
]
Workers = Annotated[int, Option(metavar="N", help="The number of processes on this machine.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="A dask.distributed scheduler to run on.")]
Force = Annotated[bool, Option("--force", help="Replace files at output paths that you created or edited.")]


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"popinfer {metadata.version('popinfer')}")
        raise typer.Exit


@app.callback()
def _declare_global_options(
    version: Annotated[bool, Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    pass


@app.command()
def run(
    config: Config,
    out: Out = None,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Run a config's task, or resume an interrupted run."""
    options = tasks.commands.RunOptions(out or Path("out", config.stem), workers, scheduler, force=force)
    outcome = tasks.commands.run(tasks.config.read_config(config, _parse_settings(settings)), options)
    _report_outcome(outcome)
    _exit_if_unconverged(outcome)


@app.command()
def calibrate(
    config: Config,
    trials: Annotated[int, Option(metavar="N", help="The number of simulated catalogues.")] = 200,
    out: Out = None,
    settings: Settings = None,
    workers: Workers = 1,
    scheduler: Scheduler = None,
    force: Force = False,
) -> None:
    """Test a config's methods on simulated data with known true values."""
    options = tasks.commands.RunOptions(out or Path("out", config.stem), workers, scheduler, force=force)
    analysis = tasks.config.read_config(config, _parse_settings(settings))
    _report_outcome(tasks.commands.calibrate(analysis, options, trials))


@app.command()
def compare(
    results: Annotated[list[Path], Argument(metavar="RESULT...", help="Stored .nc results.")],
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")] = Path("out/comparison"),
    force: Force = False,
) -> None:
    """Compare stored results."""
    _report_outcome(tasks.commands.compare(results, tasks.commands.RunOptions(out, force=force)))


@app.command()
def check(config: Config, settings: Settings = None) -> None:
    """Validate a config and its inputs, and show how they were interpreted."""
    task = tasks.config.read_config(config, _parse_settings(settings)).task
    _print_lines([*task.check(), f"{config} is ready to run."])


@app.command()
def inspect(file: Annotated[str, Argument(metavar="FILE", help="A path, or data:NAME.")]) -> None:
    """Describe the contents of a samples, injections or result file."""
    from popinfer.cli.inspection import inspect_file  # deferred: imports numpy and pydantic
    from popinfer.plugin.options import find_file

    _print_lines(inspect_file(find_file(file, info=None)))


@app.command()
def data(
    names: Annotated[list[str] | None, Argument(metavar="[NAME]...", help="Files to fetch.")] = None,
    fetch_all: Annotated[bool, Option("--all", help="Fetch every file.")] = False,
    out: Annotated[Path | None, Option(metavar="DIR", help="Fetch into DIR instead of the cache.")] = None,
    force: Force = False,
) -> None:
    """List or fetch the public files that configs refer to as data:NAME."""
    if fetch_all or (out and not names):
        names = [file.name for file in public_data.list_public_files()]
    _print_lines(
        public_data.fetch_named_files(names, out, force) if names else public_data.describe_public_files()
    )


@app.command()
def plugins(name: Annotated[str | None, Argument(metavar="[NAME]", help="A plugin.")] = None) -> None:
    """List the plugins, or one plugin's options."""
    _print_lines(plugin_help.describe_plugin(name) if name else plugin_help.list_plugins())


@app.command()
def export(
    result: Annotated[Path, Argument(metavar="RESULT", help="A stored .nc result.")],
    out: Annotated[Path, Option(metavar="FILE", help="The file to write.")],
    format: Annotated[str, Option("--format", help="csv, latex, bilby or popsummary.")] = "csv",
    force: Force = False,
) -> None:
    """Convert a result to another tool's format."""
    from popinfer.export import export_result  # deferred: imports xarray

    export_result(result, format, out, force=force)
    typer.echo(f"Wrote {out}")


@app.command()
def reweight(
    result: Annotated[Path, Argument(metavar="RESULT", help="A stored .nc result.")],
    settings: Annotated[list[str], Option("--set", metavar="priors.NAME=PRIOR", help="A new prior.")],
    out: Annotated[Path, Option(metavar="DIR", help="The output directory.")] = Path("out/reweighted"),
    force: Force = False,
) -> None:
    """Reweight a result to other priors, without sampling again."""
    options = tasks.commands.RunOptions(out, force=force)
    outcome = tasks.commands.reweight(result, _parse_settings(settings), options)
    _report_outcome(outcome)
    _exit_if_unconverged(outcome)


@app.command()
def init(
    example: Annotated[str, Argument(metavar="[EXAMPLE]", help="The example to copy.")] = "quickstart",
    out: Annotated[Path, Option(metavar="PATH", help="A directory, or the .toml file to write.")] = Path(),
    list_only: Annotated[bool, Option("--list", help="List the examples.")] = False,
    force: Force = False,
) -> None:
    """Create a config from an example."""
    if list_only:
        _print_lines(examples.describe_examples())
    else:
        path = examples.copy_example(example, out, force)
        command = {".toml": "popinfer check", ".py": "python"}.get(path.suffix, "pip install")
        typer.echo(f"Wrote {path}. Next: {command} {shlex.quote(str(path.absolute()))}")


def _parse_settings(settings: list[str] | None) -> dict[str, object]:
    return dict(map(tasks.config.parse_setting, settings or []))


def _print_lines(lines: Iterable[object]) -> None:
    typer.echo("\n".join(map(str, lines)))


def _report_outcome(outcome: tasks.commands.Outcome) -> None:
    """Print the summary and the output files, then exit if any job failed."""
    from rich.console import Console  # deferred: slow to import

    if paths := dict.fromkeys(outcome.paths):
        report.print_summary(Console(), outcome.results, outcome.comparison, outcome.calibration)
        typer.echo("\nFiles:")
    for directory in dict.fromkeys(path.parent for path in paths):
        lines = [f"  {path}" for path in paths if path.parent == directory]
        is_abbreviated = directory != outcome.directory and len(lines) > MAX_PATHS_SHOWN
        _print_lines([f"  {directory}/ ({len(lines)} files)"] if is_abbreviated else lines)
    if outcome.error:
        typer.echo(f"Error: {outcome.error}", err=True)
        is_user_error = all(isinstance(error, UserError) for error in outcome.error.failures.values())
        raise typer.Exit(EXIT_USER_ERROR if is_user_error else EXIT_FAILURE)


def _exit_if_unconverged(outcome: tasks.commands.Outcome) -> None:
    if outcome.unconverged_labels:
        typer.echo(f"Not converged, and marked so: {', '.join(outcome.unconverged_labels)}.", err=True)
        raise typer.Exit(EXIT_UNCONVERGED)


def _exit_on_signal(signal_number: int, _frame: object) -> None:
    os.write(2, b"\nStopped. Run the same command again to resume.\n")
    # A library's clean-up may deadlock on a lock that was held at the signal. No file is at risk by then.
    signal.signal(signal.SIGALRM, lambda *_: os._exit(128 + signal_number))
    signal.alarm(SHUTDOWN_TIMEOUT)
    sys.exit(128 + signal_number)


def main() -> None:
    # The matrices are small, so extra BLAS threads only busy-wait. --workers provides the parallelism.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Imports and compilation allocate many long-lived objects: fewer collections save 10% of the time.
    gc.set_threshold(100_000)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # tables contain σ and M☉ in any locale
    signal.signal(signal.SIGINT, _exit_on_signal)
    signal.signal(signal.SIGTERM, _exit_on_signal)
    # bilby parses sys.argv on import, and a third-party plugin may import it directly.
    arguments, sys.argv[1:] = sys.argv[1:], []
    try:
        app(arguments, prog_name="popinfer")
    except UserError as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(EXIT_USER_ERROR)
    finally:
        gc.freeze()  # skips the garbage collection of every imported module at exit
