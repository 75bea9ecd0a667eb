"""The host's private certificate authorities, for networks that re-sign TLS or have their own."""

import os
import re
import ssl
from pathlib import Path

from murmur.errors import Notice, Notify

BUNDLE_PATH = "/etc/murmur-ca-bundle.pem"
VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
)

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def certificates_in(pem: bytes) -> list[bytes]:
    return _CERTIFICATE.findall(pem)


def host_bundle(notify: Notify) -> bytes | None:
    """A PEM bundle of the certificates that the host's variables name, and its system's.

    A key that lies beside them is never included. Returns None when no variable is set: the image's own then apply.
    """
    named = {os.environ[name]: name for name in VARIABLES if os.environ.get(name)}
    system = next(filter(os.path.isfile, (*_SYSTEM_BUNDLES, ssl.get_default_verify_paths().openssl_cafile)), None)
    certificates = []
    for path in dict.fromkeys([*named, *([system] if named and system else [])]):
        try:
            certificates += certificates_in(Path(path).read_bytes())
        except OSError as error:
            notify(Notice("warning", f"{named.get(path, 'the system')} names {path}: {error.strerror}"))
    return b"".join(each + b"\n" for each in dict.fromkeys(certificates)) or None
