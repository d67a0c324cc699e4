"""The checksums of the files written to an output directory, which distinguish them from a user's files."""

import functools
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from popinfer.utils.errors import UserError
from popinfer.utils.files import hash_file, write_atomically

STATE_DIRECTORY = ".popinfer"


class OutputConflictError(UserError):
    """Output paths are occupied by files that popinfer may not replace."""

    def __init__(self, *paths: Path) -> None:
        first, *others = paths
        also = f" The same applies to {', '.join(map(str, others))}." if others else ""
        super().__init__(
            f"{first} was not written by this analysis, or has changed since, and was not modified.{also} "
            "Move it, choose another --out, or replace it with --force."
        )


class OutputFiles:
    """Writes in `directory`, replacing only what it wrote at the same path, or anything with `force`."""

    def __init__(self, directory: Path, force: bool = False) -> None:
        self.directory, self.force = directory, force
        self.manifest = directory / STATE_DIRECTORY / "checksums"

    def check_replaceable(self, paths: Iterable[Path]) -> None:
        """Raise `OutputConflictError` if any of `paths` holds a user's file, or an edited one."""
        if conflicts := [path for path in dict.fromkeys(paths) if not self._is_replaceable(path)]:
            raise OutputConflictError(*conflicts)

    def was_written(self, path: Path) -> bool:
        """Whether any version of `path` has been written, whatever it holds now."""
        return self._get_key(path) in {entry.partition(" ")[2] for entry in self._entries}

    @contextmanager
    def write_atomically(self, path: Path) -> Iterator[Path]:
        """Yield a temporary path, which replaces `path` at the end of the block."""
        self.check_replaceable([path])
        with write_atomically(path) as partial:
            yield partial
            # Before the rename, so that the old and the new content are both recorded if the run is killed.
            self._append({self._make_entry(path, partial)})

    def adopt(self, paths: Iterable[Path]) -> None:
        """Record existing files as written by popinfer."""
        self._append({self._make_entry(path, path) for path in paths})

    def _is_replaceable(self, path: Path) -> bool:
        if self.force or not os.path.lexists(path):
            return True
        return path.is_file() and self._make_entry(path, path) in self._entries

    def _get_key(self, path: Path) -> str:
        return quote(os.fsencode(path.relative_to(self.directory)))

    def _make_entry(self, path: Path, content_path: Path) -> str:
        return f"{hash_file(content_path)} {self._get_key(path)}"

    @functools.cached_property
    def _entries(self) -> set[str]:
        return set(self.manifest.read_text("latin-1").splitlines()) if self.manifest.exists() else set()

    def _append(self, entries: set[str]) -> None:
        if new_entries := entries - self._entries:
            self.manifest.parent.mkdir(exist_ok=True)
            with self.manifest.open("a", encoding="latin-1") as file:
                # The leading newline terminates a line that a full disk truncated.
                file.writelines(f"\n{entry}" for entry in sorted(new_entries))
            self._entries.update(new_entries)
