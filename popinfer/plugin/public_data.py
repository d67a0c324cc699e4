"""Public files, written `data:NAME` in configs: found under $POPINFER_DATA, or downloaded to a cache."""

import fnmatch
import functools
import os
import shutil
import tempfile
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePath
from typing import Literal

from popinfer.utils.errors import UserError, make_unknown_name_error
from popinfer.utils.files import hash_file, write_atomically

PREFIX = "data:"
_HASH_HINT = "It was discarded. Try again, or set POPINFER_DATA to a directory that contains a correct copy."
_OFFLINE_HINT = "Without internet access, download it elsewhere and set POPINFER_DATA to its directory."


@dataclass(frozen=True)
class PublicFile:
    """An entry of public_files.toml, whose header documents the fields."""

    relative_path: str
    description: str
    credit: str
    url: str
    sha256: str | None = None
    conversion: Literal["table", "groups"] | None = None
    source_sha256: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)
    row_count: int | None = None
    frame: Literal["detector", "source"] | None = None
    prior: Mapping[str, str] = field(default_factory=dict)
    cosmology: Mapping[str, float] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return PurePath(self.relative_path).name

    def is_intact(self, path: Path) -> bool:
        return path.is_file() and self.sha256 in (None, hash_file(path))


@functools.cache
def list_public_files() -> list[PublicFile]:
    entries = tomllib.loads(Path(__file__).with_name("public_files.toml").read_text(encoding="utf-8"))
    return [PublicFile(relative_path, **entry) for relative_path, entry in entries.items()]


def get_cache_directory() -> Path:
    import pooch  # deferred: slow to import

    return pooch.os_cache("popinfer") / "data"


def find_data_files(name: str) -> list[Path]:
    """The files that `data:NAME` refers to. `name` may be a glob pattern, and may include a subdirectory."""
    if not name or PurePath(name).is_absolute() or ".." in PurePath(name).parts or "**" in name:
        raise UserError(f"{PREFIX} takes a public file's name, not {name!r:.200}. See `popinfer data`.")
    public = _match_public_files(name)
    if public and name in (public[0].name, public[0].relative_path) and (copy := _find_local_copy(public[0])):
        return [copy]
    directory = _get_data_directory()
    local = sorted(path for path in directory.glob(f"**/{name}") if path.is_file()) if directory else []
    if not local and not public:
        hint = f"It is not under {directory} either." if directory else "POPINFER_DATA is not set."
        raise UserError(f"{_make_unknown_file_error(name)} {hint}")
    missing = [file for file in public if file.name not in {path.name for path in local}]
    return [*local, *(fetch_file(file, get_cache_directory()) for file in missing)]


def identify_public_file(path: Path) -> PublicFile | None:
    """The entry for `path`, identified by its hash or, if the entry has none, by its location."""
    file = next((file for file in list_public_files() if file.name == path.name), None)
    if file is None or not file.is_intact(path):
        return None
    is_in_data_directory = (directory := _get_data_directory()) and path.is_relative_to(directory)
    return file if file.sha256 or is_in_data_directory or path.is_relative_to(get_cache_directory()) else None


def _get_data_directory() -> Path | None:
    directory = os.environ.get("POPINFER_DATA")
    return Path(directory).expanduser().absolute() if directory else None


def _find_local_copy(file: PublicFile) -> Path | None:
    directory = _get_data_directory()
    return (
        directory / file.relative_path if directory and (directory / file.relative_path).is_file() else None
    )


def _match_public_files(pattern: str) -> list[PublicFile]:
    return [file for file in list_public_files() if fnmatch.filter([file.name, file.relative_path], pattern)]


def _make_unknown_file_error(name: str) -> UserError:
    return make_unknown_name_error("public file", name, (file.name for file in list_public_files()))


def fetch_file(file: PublicFile, directory: Path) -> Path:
    """The path of `file` under `directory`. It is downloaded unless an intact copy is there."""
    path = directory / file.relative_path
    if file.is_intact(path):
        return path
    with tempfile.TemporaryDirectory() as download_directory, write_atomically(path) as partial:
        source = _download_source(file, download_directory)
        try:
            _convert_source(file, source, partial)
        except (ValueError, KeyError, EOFError) as error:
            raise UserError(f"cannot convert {file.url} to {file.name}: {error}.") from None
        if not file.is_intact(partial):
            raise UserError(f"{file.name}, converted from {file.url}, has the wrong hash. {_HASH_HINT}")
    return path


def _download_source(file: PublicFile, directory: str) -> Path:
    import pooch  # deferred, with tqdm: slow to import
    from tqdm import tqdm

    pooch.get_logger().setLevel("WARNING")
    expected_hash = file.source_sha256 if file.conversion else file.sha256
    try:
        with tqdm(desc=f"Fetching {file.name}", total=1, unit="B", unit_scale=True) as bar:
            downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16)
            return Path(pooch.retrieve(file.url, expected_hash, "download", directory, downloader=downloader))
    except OSError as error:
        raise UserError(
            f"cannot fetch {file.name} from {file.url}: {error!s:.200}. {_OFFLINE_HINT}"
        ) from None
    except ValueError:
        raise UserError(f"{file.name} from {file.url} has the wrong hash. {_HASH_HINT}") from None


def _convert_source(file: PublicFile, source: Path, target: Path) -> None:
    import h5py  # deferred, with numpy and xarray: `popinfer data` lists the files without them
    import numpy as np
    import xarray as xr

    if file.conversion == "table":
        with np.load(source, allow_pickle=False) as arrays:
            rows = np.column_stack([arrays[name] for name in file.columns.values()])
        if file.row_count:
            rows = rows[np.sort(np.random.default_rng(0).choice(len(rows), file.row_count, replace=False))]
        np.savetxt(target, rows, "%.8g", ",", header=",".join(file.columns), comments="")
    elif file.conversion == "groups":
        events = xr.load_dataset(source, engine="scipy")
        with h5py.File(target, "w") as stored:
            for event, samples in events.data_vars.items():
                for name in set(events["param"].values) - {"mass_2"}:
                    stored[f"{event}/{name}"] = samples.sel(param=name).values.astype(float)
    else:
        shutil.copyfile(source, target)


def fetch_named_files(names: Sequence[str], directory: Path | None, force: bool = False) -> list[Path]:
    """Fetch files into `directory` or, if that is None, into the cache. Returns their paths."""
    names = [name.removeprefix(PREFIX) for name in names]
    if directory is None:
        return [path for name in names for path in find_data_files(name)]
    for name in names:
        if not _match_public_files(name):
            raise _make_unknown_file_error(name)
    files = [file for name in names for file in _match_public_files(name)]
    for file in files:
        if not force and os.path.lexists(path := directory / file.relative_path) and not file.is_intact(path):
            raise UserError(
                f"{path} differs from the public file, and was not modified. "
                "Move it, choose another --out, or replace it with --force."
            )
    return [fetch_file(file, directory) for file in files]


def describe_public_files() -> list[str]:
    lines = []
    for file in list_public_files():
        cached = get_cache_directory() / file.relative_path
        location = _find_local_copy(file) or (cached if file.is_intact(cached) else "not fetched yet")
        lines += [
            f"{PREFIX}{file.name}",
            f"  {file.description}",
            f"  credit: {file.credit}",
            f"  {location}",
        ]
    return [
        *lines,
        "",
        "Runs fetch files on demand. To fetch in advance: popinfer data NAME, or --all.",
    ]
