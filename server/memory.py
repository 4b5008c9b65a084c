"""What a run will need of memory, worked out before anything large is allocated."""

from collections.abc import Callable

from fedrec import limits
from fedrec.errors import FedrecError
from fedrec.graph.build import graph_bytes, rank_of
from fedrec.settings import Settings
from fedrec.strategies import strategy_named
from server.enrolment import Public

PROGRAM_BYTES = 600e6
# The request, the total, an upload, its message, and one to spare. Masking doubles the width.
COPIES = {False: 5, True: 14}


def require_memory(settings: Settings, public: Public) -> None:
    items, available = len(public.catalogue), limits.memory_bytes()

    def training(factors: int) -> float:
        upload = 4 * strategy_named(settings.strategy).upload_cells(factors)
        if upload * items * (1 + settings.secure) > limits.MESSAGE_BYTES:
            return float("inf")
        return upload * (items * COPIES[settings.secure] + 2 * public.users / settings.clients)

    def check(flag: str, value: int, need: Callable[[int], float], otherwise: str) -> None:
        if PROGRAM_BYTES + need(value) <= available:
            return
        fitting = next((n for n in range(value, 0, -1) if PROGRAM_BYTES + need(n) <= available), 0)
        cause = (
            f"about {(PROGRAM_BYTES + need(value)) / 1e9:.1f} GB of memory, and has "
            f"{available / 1e9:.1f}"
            if need(value) < float("inf")
            else f"uploads over the limit of {limits.MESSAGE_BYTES:,} bytes"
        )
        remedy = f"{flag} {fitting} would fit" if fitting else otherwise
        raise FedrecError(
            f"With {items:,} items and {flag} {value}, this run needs {cause}. {remedy}."
        )

    if public.scale:
        check("--factors", settings.factors, training, "Leave out the rarest items")
    if settings.lists != "off":
        check(
            "--rank", rank_of(settings, items),
            lambda rank: graph_bytes(settings.changed(rank=rank), items),
            "Give --lists low-rank or --lists off",
        )  # fmt: skip
