"""The `fedrec` commands that read a dataset or a run, and change no result."""

import json
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from fedrec.cli.common import (
    READS,
    given,
    json_option,
    printable,
    progress,
    run_argument,
)
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

if TYPE_CHECKING:
    from fedrec import Recommender

user_option = click.option("--user", help="A user id.")
ratings_option = click.option(
    "--ratings",
    "--events",
    metavar="FILE",
    help="A newcomer's items, with their ratings or weights.",
)
ranker_option = click.option(
    "--ranker",
    metavar="NAME",
    help="What to rank by: any that `fedrec evaluate` lists, such as blend, alone, graph, guard, "
    "rating or popularity. Default: guard if its formula won, else blend.",
)
client_option = click.option(
    "--client",
    help="In a whole simulation, the member. Default: the user's own, or the items' seller.",
)
distance_option = click.option(
    "--distance",
    type=click.Choice(["taste", "ratings"]),
    default="taste",
    help="ratings is the thesis's formula, which mostly measures how generously people rate.",
)
length_option = click.option("-n", type=click.IntRange(min=1), default=10, help="Length of a list.")
FILTER_OPTIONS = (
    click.option("--genre", multiple=True, help="Only items of this genre; repeat for several."),
    click.option("--exclude", metavar="FILE", help="Items to leave out."),
    click.option("--only", metavar="FILE", help="The items to choose from."),
    click.option("--where", multiple=True, help="A condition that items must meet, as 'price<20'."),
    click.option(
        "--boost",
        multiple=True,
        help="Divide matching items' places by a factor, as 'brand=Acme:1.5'.",
    ),
    click.option("--at-most", multiple=True, help="The most items with one value, as 'genre:3'."),
    client_option,
)


def filter_options(command: Any) -> Any:
    for option in reversed(FILTER_OPTIONS):
        command = option(command)
    return command


def opened(run: str | None, flags: dict[str, Any]) -> "Recommender":
    """Takes the flags for reading files out of `flags`, and reads the files of item ids."""
    from fedrec import Recommender

    reading = given({name: flags.pop(name, None) for name in FileOptions.model_fields})
    recommender = Recommender(run, **reading)
    for name in ("exclude", "only"):
        if flags.get(name):
            flags[name] = recommender.tables.item_ids(
                flags[name], recommender._catalogue_of(flags.get("client"), flags.get("user"))
            )
    return recommender


def run_and_file(paths: tuple[str, ...]) -> tuple[str | None, str]:
    if len(paths) > 2:
        raise FedrecError("Give one file, after the run if you name one.")
    return paths[0] if len(paths) == 2 else None, paths[-1]


@click.command(**READS)
@click.argument("dataset", default="sample")
@json_option
def inspect(dataset: str, as_json: bool, **flags: Any) -> None:
    """Count a dataset's rows, and show how its file was understood."""
    from fedrec.data import inspection

    found = inspection.inspect(dataset, **given(flags))
    for warning in found["warnings"]:
        progress(printable(warning))
    if as_json:
        print(json.dumps(found, indent=2))
        return
    del found["warnings"]
    found |= {f"{role} from": label for role, label in found.pop("columns", {}).items()}
    for name, value in found.items():
        name = "pairs" if (name, found["feedback"]) == ("ratings", "events") else name
        print(printable(f"{name:<12} {round(value, 6) if isinstance(value, float) else value}"))


@click.command(**READS)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN] PAIRS")
def predict(paths: tuple[str, ...], **flags: Any) -> None:
    """Predict the rating of each user and item in PAIRS, as CSV in the same order."""
    from fedrec.cli.display import write_csv

    run, pairs = run_and_file(paths)
    table = opened(run, flags).predict(pairs)
    write_csv(
        list(table.columns), zip(*(table[name].tolist() for name in table.columns), strict=True)
    )


@click.command(**READS)
@run_argument
@user_option
@ratings_option
@click.option("--all", "everyone", is_flag=True, help="Every user's list, as CSV.")
@click.option("--reasons", is_flag=True, help="With --all: give each item's reason too.")
@length_option
@click.option("--offset", type=click.IntRange(min=0), default=0, help="Places to skip.")
@ranker_option
@filter_options
@click.option("--allow-seen", is_flag=True, help="The same as --repeats yes.")
@click.option(
    "--repeats",
    type=click.Choice(["yes", "no", "only"]),
    help="Whether to list what the user has already. Default: as the run was trained.",
)
@click.option("--with-held-out", is_flag=True, help="Also list held-out items, to score the lists.")
@json_option
def recommend(
    run: str | None, user: str | None, ratings: str | None, everyone: bool, reasons: bool,
    as_json: bool, **flags: Any,
) -> None:  # fmt: skip
    """List the best items that are new to someone, each with a reason."""
    from fedrec.cli.display import show_list

    if (user is not None) + (ratings is not None) + everyone != 1:
        raise FedrecError("Give one of --user, --ratings and --all.")
    if reasons and not everyone:
        raise FedrecError("--reasons is for --all; one user's list always has them.")
    recommender = opened(run, flags)
    if everyone:
        columns = ["prediction"] * bool(recommender.trained.scale) + ["reason"] * reasons
        _print_all(
            recommender.recommend_all(reasons=reasons, **flags), columns, flags["offset"], as_json
        )
        return
    result = recommender.recommend(user, ratings=ratings, **flags)
    for condition in result.get("unmet", ()):
        progress(printable(f"No item meets {condition}."))
    if "fallback" in result:
        progress(
            printable(
                f"{recommender.unknown(user)} These are popular items. "
                "For a newcomer, give --ratings with their history."
            )
        )
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_list(result, flags["offset"])


def _print_all(lists: Iterator[Any], columns: list[str], offset: int, as_json: bool) -> None:
    from fedrec.cli.display import ranked_by, write_csv

    if (first := next(lists, None)) is None:
        raise FedrecError("The run holds no user.")
    entries = (
        {"user": each["user"], "rank": rank} | item
        for each in chain([first], lists)
        for rank, item in enumerate(each["items"], offset + 1)
    )
    if as_json:
        print(f'{{"ranker": "{first["ranker"]}", "items": [', end="")
        for place, entry in enumerate(entries):
            print("," * bool(place), json.dumps(entry), sep="\n", end="")
        print("\n]}")
    else:
        progress(ranked_by(first))
        header = ["user", "rank", "item", "title", "score", *columns]
        write_csv(header, ([entry[name] for name in header] for entry in entries))


@click.command(**READS)
@run_argument
@user_option
@ratings_option
@click.option("--item", help="The item whose score is explained.")
@click.option("--neighbors", type=click.IntRange(min=1), default=10, help="Neighbours to list.")
@click.option(
    "--all-clients", is_flag=True, help="In a simulation, take neighbours from all clients."
)
@click.option(
    "--end-user",
    is_flag=True,
    help="Name nobody; give no formula, and no figure on under five people.",
)
@distance_option
@ranker_option
@client_option
@json_option
def explain(run: str | None, as_json: bool, **flags: Any) -> None:
    """Show someone's nearest users and, with --item, why it scores as it does."""
    from fedrec.cli.display import show_explanation

    result = (recommender := opened(run, flags)).explain(**flags)
    if "item" in result:
        whose = recommender.members.home_of(str(flags["user"]))
        found = recommender.search("", only=[result["item"]], client=whose and whose.name)["items"]
        if found and not found[0]["available"]:
            progress("This item is unavailable, and so is in no list.")
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_explanation(result, flags["end_user"])


@click.command()
@run_argument
@click.option("--user", "users", multiple=True, required=True, help="A user id; repeat it.")
@distance_option
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    help="Also write the tables into this folder, as CSV, Markdown and LaTeX.",
)
@json_option
def neighbors(run: str | None, out: Path | None, as_json: bool, **flags: Any) -> None:
    """Show the distance of each pair of some users, and their influence on each other."""
    from fedrec.cli import display, tables
    from fedrec.cli.latex import table_files
    from fedrec.store.files import write_text

    result = opened(run, flags).neighbors(**flags)
    for stem, table in zip(
        ("distances", "influence"), tables.neighbour_tables(result), strict=True
    ):
        for name, content in table_files(stem, table).items() if out else ():
            write_text(Path(out or "", name), content.decode(), 0o600)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    for table in tables.neighbour_tables(result):
        display.show(table)


@click.command()
@run_argument
@click.option("--item", required=True, help="An item id.")
@length_option
@filter_options
@json_option
def similar(run: str | None, as_json: bool, **flags: Any) -> None:
    """List the items that go with one item."""
    from fedrec.cli.display import show
    from fedrec.cli.tables import Table

    result = opened(run, flags).similar(**flags)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        rows = [[each["item"], each["title"], f"{each['score']:.3f}"] for each in result["items"]]
        show(Table(f"Similar to item {flags['item']}", ["Item", "Title", "Score"], rows))


@click.command()
@run_argument
@click.option(
    "--item", "items", multiple=True, required=True, help="An item of the basket; repeat it."
)
@click.option("--user", help="The customer, whose tastes then count too.")
@length_option
@filter_options
@json_option
def basket(run: str | None, as_json: bool, **flags: Any) -> None:
    """List the items that go with a basket."""
    from fedrec.cli import display, tables

    result = opened(run, flags).basket(**flags)
    if unknown := [item for item in flags["items"] if item in result.get("unknown_items", ())]:
        progress(printable(f"Not in the catalogue: {', '.join(unknown)}"))
    if as_json:
        print(json.dumps(result, indent=2))
    elif result["items"]:
        display.show(tables.listed("Goes with this basket", result["items"]))
    else:
        display.say("No item is left: the rest are filtered out.")


COMMANDS = [inspect, predict, recommend, explain, neighbors, similar, basket]
