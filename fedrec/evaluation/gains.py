"""What a member gains by joining: its lists' NDCG against that of the lists it could make alone."""

from typing import NotRequired, TypedDict

import numpy as np

from fedrec.compute.arrays import Array


class Gain(TypedDict):
    """`gain` is joined / alone - 1. A figure that the held-out rows cannot give is None."""

    client: str
    users: int
    alone: float | None
    joined: float | None
    gain: float | None
    interval: list[float] | None
    popularity: float | None  # the NDCG of the member's own best sellers
    partners: NotRequired[dict[str, float | None]]


def gain_of(client: str, joined: Array, alone: Array, popular: Array) -> Gain:
    """From each user's NDCG. The interval is the delta method's, on the ratio's logarithm."""
    from scipy.special import stdtrit

    def mean(values: Array) -> float | None:
        return float(values.mean()) if len(values) else None

    gain = interval = None
    if alone.any():
        gain = float(joined.mean() / alone.mean() - 1)
    if alone.any() and joined.any() and len(alone) > 1:
        error = np.std(joined / joined.mean() - alone / alone.mean(), ddof=1) / len(alone) ** 0.5
        half = stdtrit(len(alone) - 1, 0.975) * error
        interval = (joined.mean() / alone.mean() * np.exp([-half, half]) - 1).tolist()
    return Gain(
        client=client,
        users=len(alone),
        alone=mean(alone),
        joined=mean(joined),
        gain=gain,
        interval=interval,
        popularity=mean(popular),
    )
