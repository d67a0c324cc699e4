"""The base class of config tables and plugins, and the option types for input files."""

import glob
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, ValidationInfo, model_validator

from popinfer.plugin import public_data
from popinfer.utils.errors import UserError, make_unknown_name_error


@dataclass
class FileContext:
    """pydantic's validation context: the base of relative paths, and the input files resolved so far."""

    directory: Path = field(default_factory=Path.cwd)
    files: set[Path] = field(default_factory=set)


class Options(BaseModel):
    """A validated, immutable table. A field's docstring is its entry in the reference.

    Compute values that depend on the fields in a `functools.cached_property`.
    """

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True, defer_build=True
    )

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_keys(cls, table: Any) -> Any:
        if isinstance(table, Mapping) and cls.model_config.get("extra") == "forbid":
            keys = {info.alias or name for name, info in cls.model_fields.items()}
            for key in table:
                if key not in keys:
                    raise make_unknown_name_error("key", key, keys)
        return table

    @classmethod
    def from_table(cls, table: Mapping[str, Any], context: FileContext | None = None) -> Self:
        """Validate `table`, and raise its first error as a `UserError`."""
        try:
            return cls.model_validate(table, context=context)
        except ValidationError as error:
            raise UserError(_describe_first_error(error)) from None


def _describe_first_error(error: ValidationError) -> str:
    first = error.errors()[0]
    parts = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
    key = "".join(parts).removeprefix(".")
    if first["type"] == "missing":
        return f"{key} is missing. Add it."
    if first["type"] == "value_error":
        message = str(first["ctx"]["error"])
    elif first["type"] == "list_type" and isinstance(first["input"], Mapping):
        message = f"write this table with double brackets, as [[{key}]]."
    else:
        message = f"{first['msg']}, not {first['input']!r:.80}."
    return f"{key}: {message}" if key else message


def _find_files(patterns: Any, info: ValidationInfo | None) -> list[Path]:
    context = (info and info.context) or FileContext()
    patterns = patterns if isinstance(patterns, list | tuple) else [patterns]
    files = [file for pattern in patterns for file in _expand_pattern(pattern, context.directory)]
    context.files.update(files)
    return files


def _expand_pattern(pattern: Any, directory: Path) -> list[Path]:
    if not isinstance(pattern, str | Path):
        raise UserError(f"expected a file name, not {pattern!r:.80}.")
    if (pattern := str(pattern)).startswith(public_data.PREFIX):
        return public_data.find_data_files(pattern.removeprefix(public_data.PREFIX))
    try:
        name = str(Path(pattern).expanduser())
        # An existing file such as "run[1].csv" takes precedence over the glob pattern.
        is_literal = (directory / name).is_file()
        matches = [name] if is_literal else glob.glob(name, root_dir=directory, recursive=True)  # noqa: PTH207
        files = [(directory / match).absolute() for match in sorted(matches) if (directory / match).is_file()]
    except (OSError, RuntimeError) as error:
        raise UserError(f"cannot search for {pattern!r:.200}: {error}.") from None
    if not files:
        raise UserError(f"no file matches {pattern!r} in {directory}. Paths are relative to the config.")
    return files


def find_file(pattern: Any, info: ValidationInfo | None) -> Path:
    """The one file that `pattern` matches, relative to the config if a validator passes its `info`."""
    first, *others = _find_files([pattern], info)
    if others:
        raise UserError(f"{pattern!r} matches {len(others) + 1} files, but must match exactly one.")
    return first


InputFile = Annotated[Path, BeforeValidator(find_file)]
"""An existing file: a path relative to the config, or `data:NAME`. Results record its hash."""

InputFiles = Annotated[list[Path], BeforeValidator(_find_files)]
"""File names or glob patterns, each of which must match at least one file."""
