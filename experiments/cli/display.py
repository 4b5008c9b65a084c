"""What the commands print. Ids and titles are always text, never markup or control codes."""

import csv
import re
import sys
from collections.abc import Iterable, Sequence
from typing import Any

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from experiments.cli.common import printable
from experiments.tables import Table

CITED = 3


def say(text: object = "") -> None:
    print(printable(text))


def show(table: Table) -> None:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(table.columns):
        numeric = all(re.fullmatch(r"[-+\d.,± ]*", row[place]) for row in table.rows)
        drawn.add_column(Text(name), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else 200)
    console.print(Text(printable(table.title), "bold"))
    console.print(drawn)
    console.print()


def cell(value: object) -> str:
    """A spreadsheet would run a text that starts like a formula; an apostrophe keeps it text."""
    if not isinstance(value, str):
        return f"{value:.7g}" if isinstance(value, float) else str(value)
    text = printable(value)
    runs = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"[-+]\d+(\.\d+)?", text)
    return "'" + text if runs else text


def write_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(cell, row) for row in rows)


def ranked_by(result: dict[str, Any]) -> str:
    if result["ranker"] == "guard":
        return f"Ranked by the GUARD formula {result['formula']}"
    return "Ranked by predicted rating"


def show_list(result: dict[str, Any]) -> None:
    rows = [
        [str(rank), each["item"], each["title"], f"{each['prediction']:.2f}", each["reason"]]
        for rank, each in enumerate(result["items"], 1)
    ]
    show(Table(ranked_by(result), ["#", "Item", "Title", "Predicted", "Why"], rows))
    if not rows:
        say("Every item has been rated already.")


def _show_shares(result: dict[str, Any]) -> None:
    shares = result["contributions"]
    say(f"{result['title']}: predicted rating {result['prediction']:.2f}")
    summed = result["score"] - result["baseline"]
    say(f"Baseline {result['baseline']:.2f}, and {summed:+.2f} from your {len(shares)} rating(s).")
    say()
    largest = [each for each in shares[:CITED] if each["share"] > 0]
    largest += [each for each in shares[-CITED:] if each["share"] < 0]
    rows = [[f"{each['share']:+.3f}", f"{each['rating']:g}", each["title"]] for each in largest]
    if rows:
        show(Table("Largest shares for and against", ["Share", "You gave", "Title"], rows))


def _show_opinion(opinion: dict[str, Any]) -> None:
    if opinion["rated"] is None:
        say("Too few people like you have rated it to say how, without giving them away.")
    elif opinion["asked"]:
        mean = (
            "" if opinion["mean_rating"] is None else f", on average {opinion['mean_rating']:.1f}"
        )
        say(f"{opinion['rated']} of the {opinion['asked']} people most like you rated it{mean}.")
    for bar in reversed(opinion["histogram"]):
        label = f"{bar['from']:g}" + (f"-{bar['to']:g}" if bar["to"] != bar["from"] else "")
        say(f"{label:>8} {'#' * bar['people']} {bar['people']}")
    if opinion["mean_predicted"] is not None:
        say(f"For those who have not rated it, the model predicts {opinion['mean_predicted']:.1f}.")
    say()


def show_explanation(result: dict[str, Any], end_user: bool) -> None:
    say(ranked_by(result))
    if "terminals" in result:
        rows = [[name, f"{value:.4g}"] for name, value in result["terminals"].items()]
        title = f"The formula gives {result['title']} {result['formula_score']:.4g}"
        show(Table(title, ["Terminal", "Value"], rows))
    if "contributions" in result:
        _show_shares(result)
        _show_opinion(result["opinion"])
    rows = [[n["user"], f"{n['distance']:,.1f}", n["influence"]] for n in result["neighbors"]]
    where = result["neighbors_from"]
    if rows:
        show(Table(f"Nearest users, from {where}", ["User", "Distance", "Influence"], rows))
    elif not end_user:
        say("There are no neighbours: no other user is on this client.")
    elif where == "all clients":
        say("These people are from all clients, which only a simulation can see.")
