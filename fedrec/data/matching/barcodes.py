"""Barcodes of any length as GTINs, and which of them can be trusted."""

import re

from fedrec.data.catalogue import Catalogue
from fedrec.data.titles import alike, titles_of

# GS1's prefixes for a shop's own goods and for coupons, also among the codes of eight digits.
IN_STORE = re.compile(r"(0[245]|2\d|99)\d{11}|98[0-4]\d{10}|0{5}2\d{7}")
UNLIKE_ITEMS = 3  # a code on this many unlike items is a placeholder
UNTITLED_ITEMS = 20  # or on this many that have no title to tell by


def check_digit(body: str) -> str:
    return str(-(3 * sum(map(int, body[::-2])) + sum(map(int, body[-2::-2]))) % 10)


def _from_upc_e(code: str) -> str:
    """The twelve digits that eight stand for, by where the zeros were taken out."""
    digits, kind = code[1:6], code[6]
    kept = 2 if kind in "012" else int(kind) if kind in "34" else 5
    maker, product = digits[:kept] + kind * (kind in "012"), digits[kept:] + kind * (kind > "4")
    return code[0] + maker.ljust(5, "0") + product.zfill(5) + code[7]


def _readings(code: str) -> list[str]:
    """Nine or ten digits may be an ISBN-10 or a UPC that lost its zeros, so there can be two."""
    if not re.fullmatch(r"[0-9]{6,13}[0-9X]", code) or not code.strip("0"):
        return []
    found, upcs = [], [code]
    if len(code) in (9, 10):
        isbn = code.zfill(10)
        if sum((10 - n) * "0123456789X".index(digit) for n, digit in enumerate(isbn)) % 11 == 0:
            found.append(f"978{isbn[:9]}{check_digit('978' + isbn[:9])}")
        if code[0] == "0":  # it has lost no zeros, so it is no UPC
            return found
    elif len(code) <= 8 and code.zfill(8)[0] == "0":
        upcs = [_from_upc_e(code.zfill(8))]
    found += [each.lstrip("0").zfill(13) for each in upcs if each[-1] == check_digit(each[:-1])]
    return [each for each in found if not IN_STORE.fullmatch(each)]


def gtins(text: str) -> list[str]:
    """What one code stands for, in 13 digits (14 for a case). Nothing if its check fails."""
    text = re.sub(
        r"\(.*?\)|ISBN(-1[03])?|(EAN|UPC|GTIN)(-?(8|1[234])\b)?|[.,]0+$", " ", text.strip().upper()
    )
    if re.search("[A-WYZ.]", text):
        return []
    parts = re.sub(r"[^\sX0-9]", "", text).split()
    return _readings("".join(parts)) or list(
        dict.fromkeys(g for each in parts for g in _readings(each))
    )


def written(catalogue: Catalogue) -> dict[str, list[str]]:
    """Each item's codes, as its owner wrote them."""
    return {
        item: [code.strip() for code in re.split(r"[|;]|,(?=\s|[\d-]{7})", text) if code.strip()]
        for item, text in catalogue.barcodes.items()
        if item in catalogue.rows
    }


def trusted(catalogue: Catalogue) -> dict[str, list[str]]:
    """The GTINs of each item that has a good one, in order."""
    holders: dict[str, set[str]] = {}
    for item, codes in written(catalogue).items():
        for code in codes:
            for gtin in gtins(code):
                holders.setdefault(gtin, set()).add(item)
    titles = titles_of(catalogue) if holders else {}
    found: dict[str, list[str]] = {}
    for gtin, items in sorted(holders.items()):
        if not _is_placeholder([titles.get(item, "") for item in items]):
            for item in items:
                found.setdefault(item, []).append(gtin)
    return found


def _is_placeholder(titles: list[str]) -> bool:
    if len(titles) < UNLIKE_ITEMS:
        return False
    kinds: list[str] = []
    for title in sorted(set(titles) - {""}):
        if not any(alike(title, kind) for kind in kinds):
            kinds.append(title)
        if len(kinds) == UNLIKE_ITEMS:
            return True
    return titles.count("") >= UNTITLED_ITEMS
