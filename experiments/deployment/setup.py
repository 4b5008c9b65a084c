"""Certificates, keys and configuration: a folder for the server and one for each node."""

import ipaddress
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    PublicFormat,
)

from fedrec.errors import FedrecError
from fedrec.store.files import write_json, write_text
from fedrec.store.run import RunFolder

OWNER_ONLY = 0o600
VALID = timedelta(days=365)


def _certificate(
    name: str, key: ec.EllipticCurvePrivateKey, signer: ec.EllipticCurvePrivateKey,
    extensions: list[tuple[x509.ExtensionType, bool]],
) -> str:  # fmt: skip
    subject, issuer = (
        x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, n)]) for n in (name, "fedrec CA")
    )
    now = datetime.now(UTC)
    builder = x509.CertificateBuilder(
        issuer,
        subject,
        key.public_key(),
        x509.random_serial_number(),
        now - timedelta(hours=1),
        now + VALID,
    )
    identifiers = (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
    )
    for extension, critical in (*extensions, *((each, False) for each in identifiers)):
        builder = builder.add_extension(extension, critical)
    return builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM).decode()


def write_node_key(path: Path) -> str:
    """Returns the public key."""
    key = ec.generate_private_key(ec.SECP384R1())
    write_text(
        path,
        key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode(),
        OWNER_ONLY,
    )
    return key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()


def initialise(folder: Path, nodes: int, host: str, port: int, data: list[Path]) -> None:
    """The authority's key is never saved, so nothing else can be signed with it."""
    if RunFolder(folder).holds_something():
        raise FedrecError(
            f"{folder} is not empty, and its keys would be lost. Choose another folder."
        )
    if missing := [path for path in data if not path.exists()]:
        raise FedrecError(f"{missing[0]} does not exist. Check --data.")
    try:
        address: x509.GeneralName = x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        address = x509.DNSName(host.encode("idna").decode())
    authority, server_key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    only_signs = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
    root = _certificate(
        "fedrec CA",
        authority,
        authority,
        [(x509.BasicConstraints(True, 0), True), (only_signs, True)],
    )
    names = x509.SubjectAlternativeName(
        [address, x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]
    )
    server, homes = folder / "server", [folder / f"node-{n}" for n in range(nodes)]
    for home in (server, *homes):
        home.mkdir(0o700, parents=True)
        write_text(home / "ca.crt", root)
    write_text(
        server / "server.crt",
        _certificate("fedrec server", server_key, authority, [(names, False)]),
    )
    secret = server_key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
    write_text(server / "server.key", secret.decode(), OWNER_ONLY)
    write_json(server / "server.json", {"host": host, "port": port, "nodes": nodes})
    for n, home in enumerate(homes):
        write_text(server / "nodes" / f"{n}.pub", write_node_key(home / "node.key"))
        path = str(data[n].resolve()) if data else "ratings.csv"
        config = {
            "partition-id": n,
            "num-partitions": nodes,
            "data-path": path,
            "runs-path": "runs",
        }
        write_json(home / "node.json", {"superlink": f"{host}:{port}", "config": config})


def deal_sample(folder: Path, nodes: int) -> None:
    """For a trial: each node gets its users' part of the sample, and the server the catalogue."""
    import pandas as pd

    from fedrec.data.sources import locate

    source = locate("sample")
    ratings = pd.read_csv(source.ratings.path)
    for n in range(nodes):
        own = ratings[(ratings.userId - 1) % nodes == n]
        write_text(folder / f"node-{n}" / "ratings.csv", own.to_csv(index=False), OWNER_ONLY)
    if source.items:
        write_text(
            folder / "server" / "items.csv", pd.read_csv(source.items.path).to_csv(index=False)
        )
