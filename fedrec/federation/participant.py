"""A client's four steps of secure aggregation (Bonawitz et al. 2017, honest-but-curious server).

Its secrets live in `memory` for one exchange. Each step can be taken once, and in order, so a mask
is never used twice and the two secrets of one client are never both given away.
"""

from typing import Any

from fedrec.compute.arrays import Array, Arrays
from fedrec.errors import FedrecError
from fedrec.federation import masking
from fedrec.federation.masking import SHARE_BYTES

Memory = dict[str, Any]


class ProtocolError(FedrecError):
    """The server asked for something that the protocol does not allow."""


def _advance(memory: Memory, exchange: str, step: int) -> None:
    if memory.get("exchange") != exchange or memory.get("step") != step - 1:
        raise ProtocolError("this step of secure aggregation is out of turn")
    memory["step"] = step


def _secret(memory: Memory, name: str) -> bytes:
    return bytes.fromhex(memory[name])


def _require_threshold(memory: Memory, present: int) -> None:
    if present < memory["threshold"]:
        raise ProtocolError("too few clients are left for secure aggregation")


def advertise(memory: Memory, exchange: str) -> list[str]:
    """Fresh secrets. Returns the public keys for sealing shares and for pairwise masks."""
    memory.clear()
    memory |= {"exchange": exchange, "step": 1}
    memory |= {name: masking.new_secret().hex() for name in ("sealing", "pairing", "own_mask")}
    keys = (masking.private_key(_secret(memory, name)) for name in ("sealing", "pairing"))
    return [masking.public_text(key) for key in keys]


def share(
    memory: Memory, exchange: str, me: str, keys: dict[str, list[str]], threshold: int
) -> dict[str, str]:
    """For each client, its sealed shares of this one's two masking secrets."""
    _advance(memory, exchange, 2)
    if not masking.lowest_threshold(len(keys)) <= threshold <= len(keys):
        raise ProtocolError("the threshold must be a majority of at least three clients")
    sealing = masking.private_key(_secret(memory, "sealing"))
    channels = {other: masking.agree(sealing, public[0]) for other, public in keys.items()}
    memory |= {"keys": keys, "threshold": threshold}
    memory["channels"] = {other: secret.hex() for other, secret in channels.items()}
    pairing, own_mask = (
        masking.split_secret(_secret(memory, name), threshold, len(keys))
        for name in ("pairing", "own_mask")
    )
    return {
        other: masking.seal(channels[other], pairing[n] + own_mask[n], f"{exchange}/{me}/{other}")
        for n, other in enumerate(keys)
    }


def mask(memory: Memory, exchange: str, me: str, sealed: dict[str, str], upload: Arrays) -> Array:
    """The upload under this client's own mask and one shared with each sender of `sealed`."""
    _advance(memory, exchange, 3)
    _require_threshold(memory, len(sealed))
    vector = masking.to_fixed_point(upload, len(sealed))
    masking.apply_mask(vector, _secret(memory, "own_mask"), exchange, add=True)
    pairing = masking.private_key(_secret(memory, "pairing"))
    for other in sealed.keys() - {me}:
        agreed = masking.agree(pairing, memory["keys"][other][1])
        masking.apply_mask(vector, agreed, exchange, add=int(me) < int(other))
    memory["sealed"] = sealed
    return vector


def reveal(memory: Memory, exchange: str, me: str, survivors: list[str]) -> dict[str, str]:
    """A share of each survivor's own mask, and of each lost client's pairing secret."""
    _advance(memory, exchange, 4)
    _require_threshold(memory, len(memory["sealed"].keys() & set(survivors)))
    shares = {}
    for other, sealed in memory["sealed"].items():
        channel = bytes.fromhex(memory["channels"][other])
        both = masking.unseal(channel, sealed, f"{exchange}/{other}/{me}")
        shares[other] = (both[SHARE_BYTES:] if other in survivors else both[:SHARE_BYTES]).hex()
    memory.clear()
    return shares
