"""Sizes past which input is refused. All are far above real use."""

from fedrec.errors import FedrecError

FILE_BYTES = 2 * 2**30
UNPACKED_BYTES = 2 * 2**30
SPREADSHEET_BYTES = 512 * 2**20  # unpacked; Excel's last row comes well before this
LINE_BYTES = 2**20
ID_CHARACTERS = 256
CATALOGUE_ITEMS = 500_000
FACTORS = 512
MESSAGE_BYTES = 2**30  # Flower's wire format ends at 2 GiB
FORMULA_NODES = 255


def require_within(amount: float, limit: int, what: str, remedy: str) -> None:
    if amount > limit:
        raise FedrecError(f"{what} is over the limit of {limit:,}. {remedy}")
