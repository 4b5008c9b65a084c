"""Rows and items that mean something else: guests, far-off times and fees."""

import re
import shlex

import numpy as np

from fedrec.compute.arrays import Array
from fedrec.data.attributes import iso
from fedrec.data.catalogue import Catalogue

NOBODY = re.compile(
    r"[(<]?(#?n/?a|nan|null|nil|none|undefined|unknown|not set|"
    r"guest[ _-]?(user|customer|checkout)?|walk-?in|gast|anon(ym\w*)?|\\n|-+)[)>]?",
    re.IGNORECASE,
)
NO_NUMBER = re.compile(r"0[0-]*(\.0)?|-1(\.0)?")
FAR_MORE, FEWEST_OTHERS = 3, 5
FEW, YEAR = 0.05, 365 * 86_400

FEE = "postage|shipping|carriage|freight|fees?|surcharge|versand(kosten)?|pfand|frais de port"
# These name a fee only beside another word, or under an id that is unlike the others.
MAYBE_FEE = (
    "post|porto|delivery|handling|packing|charges?|discount|commission|manual|adjust(ment)?|samples|"
    "deposit|wrap(ping)?"
)
BESIDE = (
    "and|&|next|day|standard|express|international|bank|service|card|gift|dotcom|costs?|protection"
)
ANY_FEE = re.compile(rf"\b({FEE}|{MAYBE_FEE})\b", re.IGNORECASE)
ONLY_FEE = re.compile(rf"({FEE})|(({FEE}|{MAYBE_FEE}|{BESIDE})\b ?){{2,4}}", re.IGNORECASE)


def may_be_nobody(user: str) -> bool:
    return bool(NOBODY.fullmatch(user) or NO_NUMBER.fullmatch(user))


def guests(ids: list[str], users: Array) -> Array:
    """Marks the ids that stand for nobody, and have far more rows than a person does."""
    words, zeros = (
        np.array([bool(p.fullmatch(i)) for i in ids], bool) for p in (NOBODY, NO_NUMBER)
    )
    counts = np.bincount(users, minlength=len(ids))
    others = counts[~words & ~zeros]
    if not len(others):
        return words & False
    zeros &= (counts > FAR_MORE * others.max()) & (len(others) >= FEWEST_OTHERS)
    return np.asarray(zeros | words & (counts > FAR_MORE * np.quantile(others, 0.99)))


def guests_note(user: str, rows: Array, columns: list[str]) -> str:
    sessions = [name for name in columns if re.search("session|visit|cookie|device", name.lower())]
    cure = f" To keep them, give --user-column {shlex.quote(sessions[0])}." if sessions else ""
    return f"{user!r} stands for nobody, so {rows.sum():,} row(s) of guests were left out.{cure}"


def usual_period(times: Array, counts: Array) -> tuple[float, float]:
    """Of ascending times: the first and last, but for a few that a long gap sets apart."""
    shares = np.cumsum(counts) / counts.sum()
    low, high = np.searchsorted(shares, [FEW, 1 - FEW]).tolist()
    gaps = np.flatnonzero(np.diff(times) > max(times[high] - times[low], YEAR))
    first = gaps[gaps < low].max(initial=-1) + 1
    last = gaps[gaps >= high].min(initial=len(times) - 1)
    return float(times[first]), float(times[last])


def far_off_note(times: Array) -> list[str]:
    days, counts = np.unique(times[:: 1 + len(times) // 10**5] // 86_400, return_counts=True)
    first, last = usual_period(days * 86_400, counts)
    far = times[(times < first - YEAR) | (times > last + YEAR)]
    if not len(far):
        return []
    return [
        f"{len(far):,} row(s) have a far-off time, such as {iso(far[-1])}. The data's period is "
        f"taken to be {iso(first)} to {iso(last)}."
    ]


def fees(catalogue: Catalogue) -> list[int]:
    """The items that are named for a service and for nothing else, such as postage."""
    named = [row for row, title in enumerate(catalogue.titles) if ANY_FEE.search(title)]
    if not named:
        return []
    wordy = np.array([not re.search(r"\d", item) for item in catalogue.ids])
    odd = wordy & (wordy.mean() < 0.05)
    return [row for row in named if odd[row] or ONLY_FEE.fullmatch(catalogue.titles[row].strip())]


def fees_note(catalogue: Catalogue) -> str | None:
    if not (rows := fees(catalogue)):
        return None
    named = ", ".join(
        dict.fromkeys(f"{catalogue.ids[r]} ({catalogue.titles[r]})" for r in rows[:20])
    )
    return (
        f"These look like fees, and are in no list: {named}{', ...' * (len(rows) > 20)}. "
        "`fedrec item RUN --item ID --available` lets one in."
    )
