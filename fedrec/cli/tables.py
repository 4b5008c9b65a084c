"""Results as plain tables, for the terminal, the report and Markdown alike."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from fedrec.limits import FEWEST_PEOPLE

LIST_MEASURES = {
    "ndcg": "NDCG",
    "recall": "Recall",
    "hit_rate": "Hit rate",
    "coverage": "Coverage",
    "novelty": "Novelty",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def of_enough(value: float | None, users: int, digits: int = 4) -> str:
    """A figure that rests on a few people says more of them than of the lists."""
    return number(value if users >= FEWEST_PEOPLE else None, digits)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def ranker_title(name: str) -> str:
    from fedrec.registry import ranker_titles

    return ranker_titles().get(name, name)


def list_quality(
    rankers: Mapping[str, Any],
    at: int,
    kind: str = "lists from the whole catalogue",
    sampled: int | None = None,
    serves: str | None = None,
) -> Table:
    rows = [
        [
            ranker_title(name).removeprefix("the ") + " (serves)" * (name == serves),
            *(number(each[key]) for key in LIST_MEASURES),
        ]
        for name, each in rankers.items()
    ]
    users = max(each["users"] for each in rankers.values())
    title = f"Top-{at} {kind}, for {counted(users, 'tested user')}"
    columns = ["Ranked by", *LIST_MEASURES.values()]
    if sampled:
        title += f"; and each such item among {sampled} sampled ones"
        columns += [f"NDCG among {sampled}", f"Hit rate among {sampled}"]
        for row, each in zip(rows, rankers.values(), strict=True):
            row += [number(each["sampled"][key]) for key in ("ndcg", "hit_rate")]
    return Table(title, columns, rows)


def basket_quality(baskets: Mapping[str, Any], at: int) -> Table:
    names = {"basket": "fedrec basket", "similar": "similar items, summed"}
    rows = [
        [names[name], number(each["hit_rate"]), number(each["ndcg"])]
        for name, each in baskets.items()
    ]
    count = baskets["basket"]["users"]
    title = f"One item hidden in each of {count:,} held-out baskets, sought in the top {at}"
    return Table(title, ["Ranked by", "Found", "NDCG"], rows)


def repeats_sentence(left_out: int, measured: int) -> str:
    return (
        f"{left_out / (left_out + measured):.0%} of the held-out items are ones that their user "
        "already had. They are left out of these measures and of the lists. To list "
        "and measure re-orders, train with --repeats yes."
    )


def percent(value: float | None) -> str:
    return "-" if value is None else f"{value:+.1%}"


def by_gain(clients: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The largest first, and last those of whom nothing can be said."""
    return sorted(clients, key=lambda c: (0, -c["gain"]) if c["interval"] else (1, -c["users"]))


def gains(clients: Sequence[Mapping[str, Any]]) -> Table:
    rows = [
        [
            each["client"],
            each["verdict"]
            + (
                f": hits differ for {each['differing']:,}"
                if each["verdict"].startswith("too few")
                else ""
            ),
            percent(each["gain"] if each["interval"] else None),
            " to ".join(map(percent, each["interval"] or [None])),
            f"{each['users']:,}",
            *(of_enough(each[key], each["users"], 3) for key in ("joined", "alone", "popularity")),
        ]
        for each in by_gain(clients)
    ]
    columns = ["Member", "Result", "Gain", "95% interval", "Tested users"]
    columns += ["Joined", "Alone", "Own best sellers"]
    at = f"@{clients[0]['at']}" if clients else ""
    title = f"What each member gains by joining: NDCG{at} on its held-out rows"
    return Table(f"{title}, against the better of alone and its own best sellers", columns, rows)


def _distance(value: float, kind: str) -> str:
    return f"{value:.3f}" if kind == "taste" else f"{value:,.2f}"


def neighbours(title: str, found: Mapping[str, Any]) -> Table:
    rows = [
        [n["user"], _distance(n["distance"], found["distance"]), n["influence"], n["in_common"]]
        for n in found["neighbors"]
    ]
    return Table(
        f"{title}, by {found['distance']}", ["User", "Distance", "Influence", "In common"], rows
    )


def neighbour_tables(found: Mapping[str, Any]) -> list[Table]:
    users, kind = found["users"], found["distance"]
    apart = [
        [user, *(_distance(value, kind) for value in row)]
        for user, row in zip(users, found["distances"], strict=True)
    ]
    graded = [
        [user, *(f"{each['user']} ({each['influence']})" for each in others)]
        for user, others in found["influence"].items()
    ]
    places = ["Nearest", *(f"No. {place}" for place in range(2, len(users)))]
    return [
        Table(f"The distance of each pair, by {kind}", ["User", *users], apart),
        Table("The others' influence on each user", ["User", *places], graded),
    ]


def partners(clients: Sequence[Mapping[str, Any]]) -> Table:
    names = [each["client"] for each in clients]
    rows = [
        [
            each["client"],
            *("-" if (v := each["partners"].get(n)) is None else f"{v:+.1%}" for n in names),
        ]
        for each in clients
    ]
    return Table(
        f"Each member's change in NDCG@{clients[0]['at']} when one partner leaves",
        ["Member", *names],
        rows,
    )


def listed(title: str, items: Sequence[Mapping[str, Any]], first: int = 1) -> Table:
    rated = "prediction" in items[0]
    rows = [
        [
            str(rank),
            each["item"],
            each["title"],
            *([f"{each['prediction']:.2f}"] if rated else []),
            each["reason"],
        ]
        for rank, each in enumerate(items, first)
    ]
    return Table(title, ["#", "Item", "Title", *["Predicted"] * rated, "Why"], rows)
