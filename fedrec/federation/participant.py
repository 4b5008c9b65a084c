"""A client's steps of secure aggregation (Bonawitz et al. 2017, with their consistency round).

Its secrets live in `memory` for one exchange. Each step can be taken once, and in order, so a mask
is never used twice and the two secrets of one client are never both given away.
"""

from hmac import compare_digest
from typing import Any

from cryptography.exceptions import InvalidTag

from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.federation import masking
from fedrec.federation.masking import SHARE_BYTES
from fedrec.federation.partners import Partners
from fedrec.federation.protocol import digest_of

Memory = dict[str, Any]
ANYONE = Partners()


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


def _public_keys(memory: Memory) -> list[str]:
    keys = (masking.private_key(_secret(memory, name)) for name in ("sealing", "pairing"))
    return [masking.public_text(key) for key in keys]


def _channel(memory: Memory, other: str) -> bytes:
    return bytes.fromhex(memory["channels"][other])


def advertise(memory: Memory, exchange: str, partners: Partners = ANYONE) -> list[str]:
    """Fresh secrets. Returns the public keys for sealing shares and for pairwise masks."""
    memory.clear()
    memory |= {"exchange": exchange, "step": 1}
    memory |= {name: masking.new_secret().hex() for name in ("sealing", "pairing", "own_mask")}
    return partners.signed(exchange, _public_keys(memory))


def share(
    memory: Memory,
    exchange: str,
    me: str,
    keys: dict[str, list[str]],
    threshold: int,
    partners: Partners = ANYONE,
) -> dict[str, str]:
    """For each client, its sealed shares of this one's two masking secrets."""
    _advance(memory, exchange, 2)
    if not masking.lowest_threshold(len(keys)) <= threshold <= len(keys):
        raise ProtocolError("the threshold must be a majority of at least three clients")
    public = {key for each in keys.values() for key in each[:2]}
    if keys.get(me, [])[:2] != _public_keys(memory) or len(public) < 2 * len(keys):
        raise ProtocolError("the list of keys lacks this node's, or holds one twice")
    if not partners.made_all(exchange, list(keys.values())):
        raise ProtocolError("a participant is not among this node's partner-keys")
    sealing = masking.private_key(_secret(memory, "sealing"))
    memory |= {"me": me, "keys": keys, "threshold": threshold}
    memory["roster"] = roster = digest_of([exchange, list(keys.items()), threshold])
    memory["channels"] = {
        other: masking.agree(sealing, own[0]).hex() for other, own in keys.items()
    }
    pairing, own_mask = (
        masking.split_secret(_secret(memory, name), threshold, len(keys))
        for name in ("pairing", "own_mask")
    )
    return {
        other: masking.seal(
            _channel(memory, other), pairing[n] + own_mask[n], f"{roster}/{me}/{other}"
        )
        for n, other in enumerate(keys)
    }


def mask(memory: Memory, exchange: str, sealed: dict[str, str], vector: Array, asked: str) -> str:
    """Put the vector under this client's own mask and one shared with each sender of `sealed`.

    `asked` is a digest of all that the upload was computed from, but for the client's data. The
    pairwise masks depend on it and on who takes part, so they cancel only if all agree. Returns
    the digest of both.
    """
    _advance(memory, exchange, 3)
    _require_threshold(memory, len(sealed))
    me, roster = memory["me"], memory["roster"]
    try:
        memory["shares"] = {
            other: masking.unseal(
                _channel(memory, other), sealed[other], f"{roster}/{other}/{me}"
            ).hex()
            for other in {me, *sealed}
        }
    except (InvalidTag, KeyError, ValueError):
        raise ProtocolError("the clients were not all given the same list of keys") from None
    memory["binding"] = binding = digest_of([roster, sorted(sealed), asked])
    masking.apply_mask(vector, _secret(memory, "own_mask"), exchange, add=True)
    pairing = masking.private_key(_secret(memory, "pairing"))
    for other in sealed.keys() - {me}:
        agreed = masking.agree(pairing, memory["keys"][other][1])
        masking.apply_mask(vector, agreed, binding, add=int(me) < int(other))
    return binding


def _tag(memory: Memory, partner: str, sender: str, survivors: list[str]) -> str:
    said = digest_of([memory["binding"], sorted(survivors), sender])
    return masking.tag(_channel(memory, partner), said)


def confirm(memory: Memory, exchange: str, survivors: list[str]) -> dict[str, str]:
    """Tell each survivor who this client believes has survived. It can do so only once."""
    if (memory.get("exchange"), memory.get("step")) != (exchange, 3) or "survivors" in memory:
        raise ProtocolError("this step of secure aggregation is out of turn")
    if memory["me"] not in survivors or not set(survivors) <= memory["shares"].keys():
        raise ProtocolError("the survivors are not among those who took part")
    memory["survivors"] = sorted(survivors)
    return {other: _tag(memory, other, memory["me"], survivors) for other in survivors}


def reveal(
    memory: Memory, exchange: str, survivors: list[str], confirmed: dict[str, str]
) -> dict[str, str]:
    """A share of each survivor's own mask, and of each lost client's pairing secret.

    A client counts as lost only if a majority has `confirmed` the same survivors.
    """
    _advance(memory, exchange, 4)
    shares = memory["shares"]
    if set(survivors) != shares.keys() or "survivors" in memory:
        agreeing = [
            other
            for other in memory.get("survivors", ())
            if compare_digest(confirmed.get(other, ""), _tag(memory, other, other, survivors))
        ]
        if memory.get("survivors") != sorted(survivors) or len(agreeing) < memory["threshold"]:
            raise ProtocolError("too few clients agree on who has dropped out")
    memory.clear()
    digits = 2 * SHARE_BYTES
    return {o: both[digits:] if o in survivors else both[:digits] for o, both in shares.items()}
