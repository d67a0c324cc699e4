"""Progress bars. Any code may report progress; it is displayed only inside `show_progress`."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

LOG_INTERVAL = 10.0  # seconds between log lines when standard error is not a terminal

_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def show_progress(visible: bool = True) -> Iterator[None]:
    """Display on standard error, or hide, the progress that is reported inside the block."""
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    display = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    is_live = visible and display.console.is_terminal
    with _display.set(display if visible else None), display if is_live else nullcontext():
        yield


@contextmanager
def track_progress(title: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """Add a progress bar, and yield its `update(completed, status="")` function."""
    display = _display.get()
    if display is None:
        yield lambda completed, status="": None
        return
    bar = display.add_task(title, total=total)
    last_log_time = -LOG_INTERVAL

    def update(completed: float, status: str = "") -> None:
        nonlocal last_log_time
        text = f"{title}: {status}" if status else title
        display.update(bar, completed=completed, description=text)
        if status and not display.console.is_terminal and time.monotonic() - last_log_time >= LOG_INTERVAL:
            last_log_time = time.monotonic()
            display.console.out(text, highlight=False)

    update(0)
    try:
        yield update
    finally:
        display.remove_task(bar)
