"""What the commands print. Ids and titles are always text, never markup or control codes."""

import csv
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TextIO

import rich.box
import rich.table
from rich.console import Console
from rich.text import Text

from fedrec.cli import tables
from fedrec.cli.common import printable
from fedrec.cli.tables import Table, counted

CITED = 3


def say(text: object = "") -> None:
    print(printable(text))


def show(table: Table) -> None:
    drawn = rich.table.Table(box=rich.box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for place, name in enumerate(table.columns):
        numeric = all(re.fullmatch(r"[-+\d.,±% ]*", row[place]) for row in table.rows)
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
    runs = text.startswith(("=", "+", "-", "@")) and not re.fullmatch(r"-|[-+]\d+(\.\d+)?%?", text)
    return "'" + text if runs else text


def write_csv(
    header: Sequence[str], rows: Iterable[Sequence[object]], stream: TextIO | None = None
) -> None:
    writer = csv.writer(stream or sys.stdout, lineterminator="\n")
    writer.writerow(header)
    writer.writerows(map(cell, row) for row in rows)


def ranked_by(result: Mapping[str, Any]) -> str:
    if result["ranker"] == "guard" and "formula" in result:
        return f"Ranked by the GUARD formula {result['formula']}"
    return f"Ranked by {tables.ranker_title(result['ranker'])}"


def show_list(result: Mapping[str, Any], offset: int = 0) -> None:
    if result["items"]:
        show(tables.listed(ranked_by(result), result["items"], offset + 1))
    else:
        say("No item is left: the rest are seen, filtered out, or predicted to be disliked.")


def _show_shares(title: str, shares: list[dict[str, Any]]) -> None:
    largest = [each for each in shares[:CITED] if each["share"] > 0]
    largest += [each for each in shares[-CITED:] if each["share"] < 0]
    if largest:
        kind, heading = ("rating", "You gave") if "rating" in largest[0] else ("weight", "Weight")
        rows = [[f"{each['share']:+.3f}", f"{each[kind]:g}", each["title"]] for each in largest]
        show(Table(title, ["Share", heading, "Title"], rows))


def _show_prediction(result: Mapping[str, Any]) -> None:
    shares = result["contributions"]
    say(f"Predicted rating {result['prediction']:.2f}")
    say(f"{result['item_baseline']:7.2f} for someone with no ratings")
    say(
        f"{result['score'] - result['baseline']:+7.2f} from your {counted(len(shares), 'rating')}, "
        "one by one"
    )
    say(f"{result['together']:+7.2f} from what they say only together")
    if "time_effect" in result:
        say(f"{result['time_effect']:+7.2f} from the time: how you, and others, have rated lately")
    say()
    _show_shares("Largest shares of the predicted rating, for and against", shares)


def _show_opinion(opinion: dict[str, Any]) -> None:
    count = opinion.get("rated", opinion.get("had"))
    if opinion["asked"] == 0:
        return
    if count is None:
        say("Too few people like you have it to say more without giving them away.")
    elif "had" in opinion:
        say(f"{count} of the {opinion['asked']} people most like you have it in their history.")
    elif opinion["asked"]:
        mean = (
            "" if opinion["mean_rating"] is None else f", on average {opinion['mean_rating']:.1f}"
        )
        say(f"{count} of the {opinion['asked']} people most like you rated it{mean}.")
    for bar in reversed(opinion.get("histogram", [])):
        label = f"{bar['from']:g}" + (f"-{bar['to']:g}" if bar["to"] != bar["from"] else "")
        say(f"{label:>8} {'#' * bar['people']} {bar['people']}")
    if opinion.get("mean_predicted") is not None:
        say(f"For those who have not rated it, the model predicts {opinion['mean_predicted']:.1f}.")
    say()


def show_explanation(result: Mapping[str, Any], end_user: bool) -> None:
    if "ranking" in result:
        say(f"{result['title']}: {result['ranking']['reason']}")
    if not end_user:
        say(ranked_by(result))
    say()
    if "ranking" in result and result["ranker"] != "rating":
        _show_shares(
            "What lifts it in the list, and what holds it back", result["ranking"]["contributions"]
        )
    if result["ranker"] == "guard" and result.get("terminals"):
        rows = [[name, f"{value:.4g}"] for name, value in result["terminals"].items()]
        show(
            Table(
                f"The formula gives it {result['ranking']['score']:.4g}",
                ["Terminal", "Value"],
                rows,
            )
        )
    if "contributions" in result:
        _show_prediction(result)
    if "opinion" in result:
        _show_opinion(result["opinion"])
    where = result["neighbors_from"]
    if "in_common" in result:
        say(result["in_common"])
    if result["neighbors"]:
        among = "all members" if where == "all clients" else "their own member"
        show(tables.neighbours(f"Nearest users at {among}", result))
    elif not end_user:
        say("There are no neighbours. If the user has a history, --all-clients looks further.")
    elif where == "all clients":
        say("These people are from all members, which only a simulation can see.")
