"""A node's data in a masked run, where even a refusal would tell the server of it.

A node whose file can be read joins, whatever the catalogue, scale and split. It mends what does
not fit row by row, so that one user still moves only their own part, and tells its owner.
"""

import logging
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from clients.budget import RAISE_IT
from clients.data import Live, Loaded, own_rows
from clients.linking import Linking
from clients.node import Node, Refusal
from fedrec.data.catalogue import STARS, Catalogue
from fedrec.data.dataset import Dataset
from fedrec.data.interactions import Interactions
from fedrec.data.scales import clipped
from fedrec.data.split import Window, split_kind
from fedrec.settings import Settings

log = logging.getLogger("fedrec")
FEW_LINKED = 0.05  # of the rows


def described(node: Node, settings: Settings, window: Window | None) -> dict[str, str]:
    """Whether its file has ratings and times is no secret."""
    rows = own_rows(node, settings.changed(scale=""))
    if rows.times is None and window and window["since"] is not None:
        raise Refusal(
            f"its rows have no times, and their privacy budget is used up; with a time column "
            f"newer rows count anew, or {RAISE_IT}"
        )
    if rows.times is None and (settings.split_at or settings.split in ("time", "last")):
        raise Refusal("its rows have no times to split by; give --split random")
    return {"feedback": rows.feedback, "split": split_kind(rows, settings)}


def fitted(loaded: Loaded, linking: Linking) -> tuple[Loaded, Linking]:
    rows, scale = loaded.dataset.train, linking.scale
    inside = replace(rows, notes=[*loaded.dataset.notes, *linking.notes])
    inside = clipped(inside, scale, 'set "scale" in node.json') if scale else inside
    dataset = replace(loaded.dataset, train=inside, notes=inside.notes)
    misfit = len(rows), np.sum(~linking.marks(rows)), np.sum(inside.values != rows.values), 0
    return replace(loaded, dataset=dataset, misfit=misfit), linking


def without_rows(settings: Settings, cause: Exception) -> tuple[Loaded, Linking]:
    rows, values = np.zeros(0, np.int32), np.zeros(0, np.float32)
    rated = settings.feedback == "ratings"
    empty = Interactions([], [], rows, rows, values, np.zeros(0), not rated)
    dataset = Dataset(empty, empty, settings, [f"{cause} The node joins with no rows."], "")
    linking = Linking(Catalogue.empty(), {}, STARS if rated else None)
    return Loaded(dataset, Live(), [], misfit=(0, 0, 0, 1)), linking


def tell_owner(
    loaded: Loaded, linking: Linking, catalogue: Catalogue, window: Window | None = None
) -> None:
    """In the node's own log: what of its data a shared run can use."""
    rows = loaded.dataset.train
    for note in loaded.dataset.notes:
        log.warning(note)
    log.info(linking.summary("This node", catalogue))
    if len(rows) and (share := linking.marks(rows).mean()) < FEW_LINKED:
        log.error(
            "WARNING: %s of this node's rows are of items that link to the shared catalogue, so "
            "it gains nothing by joining. Give it a product list with titles or barcodes as "
            '"assortment-path", or links as "links-path". `fedrec match` shows what is found.',
            f"only {share:.1%}" if share else "none",
        )
    if window and rows.times is not None:
        held_out = loaded.dataset.test.times
        _tell_of_window(np.append(rows.times, [] if held_out is None else held_out), window)


def _tell_of_window(times: np.ndarray, window: Window) -> None:
    if later := int(np.sum(times > window["until"])):
        log.warning("%s row(s) are dated in the future, and stay out of this run.", f"{later:,}")
    if (since := window["since"]) is not None:
        log.error(
            "The rows up to %s have used up their privacy budget, so only %s of this node's %s "
            "rows are in this run. If that is too few, renew the shared tables less often, or %s.",
            f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M} UTC",
            f"{int(np.sum(times > since)) - later:,}",
            f"{len(times):,}",
            RAISE_IT,
        )
