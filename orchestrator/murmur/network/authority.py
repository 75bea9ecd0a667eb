"""The certificate authority of one sandbox, with which the gate stands in for the hosts whose requests it reads."""

import secrets
import ssl
import tempfile
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from murmur.network.hosts import LOCALHOST, LOCALHOST_ADDRESSES, as_address

LIFETIME = timedelta(days=397)  # the most that browsers accept
CLOCK_SKEW = timedelta(days=1)
KEPT_HOSTS = 256

_PEM = serialization.Encoding.PEM
_USAGES = ("digital_signature", "content_commitment", "key_encipherment", "data_encipherment", "key_agreement")
_OTHER_USAGES = ("key_cert_sign", "crl_sign", "encipher_only", "decipher_only")


class Authority:
    """Signs a certificate for each host. Its key is only ever in this process's memory."""

    def __init__(self) -> None:
        self._key, self._server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
        self._name = _name(f"mur session {secrets.token_hex(4)}")
        constraints = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._sign(self._name, self._key, [constraints, _usage("key_cert_sign", "crl_sign")], [])
        self.context_for = lru_cache(KEPT_HOSTS)(self._make_context)

    def _make_context(self, host: str) -> ssl.SSLContext:
        hosts = (LOCALHOST, *LOCALHOST_ADDRESSES) if host in (LOCALHOST, *LOCALHOST_ADDRESSES) else (host,)
        names = [x509.IPAddress(address) if (address := as_address(each)) else x509.DNSName(each) for each in hosts]
        certificate = self._sign(
            _name("mur gate"),  # a host's name may be too long for this field, and clients go by the other
            self._server_key,
            [x509.BasicConstraints(ca=False, path_length=None), _usage("digital_signature")],
            [x509.SubjectAlternativeName(names), x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])],
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        password = secrets.token_bytes(32)  # `ssl` reads a key only from a file
        encryption = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(
                certificate + self._server_key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, encryption)
            )
            context.load_cert_chain(file.name, password=password)
        return context

    def _sign(
        self,
        subject: x509.Name,
        key: ec.EllipticCurvePrivateKey,
        critical: list[x509.ExtensionType],
        others: list[x509.ExtensionType],
    ) -> bytes:
        start = datetime.now(UTC) - CLOCK_SKEW
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), start, start + LIFETIME
        )
        identifiers = [  # Python 3.13 requires them
            x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
        ]
        for extension in (*critical, *others, *identifiers):
            builder = builder.add_extension(extension, critical=extension in critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _usage(*granted: str) -> x509.KeyUsage:
    return x509.KeyUsage(**{name: name in granted for name in (*_USAGES, *_OTHER_USAGES)})
