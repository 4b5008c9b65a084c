"""The primitives of secure aggregation (Bonawitz et al. 2017): keys, masks, shares."""

import math
import os
import secrets
from functools import lru_cache

import numpy as np
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from fedrec.compute.arrays import Array, blocks

SECRET_BYTES = 16  # as strong as X25519
SHARE_BYTES = 17
PRIME = 2**130 - 5
FEWEST_CLIENTS = 3
_CHUNK_WORDS = 2**15
_ZEROS = bytes(8 * _CHUNK_WORDS)


def lowest_threshold(clients: int) -> int:
    """A majority, so that no two disjoint groups can each unmask one of a client's two masks."""
    return max(FEWEST_CLIENTS, clients // 2 + 1)


def new_secret() -> bytes:
    return os.urandom(SECRET_BYTES)


def derive(secret: bytes, purpose: str) -> bytes:
    return HKDF(hashes.SHA256(), 32, None, f"fedrec/{purpose}".encode()).derive(secret)


def private_key(secret: bytes) -> X25519PrivateKey:
    return X25519PrivateKey.from_private_bytes(derive(secret, "x25519"))


def public_text(key: X25519PrivateKey) -> str:
    return key.public_key().public_bytes_raw().hex()


def agree(key: X25519PrivateKey, public: str) -> bytes:
    return key.exchange(X25519PublicKey.from_public_bytes(bytes.fromhex(public)))


def apply_mask(vector: Array, secret: bytes, exchange: str, add: bool) -> None:
    """Add or subtract an AES-CTR key stream, a cache-sized piece at a time."""
    key = derive(secret, f"mask/{exchange}")
    stream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()
    buffer = bytearray(len(_ZEROS) + 16)
    words = np.frombuffer(buffer, "<u8", _CHUNK_WORDS)
    combine = np.add if add else np.subtract
    for span in blocks(len(vector), _CHUNK_WORDS):
        piece = vector[span]
        stream.update_into(memoryview(_ZEROS)[: 8 * len(piece)], buffer)
        combine(piece, words[: len(piece)], out=piece)


def seal(secret: bytes, message: bytes, route: str) -> str:
    """The route is part of the key, so each key seals one message and a fixed nonce is safe."""
    return AESGCM(derive(secret, f"seal/{route}")).encrypt(bytes(12), message, None).hex()


def unseal(secret: bytes, sealed: str, route: str) -> bytes:
    return AESGCM(derive(secret, f"seal/{route}")).decrypt(bytes(12), bytes.fromhex(sealed), None)


def tag(secret: bytes, message: str) -> str:
    """It shows the other end of a channel who said this."""
    return derive(secret, f"tag/{message}").hex()


def split_secret(secret: bytes, threshold: int, holders: int) -> list[bytes]:
    """Shamir's scheme: points on a random polynomial whose value at 0 is the secret."""
    coefficients = [
        *(secrets.randbelow(PRIME) for _ in range(threshold - 1)),
        int.from_bytes(secret),
    ]
    shares = []
    for point in range(1, holders + 1):
        value = 0
        for coefficient in coefficients:
            value = (value * point + coefficient) % PRIME
        shares.append(value.to_bytes(SHARE_BYTES))
    return shares


@lru_cache(maxsize=8)
def _lagrange(points: tuple[int, ...]) -> list[int]:
    """All of an exchange's secrets come from the same holders, so this is worked out once."""
    return [
        math.prod(o for o in points if o != p)
        * pow(math.prod(o - p for o in points if o != p), -1, PRIME)
        for p in points
    ]


def join_secret(shares: dict[int, bytes]) -> bytes:
    """`shares` by their holder's place in the list that `split_secret` gave."""
    weights = _lagrange(tuple(place + 1 for place in shares))
    value = sum(
        w * int.from_bytes(share) for w, share in zip(weights, shares.values(), strict=True)
    )
    return (value % PRIME).to_bytes(SHARE_BYTES)[-SECRET_BYTES:]
