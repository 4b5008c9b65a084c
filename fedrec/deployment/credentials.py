"""The server's certificates and the nodes' keys."""

import base64
import hashlib
import ipaddress
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

from cryptography import x509
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
    load_pem_private_key,
    load_ssh_private_key,
    load_ssh_public_key,
)

from fedrec.errors import FedrecError
from fedrec.store.files import write_text

OWNER_ONLY = 0o600
AUTHORITY = "fedrec CA"
VALID = timedelta(days=365)
CATALOGUE_ROUTE, PROOF_HEADER, PROOF_SECONDS = "/v1/fleet/catalogue", "flwr-fedrec-proof", 300
SIGNATURE = ec.ECDSA(hashes.SHA256())


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey,
    extensions: list[tuple[x509.ExtensionType, bool]],
) -> str:  # fmt: skip
    subject, issuer = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, n)]) for n in (name, AUTHORITY)
    )
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(hours=1),
        now + VALID * (10 if name == AUTHORITY else 1),
    )
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    )
    for extension, critical in (*extensions, *((each, False) for each in identifiers)):
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def _write_key(path: Path, key: ec.EllipticCurvePrivateKey, form: PrivateFormat) -> None:
    write_text(path, key.private_bytes(Encoding.PEM, form, NoEncryption()).decode(), OWNER_ONLY)


def identity_of(key: ec.EllipticCurvePublicKey) -> str:
    """The one spelling of a node's public key."""
    return key.public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def parse_identity(text: bytes) -> str | None:
    try:
        key = load_ssh_public_key(text)
    except (ValueError, UnsupportedAlgorithm, NotImplementedError):
        return None
    return identity_of(key) if isinstance(key, ec.EllipticCurvePublicKey) else None


def _digest(identities: Iterable[str]) -> bytes:
    keys = (base64.b64decode(identity.split()[1]) for identity in sorted(identities))
    return hashlib.sha256(b"".join(keys)).digest()


def fingerprint(*identities: str) -> str:
    """Of a set of keys. For one key, it is what `ssh-keygen -l` prints."""
    return "SHA256:" + base64.b64encode(_digest(identities)).decode().rstrip("=")


def file_name(*identities: str) -> str:
    return _digest(identities).hex()[:32]


def write_node_key(home: Path) -> str:
    """Returns the public key, which is all that the server's owner needs."""
    key = ec.generate_private_key(ec.SECP384R1())
    _write_key(home / "node.key", key, PrivateFormat.OpenSSH)
    write_text(home / "node.pub", public := identity_of(key.public_key()))
    return public


def read_node_key(path: Path) -> ec.EllipticCurvePrivateKey:
    if not path.exists():
        raise FedrecError(
            f"{path.parent} has no key. Make one with `fedrec federation keygen {path.parent}`."
        )
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):
        key = load_ssh_private_key(path.read_bytes(), None)
        if isinstance(key, ec.EllipticCurvePrivateKey):
            return key
    raise FedrecError(f"{path} is not a node's key. Restore the one that `keygen` wrote.")


def read_public_key(path: Path) -> str:
    if identity := parse_identity(path.read_bytes()):
        return identity
    raise FedrecError(f"{path} is not a node's public key. Give the node.pub that `keygen` wrote.")


def proof_of(key: ec.EllipticCurvePrivateKey) -> str:
    """That the sender holds this key just now."""
    statement = f"catalogue {time.time():.0f}"
    return f"{statement} {key.sign(statement.encode(), SIGNATURE).hex()}"


def is_proof(proof: str, identities: Iterable[str]) -> bool:
    statement, _, signature = proof.rpartition(" ")
    for identity in identities:
        key: Any = load_ssh_public_key(identity.encode())
        with suppress(InvalidSignature, ValueError):
            key.verify(bytes.fromhex(signature), statement.encode(), SIGNATURE)
            return abs(time.time() - int(statement.removeprefix("catalogue "))) < PROOF_SECONDS
    return False


def write_public_keys(folder: Path, identities: Iterable[str]) -> None:
    for identity in identities:
        write_text(folder / f"{file_name(identity)}.pub", identity)


def expiry(certificate: Path) -> datetime:
    return x509.load_pem_x509_certificate(certificate.read_bytes()).not_valid_after_utc


def write_certificates(server: Path, host: str) -> bool:
    """A new server certificate. Says whether it took a new authority, which the nodes then need."""
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host.encode("idna").decode())
    is_new = (
        not (server / "ca.key").exists() or expiry(server / "ca.crt") < datetime.now(UTC) + VALID
    )
    if is_new:
        key = ec.generate_private_key(ec.SECP256R1())
        only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        extensions = [(x509.BasicConstraints(True, 0), True), (only_signs, True)]
        _write_key(server / "ca.key", key, PrivateFormat.PKCS8)
        write_text(server / "ca.crt", _certificate(AUTHORITY, key, key, extensions))
    authority: Any = load_pem_private_key((server / "ca.key").read_bytes(), None)
    key = ec.generate_private_key(ec.SECP256R1())
    names = x509.SubjectAlternativeName(
        [address, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    )
    _write_key(server / "server.key", key, PrivateFormat.PKCS8)
    write_text(
        server / "server.crt", _certificate("fedrec server", key, authority, [(names, False)])
    )
    return is_new
