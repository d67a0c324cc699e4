"""A trained network and its weights file."""

import json
import zipfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from popinfer.utils.arrays import Array
from popinfer.utils.errors import UserError
from popinfer.utils.files import write_atomically

FORMAT_VERSION = 1
MAX_BYTES = 500_000_000

ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
}
"""Keyed by Keras activation name."""


@dataclass(frozen=True, eq=False)
class Network:
    """Dense layers, each a kernel (inputs, outputs) and a bias. `activation` follows all but the last."""

    layers: tuple[tuple[Array, Array], ...]
    activation: str
    metadata: dict[str, Any] = field(default_factory=dict)
    """Plugin-specific data, stored as JSON: domain, identity, measured errors."""
    companions: dict[str, Network] = field(default_factory=dict)
    """Auxiliary networks with the same activation, stored in the same file, by name."""

    def __call__(self, inputs: ArrayLike) -> Array:
        """(n, inputs) → (n, outputs)."""
        values = np.asarray(inputs, dtype=float)
        for kernel, bias in self.layers[:-1]:
            values = ACTIVATIONS[self.activation](values @ kernel + bias)
        return values @ self.layers[-1][0] + self.layers[-1][1]

    def save(self, path: Path) -> None:
        """Write one `.npz` file of plain arrays."""
        header = {"format_version": FORMAT_VERSION, "activation": self.activation, "metadata": self.metadata}
        header["companions"] = list(self.companions)
        text = json.dumps(header, default=lambda item: np.asarray(item).tolist())
        arrays: dict[str, Any] = {"header": np.frombuffer(text.encode(), np.uint8)}
        for prefix, network in {"": self, **self.companions}.items():
            for index, (kernel, bias) in enumerate(network.layers):
                arrays |= {f"{prefix}kernel_{index}": kernel, f"{prefix}bias_{index}": bias}
        with write_atomically(path) as partial, partial.open("wb") as file:
            np.savez_compressed(file, allow_pickle=False, **arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        """Read a weights file. The zip checksums detect corruption."""
        try:
            with zipfile.ZipFile(path) as archive:
                if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                    raise ValueError(f"its uncompressed size exceeds {MAX_BYTES:,} bytes")
            with np.load(path, allow_pickle=False) as arrays:
                header = json.loads(arrays["header"].tobytes())
                if header["format_version"] > FORMAT_VERSION:
                    raise ValueError("it was written by a newer version of popinfer")
                activation, names = header["activation"], header.get("companions", ())
                companions = {name: Network(_read_layers(arrays, name), activation) for name in names}
                network = cls(_read_layers(arrays, ""), activation, dict(header["metadata"]), companions)
            network._validate()
        except Exception as error:  # zipfile, zlib, numpy and json each raise several types for a bad file
            raise UserError(
                f"{path} is corrupt, or is not a weights file: {error}. "
                'Copy it again, or train a network with task = "train".'
            ) from error
        return network

    def _validate(self) -> None:
        if self.activation not in ACTIVATIONS:
            raise ValueError(f"its activation {self.activation!r:.40} is unknown")
        width = len(self.layers[0][0])
        for index, (kernel, bias) in enumerate(self.layers):
            if bias.ndim != 1 or kernel.shape != (width, len(bias)):
                raise ValueError(f"layer {index} has shapes {kernel.shape} and {bias.shape}")
            if not all(values.dtype.kind == "f" and np.isfinite(values).all() for values in (kernel, bias)):
                raise ValueError(f"layer {index} has weights that are not finite real numbers")
            width = len(bias)
        for companion in self.companions.values():
            companion._validate()


def _read_layers(arrays: Mapping[str, Array], prefix: str) -> tuple[tuple[Array, Array], ...]:
    count = sum(key.startswith(f"{prefix}kernel_") for key in arrays)
    return tuple((arrays[f"{prefix}kernel_{i}"], arrays[f"{prefix}bias_{i}"]) for i in range(count))
