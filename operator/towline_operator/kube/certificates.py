"""Makes and checks the certificates of the gateway."""

import contextlib
import ssl
import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from towline.protocol import tls

AUTHORITY_LIFETIME = timedelta(days=3650)
LIFETIME = timedelta(days=30)
_CLOCK_SKEW = timedelta(days=1)


@dataclass(frozen=True, repr=False)
class Certificate:
    """The three parts of a Secret of the type kubernetes.io/tls, in PEM."""

    certificate: str
    key: str
    authority: str

    def needs_renewal(self, now: float) -> bool:
        """Whether two thirds of its life have passed."""
        certificate = x509.load_pem_x509_certificate(self.certificate.encode())
        start, end = certificate.not_valid_before_utc.timestamp(), certificate.not_valid_after_utc.timestamp()
        return now >= start + (end - start) * 2 / 3

    def server_context(self, host: str) -> ssl.SSLContext:
        """Raises `ssl.SSLError` unless a worker that asks for `host` would accept it."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        with tempfile.NamedTemporaryFile("w") as file:  # `ssl` loads keys only from files
            file.write(f"{self.certificate}\n{self.key}")
            file.flush()
            # Without a password, an encrypted key would prompt.
            context.load_cert_chain(file.name, password="")
        _handshake(tls.client_context(self.authority), context, host)
        return context


def _handshake(client: ssl.SSLContext, server: ssl.SSLContext, host: str) -> None:
    up, down = ssl.MemoryBIO(), ssl.MemoryBIO()
    client_end = client.wrap_bio(down, up, server_hostname=host)
    server_end = server.wrap_bio(up, down, server_side=True)
    for end in (client_end, server_end) * 2:
        with contextlib.suppress(ssl.SSLWantReadError):
            end.do_handshake()
    client_end.do_handshake()


def new_authority(now: float) -> Certificate:
    key = ec.generate_private_key(ec.SECP256R1())
    # Each CA has a unique name, so that a worker that trusts two during a rotation can tell them apart.
    name = _name(f"Towline CA {x509.random_serial_number() % 16**12:012x}")
    usage = x509.KeyUsage(
        digital_signature=False,
        content_commitment=False,
        key_encipherment=False,
        data_encipherment=False,
        key_agreement=False,
        key_cert_sign=True,
        crl_sign=False,
        encipher_only=False,
        decipher_only=False,
    )
    certificate = _pem(
        _builder(name, name, key, now, AUTHORITY_LIFETIME)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(usage, critical=True)
        .sign(key, hashes.SHA256())
    )
    return Certificate(certificate, _key_pem(key), certificate)


def issue(authority: Certificate, host: str, now: float) -> Certificate:
    issuer = x509.load_pem_x509_certificate(authority.certificate.encode())
    signer = serialization.load_pem_private_key(authority.key.encode(), None)
    if not isinstance(signer, ec.EllipticCurvePrivateKey):
        raise ValueError("its key was not made by the operator")
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _builder(_name("Towline operator"), issuer.subject, key, now, LIFETIME)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), critical=False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), critical=False)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .sign(signer, hashes.SHA256())
    )
    return Certificate(_pem(certificate), _key_pem(key), authority.certificate)


def _builder(
    subject: x509.Name, issuer: x509.Name, key: ec.EllipticCurvePrivateKey, now: float, lifetime: timedelta
) -> x509.CertificateBuilder:
    moment = datetime.fromtimestamp(now, UTC)
    return (
        x509.CertificateBuilder(issuer, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(moment - _CLOCK_SKEW)
        .not_valid_after(moment + lifetime)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), critical=False)
    )


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, text)])


def _pem(certificate: x509.Certificate) -> str:
    return certificate.public_bytes(serialization.Encoding.PEM).decode()


def _key_pem(key: ec.EllipticCurvePrivateKey) -> str:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    ).decode()
