"""The server's step from the clients' mean change: plain FedAvg, FedAvgM or FedAdam."""

import numpy as np

from fedrec.compute.arrays import Array, Arrays
from fedrec.training.settings import FedAvgSettings

SERVER_RATE = {"plain": 1.0, "momentum": 1.0, "adam": 0.01}
MOMENTUM = {"plain": 0.0, "momentum": 0.7, "adam": 0.5}
ADAM_MEMORY = 0.99
ADAM_FLOOR = 1e-3


def server_step(settings: FedAvgSettings, name: str, change: Array, memory: Arrays) -> Array:
    """`memory` keeps the optimiser's moments from round to round."""
    kind = settings.server_optimizer
    rate = settings.server_rate or SERVER_RATE[kind]
    momentum = MOMENTUM[kind] if settings.momentum is None else settings.momentum
    step = change = change.astype(np.float32, copy=False)
    if kind != "plain":
        step = memory[f"velocity/{name}"] = momentum * memory.get(f"velocity/{name}", 0.0) + change
    if kind == "adam":
        power = ADAM_MEMORY * memory.get(f"power/{name}", 0.0)
        power = memory[f"power/{name}"] = power + (1 - ADAM_MEMORY) * np.square(change)
        step = (1 - momentum) * step / (np.sqrt(power) + ADAM_FLOOR)
    return step if rate == 1 else rate * step
