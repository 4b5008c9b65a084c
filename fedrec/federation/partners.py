"""A node's own key and its partners' public keys, by which it knows who made a masking key."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec

ALGORITHM = ec.ECDSA(hashes.SHA256())


def _message(exchange: str, keys: list[str]) -> bytes:
    return json.dumps(["fedrec masking keys", exchange, *keys]).encode()


@dataclass(frozen=True)
class Partners:
    own: Any = None
    pinned: list[Any] | None = None  # None: it masks with whoever the server names

    def signed(self, exchange: str, keys: list[str]) -> list[str]:
        return (
            [*keys, self.own.sign(_message(exchange, keys), ALGORITHM).hex()] if self.own else keys
        )

    def made_all(self, exchange: str, advertised: list[list[str]]) -> bool:
        """Whether each pair of keys was signed for this exchange by another of the pinned keys."""
        if self.pinned is None:
            return True
        unused = list(self.pinned)
        for keys in advertised:
            for signer in unused:
                with suppress(InvalidSignature, IndexError, ValueError):
                    signer.verify(bytes.fromhex(keys[2]), _message(exchange, keys[:2]), ALGORITHM)
                    unused.remove(signer)
                    break
            else:
                return False
        return True
