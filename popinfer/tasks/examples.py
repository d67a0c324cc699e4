"""The examples that ship with the package, for `popinfer init`."""

import os
import shutil
from importlib import resources
from pathlib import Path

from popinfer.utils.errors import UserError, make_unknown_name_error
from popinfer.utils.files import write_atomically

_COMMENT_MARKS = '#" '  # the delimiters of a comment, heading or docstring


def list_examples() -> dict[str, Path]:
    entries = (Path(str(entry)) for entry in resources.files("popinfer_examples").iterdir())
    return {
        path.stem: path
        for path in sorted(entries)
        if path.suffix in (".toml", ".py") or (path / "README.md").exists()
    }


def describe_examples() -> list[str]:
    """Each example's name, with its first line."""
    texts = {name: path / "README.md" if path.is_dir() else path for name, path in list_examples().items()}
    width = max(map(len, texts))
    return [
        f"{name:{width}}  {path.read_text('utf-8').splitlines()[0].strip(_COMMENT_MARKS)}"
        for name, path in texts.items()
    ]


def copy_example(name: str, out: Path, force: bool = False) -> Path:
    """Copy an example into a directory, or to a .toml file. Only `force` replaces a file."""
    examples = list_examples()
    source = examples.get(Path(name).stem)
    if source is None:
        raise make_unknown_name_error("example", name, examples)
    target = out if out.suffix == source.suffix == ".toml" else out / source.name
    if os.path.lexists(target) and not force:
        raise UserError(
            f"{target} already exists. Move it, choose another --out, or replace it with --force."
        )
    files = [file for file in (source, *source.rglob("*")) if file.is_file() and file.suffix != ".pyc"]
    for file in files:
        with write_atomically(target / file.relative_to(source)) as partial:
            shutil.copyfile(file, partial)  # without the permissions: the install may be read-only
    return target
