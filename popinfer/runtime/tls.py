"""TLS between the dask scheduler of a `[cluster]` table and its workers. Importing this needs dask."""

import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from distributed import Security

from popinfer.utils.errors import UserError


@contextmanager
def _clear_errors_on_failure() -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise  # CPython has cleared the queue
    except OSError:
        # `ssl` has no call for ERR_clear_error, but makes it when it rejects a cipher list.
        with suppress(ssl.SSLError):
            ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).set_ciphers("invalid")
        raise


class _IsolatedSocket(ssl.SSLSocket):
    """A socket whose failure does not affect the thread's other sockets.

    CPython 3.14 leaves a system error, such as a killed worker's broken pipe, in OpenSSL's per-thread error
    queue. The next read of any other connection then fails with it, and the scheduler loses its client.
    """

    read = _clear_errors_on_failure()(ssl.SSLSocket.read)
    send = _clear_errors_on_failure()(ssl.SSLSocket.send)
    do_handshake = _clear_errors_on_failure()(ssl.SSLSocket.do_handshake)


class _IsolatedSecurity(Security):
    def get_connection_args(self, role: str) -> dict[str, Any]:
        arguments = super().get_connection_args(role)
        arguments["ssl_context"].sslsocket_class = _IsolatedSocket
        return arguments

    def get_listen_args(self, role: str) -> dict[str, Any]:
        arguments = super().get_listen_args(role)
        arguments["ssl_context"].sslsocket_class = _IsolatedSocket
        return arguments


@contextmanager
def create_security(parent: Path) -> Iterator[Security]:
    """A new key, in a temporary directory under `parent` that only its owner can read."""
    if "\n" in str(parent):
        raise UserError(f"a job script cannot name {str(parent)!r}, which contains a newline. Run elsewhere.")
    generated = Security.temporary()
    with tempfile.TemporaryDirectory(prefix=".popinfer-tls-", dir=parent) as directory:
        paths = {"cert": f"{directory}/cert.pem", "key": f"{directory}/key.pem"}
        Path(paths["cert"]).write_text(generated.tls_worker_cert)
        Path(paths["key"]).write_text(generated.tls_worker_key)
        roles = ("client", "scheduler", "worker")
        files = {f"tls_{role}_{kind}": path for role in roles for kind, path in paths.items()}
        yield _IsolatedSecurity(require_encryption=True, tls_ca_file=paths["cert"], **files)
