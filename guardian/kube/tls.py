"""TLS settings that accept the certificates that Go accepts."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress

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
        for certificate in _CERTIFICATE.findall(authority):  # Go skips comments, and certificates that are damaged.
            with suppress(ssl.SSLError):
                context.load_verify_locations(cadata=certificate.decode())
        if not context.cert_store_stats()["x509"]:
            raise ssl.SSLError("no PEM certificate")
    else:
        context.load_default_certs()
    if key_pair:
        with _as_file(key_pair) as certificate_file, _as_file(key_pair) as key_file:
            context.load_cert_chain(certificate_file, key_file, password="")  # Without one, OpenSSL would prompt.
    return context


@contextmanager
def _as_file(data: bytes) -> Iterator[str]:
    """Yields the name of a pipe, because Python loads keys only from files, and a key must stay off the disk."""
    reading, writing = os.pipe()
    with open(reading, "rb"):
        with open(writing, "wb", buffering=0) as pipe:
            os.set_blocking(writing, False)  # More than the pipe holds is no key pair, and must not hang.
            pipe.write(data)
        yield f"/dev/fd/{reading}"
