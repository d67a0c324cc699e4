"""Reading a config into a validated task."""

import pkgutil
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_origin

from pydantic import ConfigDict, Field

from popinfer.plugin import registry
from popinfer.plugin.options import FileContext, InputFiles, Options
from popinfer.tasks.base import Task
from popinfer.tasks.provenance import Analysis
from popinfer.utils.errors import UserError, make_unknown_name_error

# Imported by name, so that a run loads only its own task's libraries.
TASKS = {
    "population": "popinfer.tasks.population:PopulationTask",
    "combine": "popinfer.tasks.combine:CombineTask",
    "event": "popinfer.tasks.event:EventTask",
    "forecast": "popinfer.tasks.forecast:ForecastTask",
    "train": "popinfer.tasks.train:TrainTask",
}
MAX_CHARACTERS = 2_000_000
MAX_DEPTH = 32

ConfigSource = str | Path | Mapping[str, Any]

_DEPTH_MESSAGE = f"a config's keys, lists and tables may be nested at most {MAX_DEPTH} levels deep."
# Checked before parsing, because tomllib's time is quadratic in the length of a dotted key.
_DEEP_KEY = re.compile(rf"""(?:\.[ \t]*+(?:[\w-]++|"[^"\n]*+"|'[^'\n]*+')[ \t]*+){{{MAX_DEPTH}}}""")


class _Header(Options):
    """The keys that are needed to validate the others."""

    model_config = ConfigDict(extra="ignore")

    task: str
    plugins: InputFiles = Field(default_factory=list)


def read_config(source: ConfigSource, overrides: Mapping[str, Any] | None = None) -> Analysis[Task]:
    """Validate a TOML file or a dict, after setting each dotted key of `overrides`."""
    if isinstance(source, Mapping):
        table, context = dict(source), FileContext()
    else:
        path = Path(source).expanduser()
        table, context = _read_file(path), FileContext(path.absolute().parent)
    original_keys = set(table)
    _check_depth(table)
    for key, value in (overrides or {}).items():
        parts = key.replace("[", ".").replace("]", "").split(".")
        _check_depth(value, len(parts))
        table = _apply_override(table, parts, value, key)
    if "task" not in table:
        raise UserError(f'the config has no task. Begin it with task = "NAME", one of: {", ".join(TASKS)}.')
    header = _Header.from_table(table, context)
    if header.task not in TASKS:
        raise make_unknown_name_error("task", header.task, TASKS)
    for file in header.plugins:
        registry.import_file(file)
    task_class = pkgutil.resolve_name(TASKS[header.task])
    for key in (table.keys() - original_keys) & task_class.model_fields.keys():
        # An override of a list that the config omits, such as estimator.0.plugin, creates its only table.
        if get_origin(task_class.model_fields[key].annotation) is list and isinstance(table[key], Mapping):
            table[key] = [table[key]["0"] if list(table[key]) == ["0"] else table[key]]
    task = task_class.from_table(table, context)
    task.load_weights()
    return Analysis(task, tuple(sorted(context.files)))


def parse_setting(setting: str) -> tuple[str, Any]:
    """Parse `--set KEY=VALUE`. A value that is not valid TOML is a string, so priors need no quotes."""
    key, equals, text = (part.strip() for part in setting.partition("="))
    if not (key and equals):
        raise UserError(f"--set takes KEY=VALUE, such as priors.H0=70, not {setting!r}.")
    try:
        return key, _parse_toml(f"value = {text}")["value"]
    except UserError:
        return key, text


def _check_depth(node: Any, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise UserError(_DEPTH_MESSAGE)
    if isinstance(node, Mapping | list | tuple):
        for child in node.values() if isinstance(node, Mapping) else node:
            _check_depth(child, depth + 1)


def _parse_toml(text: str) -> dict[str, Any]:
    if _DEEP_KEY.search(text):
        raise UserError(_DEPTH_MESSAGE)
    try:
        return tomllib.loads(text)
    except RecursionError:  # hundreds of levels: tomllib fails before `_check_depth` can run
        raise UserError(_DEPTH_MESSAGE) from None
    except ValueError as error:
        hint = "Write paths with /, not \\." if "\\" in text else 'Put text and priors in straight "quotes".'
        raise UserError(f"not valid TOML: {error}. {hint}") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_CHARACTERS + 1)
        if len(text) > MAX_CHARACTERS:
            raise UserError(f"a config may have at most {MAX_CHARACTERS:,} characters. Is this a data file?")
        return _parse_toml(text)
    except OSError as error:
        raise UserError(f"cannot read the config {path}: {error.strerror}. See `popinfer init`.") from None
    except UnicodeDecodeError:
        raise UserError(f"the config {path} is not UTF-8 text. Save it as UTF-8.") from None
    except UserError as error:
        raise UserError(f"{path}: {error}") from None


def _apply_override(node: Any, parts: list[str], value: Any, key: str) -> Any:
    """A copy of `node` with `value` at `parts`. In a list, a part is an index or applies to every item."""
    if not parts:
        return value
    part, *rest = parts
    if isinstance(node, Mapping):
        return {**node, part: _apply_override(node.get(part, {}), rest, value, key)}
    if not isinstance(node, list):
        raise UserError(f"cannot set {key}: the parent of {part!r} is a value, not a table.")
    if not part.isdecimal():
        return [_apply_override(item, parts, value, key) for item in node]
    if (index := int(part)) >= len(node):
        raise UserError(f"cannot set {key}: the list has {len(node)} entries, indexed from 0.")
    return [*node[:index], _apply_override(node[index], rest, value, key), *node[index + 1 :]]
