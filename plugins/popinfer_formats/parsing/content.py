"""Read a plain or gzipped file's first bytes, or parse it as JSON within stated limits."""

import codecs
import gzip
import json
import re
from pathlib import Path
from typing import Any

import numpy as np

from popinfer import UserError
from popinfer.tables import check_gzip_ratio

MAX_JSON_BYTES = 10**9
MAX_JSON_CONTAINERS = 5_000_000
MAX_JSON_DEPTH = 100
_GZIP_SIGNATURE = b"\x1f\x8b"
_JSON_STRING = re.compile(rb'"(?:[^"\\]++|\\.)*+"?')
_NON_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def has_signature(path: Path, signature: bytes | tuple[bytes, ...]) -> bool:
    with path.open("rb") as file:
        return file.read(8).startswith(signature)


def read_head(path: Path) -> bytes:
    """The start of the decompressed content, without a byte-order mark or leading white space."""
    with gzip.open(path) if has_signature(path, _GZIP_SIGNATURE) else path.open("rb") as file:
        return file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()


def read_json(path: Path) -> Any:
    text = bytearray()
    with path.open("rb") as raw, gzip.open(raw) if has_signature(path, _GZIP_SIGNATURE) else raw as file:
        while block := file.read(1 << 23):
            text += block
            check_gzip_ratio(len(text), raw.tell())
            if max(len(text), path.stat().st_size) > MAX_JSON_BYTES:
                raise UserError(f"it exceeds the limit of {MAX_JSON_BYTES / 1e9:g} GB for JSON. Use HDF5.")
    return parse_json(text)


def parse_json(text: bytes | bytearray) -> Any:
    """`json.loads`, after checking the number of lists and objects and their nesting depth."""
    brackets = np.frombuffer(_JSON_STRING.sub(b"", text).translate(None, _NON_BRACKETS), np.uint8)
    if len(brackets) > 2 * MAX_JSON_CONTAINERS:
        raise UserError(f"its JSON exceeds the limit of {MAX_JSON_CONTAINERS:,} lists and objects. Use HDF5.")
    if np.cumsum(np.where(np.isin(brackets, list(b"[{")), 1, -1)).max(initial=0) > MAX_JSON_DEPTH:
        raise UserError(f"its JSON is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise UserError(f"its JSON is truncated or corrupt ({error}). Write or fetch it again.") from None
