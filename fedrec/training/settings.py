"""FedAvg's hyperparameters."""

from typing import Literal

from fedrec.settings import Settings, setting
from fedrec.training.strategy import BaseStrategy


class FedAvgSettings(BaseStrategy.Settings):
    engine: Literal["native", "keras"] = setting(
        "native", "What trains SVD++: a Numba kernel, or Keras."
    )
    learning_rate: float | None = setting(
        0.025, "Local learning rate in round 1. A Keras model's default is its own.", gt=0
    )
    decay: float = setting(0.98, "Learning rate decay: the factor after each round.", gt=0, le=1)
    penalty: float = setting(0.05, "L2 regularisation, applied for each rating.", ge=0)
    local_epochs: int = setting(1, "Passes over a client's rows in a round.", ge=1)
    server_optimizer: Literal["plain", "momentum", "adam"] = setting(
        "plain", "What the server does with the mean update: FedAvg, FedAvgM or FedAdam."
    )
    server_rate: float | None = setting(None, "Server learning rate. Default: 1; adam 0.01.", gt=0)
    momentum: float | None = setting(None, "Server momentum. Default: 0.7; adam 0.5.", ge=0, lt=1)
    proximal: float = setting(0.0, "FedProx's mu: the weight of the proximal term.", ge=0)
    fraction: float = setting(1.0, "Share of clients sampled in a round.", gt=0, le=1)
    dropout: float = setting(
        0.0, "Client dropout: the chance that a sampled one is absent.", ge=0, lt=1
    )
    upload_bits: int | None = setting(
        None, "Quantise each uploaded number to this many bits. Default: 32.", ge=2, le=32
    )
    aggregate: Literal["sum", "clipped", "median"] = setting(
        "sum", "A defence: bound each client's change to an item, or take Flower's FedMedian."
    )

    @classmethod
    def within(cls, settings: Settings) -> "FedAvgSettings":
        return cls.of(
            {k: v for k, v in (settings.model_extra or {}).items() if k in cls.model_fields}
        )
