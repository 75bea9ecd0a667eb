"""The certificate authorities that a sandbox trusts, and those that the gate trusts on its behalf."""

import os
import re
import ssl
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from murmur.errors import Notice, Notify

BUNDLE_PATH = "/etc/murmur-ca-bundle.pem"
VARIABLES = (
    "SSL_CERT_FILE",
    "REQUESTS_CA_BUNDLE",
    "CURL_CA_BUNDLE",
    "NODE_EXTRA_CA_CERTS",
    "GIT_SSL_CAINFO",
    "NPM_CONFIG_CAFILE",  # a `cafile` in an image's npmrc would overrule Node's own variable
    "PIP_CERT",
    "CARGO_HTTP_CAINFO",
    "DENO_CERT",
)

_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----")
_SYSTEM_BUNDLES = ("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt", "/etc/ssl/cert.pem")


def certificates_in(pem: bytes) -> list[bytes]:
    return _CERTIFICATE.findall(pem)


class Trust:
    """One sandbox's trust: the host's authorities and, if its gate `opens_tls`, one of its own."""

    def __init__(self, notify: Notify, *, opens_tls: bool) -> None:
        self._notify = notify
        self.opens_tls = opens_tls
        if opens_tls:
            from murmur.network.authority import Authority  # slow to load

            self._authority = Authority()

    @property
    def bundle(self) -> bytes | None:
        """The PEM bundle for the sandbox. None means that its image's own will do."""
        if self.opens_tls:
            return self._authority.certificate + self._hosts_bundle
        return (self._hosts_bundle or None) if any(map(os.environ.get, VARIABLES)) else None

    def context_for(self, host: str) -> ssl.SSLContext:
        """The context with which the gate stands in for a host."""
        return self._authority.context_for(host)

    @cached_property
    def client_context(self) -> ssl.SSLContext:
        """The context with which the gate verifies the real server. It does not trust the sandbox's own authority."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as curl does, for a bundle that holds no root
        context.set_alpn_protocols(["http/1.1"])
        for certificate in certificates_in(self._hosts_bundle):
            with suppress(ssl.SSLError):  # one that is damaged
                context.load_verify_locations(cadata=certificate.decode())
        return context

    @cached_property
    def _hosts_bundle(self) -> bytes:
        """The certificates that the host's variables name, and its system's. A key beside them is never included."""
        named = {os.environ[name]: name for name in VARIABLES if os.environ.get(name)}
        system = next(filter(os.path.isfile, _SYSTEM_BUNDLES), None) or ssl.get_default_verify_paths().openssl_cafile
        certificates = []
        for path in dict.fromkeys([*named, *filter(os.path.isfile, [system])]):
            try:
                certificates += certificates_in(Path(path).read_bytes())
            except OSError as error:
                self._notify(Notice("warning", f"{named.get(path, 'the system')} names {path}: {error.strerror}"))
        return b"".join(each + b"\n" for each in dict.fromkeys(certificates))
