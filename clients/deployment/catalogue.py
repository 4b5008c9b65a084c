"""The server's catalogue, which a node fetches at its start to check its links."""

import json
import ssl
from http.client import HTTPException
from pathlib import Path
from urllib.request import Request, urlopen

from cryptography.hazmat.primitives.asymmetric import ec

from fedrec.data.catalogue import Catalogue
from fedrec.deployment.credentials import CATALOGUE_ROUTE, PROOF_HEADER, proof_of


def fetch_catalogue(
    address: str, certificate: Path, key: ec.EllipticCurvePrivateKey
) -> Catalogue | None:
    """None if the server is away, or has none."""
    request = Request(f"https://{address}{CATALOGUE_ROUTE}", headers={PROOF_HEADER: proof_of(key)})
    try:
        context = ssl.create_default_context(cafile=certificate)
        with urlopen(request, timeout=30, context=context) as answer:
            return Catalogue.from_json(json.load(answer))
    except (OSError, HTTPException, ValueError, TypeError):
        return None
