"""`--upload-bits`. Under masks all clients need one range, from the sum of their last ones."""

from typing import Any

import numpy as np

from fedrec.compute.arrays import Arrays
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Total
from fedrec.settings import Settings
from fedrec.training.state import State


def request(
    bits: int, settings: Settings, number: int, state: State, names: list[str]
) -> dict[str, Any]:
    """What a round's request says of rounding."""
    if bits == 32:
        return {}
    # At first: a change of 2, times an average client's weight.
    first = np.full(len(names), 2.0 * state.model["counts"].sum() / settings.clients)
    bounds = dict(zip(names, state.memory.get("ranges", first).tolist(), strict=True))
    seed = (settings.seed + 7919 * number) % 2**63
    return {"packing": {"bits": bits, "bounds": bounds, "seed": seed}, "ranges": settings.secure}


def with_ranges(upload: Arrays, names: list[str], request: Packet) -> Arrays:
    """On a client: add the largest change of each array, if the server asks."""
    if not request.config.get("ranges"):
        return upload
    largest = [np.abs(upload[name]).max(initial=0) for name in names]
    return upload | {"ranges": np.array(largest, np.float64)}


def keep_ranges(total: Total, state: State) -> None:
    if "ranges" in total.sums:
        state.memory["ranges"] = np.maximum(total["ranges"] * min(1, 4 / len(total.members)), 1e-6)
