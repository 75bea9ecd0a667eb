"""The proxy and the certificates for Java, which reads neither the proxy variables nor a PEM bundle."""

import hashlib
import ssl
import struct
from contextlib import suppress

from murmur.network.loopback import PROXY_PORT, RELAY_ADDRESS
from murmur.network.trust import certificates_in

OPTIONS_VARIABLE = "JAVA_TOOL_OPTIONS"
TRUST_STORE_PATH = "/etc/murmur-ca-bundle.jks"

_JKS_MAGIC, _JKS_VERSION, _TRUSTED_CERTIFICATE = 0xFEEDFEED, 2, 2
_DIGEST_PREFIX = "changeit".encode("utf-16-be") + b"Mighty Aphrodite"  # Java's usual password, and the format's salt


def java_options(trust_store: str | None) -> str:
    """The system properties that send a JVM through the relay, and point it at a trust store."""
    properties = {
        **{f"{scheme}.proxyHost": str(RELAY_ADDRESS) for scheme in ("http", "https")},
        **{f"{scheme}.proxyPort": str(PROXY_PORT) for scheme in ("http", "https")},
        "aether.connector.http.useSystemProperties": "true",  # or Maven 3.9 ignores those above
        **({"javax.net.ssl.trustStore": trust_store} if trust_store else {}),
    }
    return " ".join(f"-D{name}={value}" for name, value in properties.items())


def trust_store(bundle: bytes) -> bytes:
    """A PEM bundle as a JKS file. Every Java reads that, and unlike PKCS #12 it needs no certificate to be parsed."""
    certificates = []
    for each in certificates_in(bundle):
        with suppress(ValueError):  # one that is cut short
            certificates.append(ssl.PEM_cert_to_DER_cert(each.decode()))
    parts = [struct.pack(">III", _JKS_MAGIC, _JKS_VERSION, len(certificates))]
    for index, certificate in enumerate(certificates):
        alias, created = b"%06d" % index, 0
        parts += [struct.pack(">IH6sQH5s", _TRUSTED_CERTIFICATE, len(alias), alias, created, 5, b"X.509")]
        parts += [struct.pack(">I", len(certificate)), certificate]
    store = b"".join(parts)
    return store + hashlib.sha1(_DIGEST_PREFIX + store, usedforsecurity=False).digest()
