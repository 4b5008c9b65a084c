"""What a member gains by joining: its lists' NDCG against that of the lists it could make alone."""

from typing import NotRequired, TypedDict

import numpy as np

from fedrec.compute.arrays import Array

# An interval needs this many users whose two lists score differently, or it misses too often.
FEWEST_USERS = 30


class Gain(TypedDict):
    """`gain` is joined over the better of alone and popularity, less 1. A figure that the held-out
    rows cannot give is None."""

    client: str
    users: int
    alone: float | None
    joined: float | None
    gain: float | None
    interval: list[float] | None
    popularity: float | None  # the NDCG of the member's own best sellers
    verdict: str
    at: int  # the length of the lists
    differing: int  # the users whose lists score differently
    partners: NotRequired[dict[str, float | None]]


def _verdict(interval: list[float] | None, uses_federation: bool) -> str:
    if not uses_federation:
        return "serves its own lists"
    if interval is None:
        return "too few users to tell"
    return "gains" if interval[0] > 0 else "loses" if interval[1] < 0 else "no gain shown"


def gain_of(
    client: str,
    joined: Array,
    own: Array,
    popular: Array,
    uses_federation: bool = True,
    at: int = 10,
) -> Gain:
    """From each user's NDCG. The interval is the delta method's, on the ratio's logarithm."""
    from scipy.special import stdtrit

    def mean(values: Array) -> float | None:
        return float(values.mean()) if len(values) else None

    gain, interval, alone = None, None, max(own, popular, key=np.sum)
    if alone.any():
        gain = float(joined.mean() / alone.mean() - 1)
    differing, hits = np.count_nonzero(joined - alone), min(map(np.count_nonzero, (alone, joined)))
    if differing >= FEWEST_USERS and hits > 2:
        error = np.std(joined / joined.mean() - alone / alone.mean(), ddof=1) / len(alone) ** 0.5
        # Few users carry the difference, and their spread is itself uncertain.
        half = stdtrit(min(differing, hits) / 3, 0.975) * error
        interval = (joined.mean() / alone.mean() * np.exp([-half, half]) - 1).tolist()
    return Gain(
        client=client,
        users=len(alone),
        alone=mean(own),
        joined=mean(joined),
        gain=gain,
        interval=interval,
        popularity=mean(popular),
        verdict=_verdict(interval, uses_federation),
        at=at,
        differing=int(differing),
    )
