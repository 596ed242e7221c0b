"""TLS settings that accept the certificates that Go accepts."""

import os
import re
import ssl
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[\sA-Za-z0-9+/=]+-----END CERTIFICATE-----")


def tls_context(authority: bytes = b"", *, verify: bool = True, key_pair: bytes = b"") -> ssl.SSLContext:
    """Returns a client's context, which trusts the PEM `authority`, or else the system's authorities.

    `key_pair` is a PEM client certificate with its key. Raises ssl.SSLError if either argument is damaged.
    """
    # From Python 3.13, the default context refuses a CA without key identifiers, which older clusters have.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # Go trusts a listed certificate that is not a root.
    context.hostname_checks_common_name = False
    if not verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif authority:
        certificates = _CERTIFICATE.findall(authority)  # A bundle's comments need not be ASCII, but `cadata` must.
        if not certificates:
            raise ssl.SSLError("no PEM certificate")
        context.load_verify_locations(cadata=b"\n".join(certificates).decode())
    else:
        context.load_default_certs()
    if key_pair:
        with _as_file(key_pair) as name:
            context.load_cert_chain(name, password="")  # Without a password, OpenSSL would prompt for one.
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yields the name of a private file, because Python loads keys only from files."""
    if hasattr(os, "memfd_create"):  # The key stays off the disk, which may also be full or read-only.
        with open(os.memfd_create("key-pair"), "wb", buffering=0) as memory:
            memory.write(data)
            yield f"/proc/self/fd/{memory.fileno()}"
    else:
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(data)
            yield file.name
