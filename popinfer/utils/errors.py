"""The errors that are shown to the user as one message, without a traceback."""

import difflib
from collections.abc import Iterable
from typing import Any


class UserError(ValueError):
    """An invalid config or input. The message states the cause and the fix; the exit status is 2."""


class PluginError(UserError):
    """A plugin could not be loaded, or violated its interface's contract."""


class RunError(RuntimeError):
    """Some of a run's jobs failed. Those that finished are stored, and are in `results`."""

    def __init__(self, failures: dict[str, Exception], results: dict[str, Any]) -> None:
        lines = (
            f"{name}: {error}" if isinstance(error, UserError) else f"{name} failed: {error!r}"
            for name, error in failures.items()
        )
        super().__init__("\n".join(lines))
        self.failures = failures
        self.results = results


def make_unknown_name_error(category: str, name: object, choices: Iterable[str]) -> UserError:
    """The error for a name that is not among `choices`, with the closest match as a suggestion."""
    by_casefold = {choice.casefold(): choice for choice in choices}
    closest = difflib.get_close_matches(str(name)[:200].casefold(), by_casefold, n=1)
    suggestion = f" Did you mean {by_casefold[closest[0]]!r}?" if closest else ""
    names = sorted(by_casefold.values())
    shown = ", ".join(names[:40]) + (", ..." if len(names) > 40 else "")
    return UserError(f"unknown {category} {str(name)[:200]!r}.{suggestion} Choose from: {shown or '(none)'}.")
