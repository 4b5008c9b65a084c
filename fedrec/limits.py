"""Sizes past which input is refused. All are far above real use."""

import resource
from pathlib import Path

from fedrec.errors import FedrecError

FILE_BYTES = 2 * 2**30
UNPACKED_BYTES = 2 * 2**30
SPREADSHEET_BYTES = 512 * 2**20  # unpacked; Excel's last row comes well before this
LINE_BYTES = 2**20
ID_CHARACTERS = 256
TITLE_CHARACTERS = 1000  # of an item that is added live
CATALOGUE_ITEMS = 500_000
FACTORS = 512
RANK = 2048
MESSAGE_BYTES = 2**30  # Flower's wire format ends at 2 GiB
FORMULA_NODES = 255
# Not refused: past this many items, a simulation saves memory by doing less at a time.
LARGE_CATALOGUE = 50_000
KEEP = 7  # nightly runs, by default
FEWEST_MEMBERS = 3  # of two, each can subtract its own upload from the total
FEWEST_PEOPLE = 5  # on whom a figure that is shown may rest


def require_within(amount: float, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise FedrecError(f"{what} is over the limit of {limit:,}. {remedy}")


def memory_bytes() -> int:
    """What this process may use: the machine's memory, or a lower cap on it or its container."""
    import psutil

    used, caps = psutil.Process().memory_info(), [psutil.virtual_memory().total]
    # These two caps also count what is mapped and not in use, such as libraries and stacks.
    mapped = {resource.RLIMIT_AS: used.vms, resource.RLIMIT_DATA: getattr(used, "data", 0)}
    for kind, size in mapped.items():
        if (cap := resource.getrlimit(kind)[0]) > 0:
            caps.append(cap - max(size - used.rss, 0))
    container = Path("/sys/fs/cgroup/memory.max")
    if container.exists() and (text := container.read_text().strip()).isdecimal():
        caps.append(int(text))
    return int(min(caps))
