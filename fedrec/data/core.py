"""Leaving out rare users and items, as papers do before they split."""

from dataclasses import replace

import numpy as np

from fedrec.data.interactions import Interactions
from fedrec.errors import FedrecError


def core_of(data: Interactions, user_rows: int, item_rows: int) -> Interactions:
    """The largest part in which each user and each item has that many rows."""
    core = data
    # Leaving an item out can take a user below the minimum, and the other way round.
    while max(user_rows, item_rows) > 1:
        keep = np.bincount(core.users)[core.users] >= user_rows
        keep &= np.bincount(core.items)[core.items] >= item_rows
        if keep.all():
            break
        if not keep.any():
            raise FedrecError(
                f"No row is left by --min-user-rows {user_rows} and --min-item-rows {item_rows}. "
                "Lower them."
            )
        core = core.where(keep)
    if core is data:
        return data
    note = (
        f"The minimum rows left out {len(data.user_ids) - len(core.user_ids):,} user(s), "
        f"{len(data.item_ids) - len(core.item_ids):,} item(s) and {len(data) - len(core):,} row(s)."
    )
    return replace(core, notes=[*core.notes, note])
