"""Size limits that reject a corrupt file or a decompression bomb before it fills the memory."""

from pathlib import Path

from popinfer.utils.errors import UserError

MAX_BYTES = 8 * 10**9
MAX_COMPRESSION_RATIO = 100
_MAX_UNCHECKED_GZIP_BYTES = 1 << 23
_MAX_UNCHECKED_DECLARED_BYTES = 1 << 25


def check_gzip_ratio(decompressed_bytes: int, compressed_bytes: int) -> None:
    if decompressed_bytes > max(_MAX_UNCHECKED_GZIP_BYTES, MAX_COMPRESSION_RATIO * compressed_bytes):
        raise UserError(
            f"its gzip compression ratio exceeds the limit of {MAX_COMPRESSION_RATIO}. "
            "Check that it holds samples."
        )


def check_declared_size(path: Path, declared_bytes: int) -> None:
    """Raise `UserError` if a binary file's header declares far more data than the file can hold."""
    file_size = path.stat().st_size
    if declared_bytes > max(_MAX_UNCHECKED_DECLARED_BYTES, MAX_COMPRESSION_RATIO * file_size):
        raise UserError(
            f"it declares {declared_bytes / 1e9:.2g} GB of data in a file of {file_size / 1e6:.2g} MB, over "
            f"the limit of {MAX_COMPRESSION_RATIO} times its size. Check that it was written completely."
        )
