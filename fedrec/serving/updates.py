"""Item changes beside what is stored: whose names, types and ids they must fit."""

import logging
import re
import shlex
from typing import Any

from fedrec.data.attributes import ATTRIBUTE, MISSING, STOCK, YES_OR_NO, as_lists
from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import near_miss
from fedrec.errors import FedrecError
from fedrec.ranking.conditions import Attributes
from fedrec.store.live import ItemChanges

log = logging.getLogger("fedrec")


def columns_in(changes: ItemChanges) -> dict[str, dict[str, Any]]:
    """Each attribute's values, by item."""
    columns: dict[str, dict[str, Any]] = {}
    for item, change in changes.items():
        for field, value in change.items():
            if field.startswith(ATTRIBUTE):
                columns.setdefault(field.removeprefix(ATTRIBUTE), {})[item] = value
    return columns


def fitted(changes: ItemChanges, stored: Attributes) -> ItemChanges:
    """Else a file's `Price` would leave the `price` that rules use as it was, and a few rows
    could not show that they are lists."""
    found = {
        i: {k: v for k, v in own.items() if not k.startswith(ATTRIBUTE)}
        for i, own in changes.items()
    }
    for given, values in columns_in(changes).items():
        name = stored.spelling_of(given)
        usual = next((each for each in stored.values.get(name, {}).values() if each != ""), "")
        texts = {item: value for item, value in values.items() if value and isinstance(value, str)}
        if isinstance(usual, list):
            values |= dict(zip(texts, as_lists(list(texts.values())), strict=True))
        elif texts and not isinstance(usual, str):
            values = {i: v for i, v in values.items() if texts.get(i, "").casefold() not in MISSING}
            if len(texts) == len(values):
                log.warning("%s held no text, and now gets %r.", name, next(iter(texts.values())))
        for item, value in values.items():
            found[item][ATTRIBUTE + name] = value
    return found


def check_file(changes: ItemChanges, catalogue: Catalogue, ids_are_named: bool) -> None:
    """A shop's export often has several ids, and several columns of stock."""
    new = [item for item in changes if item not in catalogue.rows]
    for name, values in columns_in(changes).items():
        is_id = re.search("(id|sku|code)$", name.casefold())
        texts = {str(value) for value in values.values() if is_id or isinstance(value, str)}
        fits_better = (
            len(new) == len(changes) and len(texts & catalogue.rows.keys()) > len(texts) / 2
        )
        if fits_better and not ids_are_named:
            raise FedrecError(
                f"None of the file's ids, such as {new[0]!r}, is known, but those of {name} are. "
                f"Give --item-column {shlex.quote(name)}; or, if the items are new, their column."
            )
        words = {re.sub(r"[\W_]", "", text.casefold()) for text in texts}
        if any(STOCK.get(word) is False for word in words - YES_OR_NO.keys() - {"f"}):
            flag = f"--available-column {shlex.quote(name)}"
            log.warning(
                "%s says that items are sold out, but is only an attribute. Give %s.", name, flag
            )
    if miss := near_miss(new, catalogue.ids if new else ()):
        log.warning("Some items are stored as new.%s", miss)
