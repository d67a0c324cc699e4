"""Select a file's reader by its content, read the file, and name its events."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from popinfer.catalog.inputs.origin import attribute_errors_to
from popinfer.catalog.inputs.resolution import ColumnRules
from popinfer.catalog.reader import Reader, Samples
from popinfer.plugin import public_data, registry
from popinfer.utils.errors import PluginError, UserError

_EVENT_NAME = re.compile(r"(?<![A-Za-z0-9])GW\d{6}(_\d{6})?(?![A-Za-z0-9])")
_GENERIC_STEMS = ("posterior", "posterior_samples", "samples", "result")


class ReaderSelector:
    """The installed readers. One that fails to load is reported only if no other can read a file."""

    def __init__(self, name: str | None = None) -> None:
        self._readers: list[Reader] = [registry.load("reader", name)] if name else []
        self._is_explicit, self._load_errors = bool(name), ""
        for entry in [] if name else registry.list_registrations("reader"):
            try:
                self._readers.append(registry.load("reader", entry.name))
            except UserError as error:
                self._load_errors += f" Note that {error}"

    def choose(self, path: Path) -> Reader:
        if self._is_explicit:
            return self._readers[0]
        with attribute_errors_to(path):
            if not path.stat().st_size:
                raise UserError("the file is empty. Write or fetch it again.")
            for generic in (False, True):
                matches = [r for r in self._readers if r.generic == generic and r.recognises(path)]
                if len(matches) > 1:
                    names = " and ".join(reader.plugin for reader in matches)
                    raise UserError(f'the readers {names} both recognise it. Choose: format = "NAME".')
                if matches:
                    return matches[0]
            names = ", ".join(reader.plugin for reader in self._readers)
            raise UserError(
                f"its format is not a supported one ({names}). Save it as a UTF-8 table, .npz or HDF5; "
                f"pickles are never opened.{self._load_errors}"
            )


def read_file(
    reader: Reader,
    path: Path,
    labels: Sequence[str] = (),
    has_prior: bool = False,
    rules: ColumnRules | None = None,
) -> list[Samples]:
    """Read a file. A known public file gets its frame, cosmology and, unless `has_prior`, sampling prior.

    Without `rules`, the columns are as the reader gives them.
    """
    with attribute_errors_to(path):
        label = reader.choose_label(path, labels)
        parts = reader.read_with_options(path, label, rules.options) if rules else reader.read(path, label)
        if not isinstance(parts, list) or not all(isinstance(samples, Samples) for samples in parts):
            raise PluginError(f"the reader {reader.plugin!r} must return a list of popinfer.Samples.")
        if rules:
            parts = [rules.apply(samples, reader.generic) for samples in parts]
        if not parts or not all(samples.columns for samples in parts):
            raise UserError("it holds no columns of samples. Use a file of posterior samples.")
    parts = [replace(p, names=p.names or [infer_event_name(path)], label=label or p.label) for p in parts]
    if public := public_data.identify_public_file(path):
        prior = {} if has_prior else public.prior
        known: dict[str, Any] = {"frame": public.frame, "prior": prior, "cosmology": public.cosmology}
        return [replace(part, **{key: getattr(part, key) or known[key] for key in known}) for part in parts]
    return parts


def infer_event_name(path: Path) -> str:
    """The GW name within the file name, so that two runs of one event are detected; or else the stem."""
    stem = Path(path.name.removesuffix(".gz")).stem
    stem = path.absolute().parent.name if stem.casefold() in _GENERIC_STEMS else stem
    match = _EVENT_NAME.search(stem)
    return match[0] if match else stem
