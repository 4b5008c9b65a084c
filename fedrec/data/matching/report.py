"""What matching did, in words."""

import re
from collections.abc import Mapping

from fedrec.data.catalogue import Catalogue
from fedrec.data.ids import ordered
from fedrec.data.matching.barcodes import gtins, trusted, written
from fedrec.data.matching.links import Link

KINDS = {"barcode": "by barcode", "id": "by id", "title": "by title", "given": "as given"}


def summary(name: str, own: Catalogue, shared: Catalogue, links: Mapping[str, Link]) -> str:
    """Counts of the links by their evidence, and of what was left out, with an example of each."""
    items = ordered(own.ids)
    linked = [item for item in items if item in links and links[item].shared]
    kinds = []
    for how, label in KINDS.items():
        if found := [item for item in linked if links[item].how == how]:
            example = min(found, key=lambda item: links[item].score)  # the likeliest to be wrong
            pair = f"{_named(own, example)} is {_named(shared, links[example].shared)}"
            kinds.append(f"{len(found):,} {label} ({pair})")
    text = f"{name}: {len(linked):,} of {len(items):,} items are linked"
    text += f": {', '.join(kinds)}." if kinds else "."

    left = []
    if private := ordered(set(items) - set(linked)):
        left.append(f"Left private: {len(private):,} ({_named(own, private[0])}).")
    good = trusted(own)
    doubted = sorted(
        (item, code)
        for item, codes in written(own).items()
        for code in codes
        if not set(gtins(code)).intersection(good.get(item, ()))
    )
    if doubted:
        item, code = doubted[0]
        left.append(f"Barcodes not trusted: {len(doubted):,} ({code!r} of {_named(own, item)}).")
    for whose, each in (("its list", own), ("the catalogue", shared)):
        if spoilt := [code for code in each.barcodes.values() if re.search(r"(?i)\de\+\d", code)]:
            left.append(
                f"A spreadsheet has spoilt {len(spoilt):,} barcode(s) of {whose}, such as "
                f"{spoilt[0]!r}. Export it again, with that column as text."
            )
    equal = [item for item in items if item in shared.rows]
    if parted := [
        item
        for item in equal
        if item not in links or (links[item].shared != item and links[item].how != "given")
    ]:
        item = parted[0]
        here, there = own.titles[own.rows[item]], shared.titles[shared.rows[item]]
        left.append(
            f"Equal ids not trusted: {len(parted):,} "
            f"({item} is {here!r} here and {there!r} in the catalogue)."
        )
    return " ".join([text, *left])


def _named(catalogue: Catalogue, item: str) -> str:
    return repr(catalogue.titles[catalogue.rows[item]] if item in catalogue.rows else item)
