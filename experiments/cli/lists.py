"""The `fedrec` commands that read a dataset or a run, and change no result."""

import json
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING, Any

import click

from experiments.cli.common import (
    READS,
    given,
    json_option,
    no_user_data,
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
    "--ranker", type=click.Choice(["graph", "rating", "guard", "popularity"]),
    help="What to rank by. Default: guard if its formula won, else graph, else rating.",
)  # fmt: skip
length_option = click.option("-n", type=click.IntRange(min=1), default=10, help="Length of a list.")
genre_option = click.option(
    "--genre", multiple=True, help="Only items of this genre; repeat for several."
)
exclude_option = click.option("--exclude", metavar="FILE", help="Items to leave out.")
only_option = click.option("--only", metavar="FILE", help="The items to choose from.")


def opened(run: str | None, flags: dict[str, Any]) -> "Recommender":
    """Takes the flags for reading files out of `flags`, and reads the files of item ids."""
    from fedrec import Recommender

    reading = given({name: flags.pop(name, None) for name in FileOptions.model_fields})
    recommender = Recommender(run, **reading)
    for name in ("exclude", "only"):
        if flags.get(name):
            flags[name] = recommender._read_ids(flags[name])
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
    from experiments.cli.display import write_csv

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
@genre_option
@exclude_option
@only_option
@click.option("--allow-seen", is_flag=True, help="Also list items of the user's own history.")
@click.option("--with-held-out", is_flag=True, help="Also list held-out items, to score the lists.")
@json_option
def recommend(
    run: str | None, user: str | None, ratings: str | None, everyone: bool, reasons: bool,
    as_json: bool, **flags: Any,
) -> None:  # fmt: skip
    """List the best items that are new to someone, each with a reason."""
    from experiments.cli.display import show_list

    if (user is not None) + (ratings is not None) + everyone != 1:
        raise FedrecError("Give one of --user, --ratings and --all.")
    if reasons and not everyone:
        raise FedrecError("--reasons is for --all; one user's list always has them.")
    recommender = opened(run, flags)
    if everyone:
        columns = ["prediction"] * (not recommender._snapshot.is_events) + ["reason"] * reasons
        _print_all(
            recommender.recommend_all(reasons=reasons, **flags), columns, flags["offset"], as_json
        )
        return
    result = recommender.recommend(user, ratings=ratings, **flags)
    if "fallback" in result:
        progress(printable(f"{recommender._unknown(user)} These are popular items."))
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_list(result, flags["offset"])


def _print_all(
    lists: Iterator[dict[str, Any]], columns: list[str], offset: int, as_json: bool
) -> None:
    from experiments.cli.display import ranked_by, write_csv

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
@ranker_option
@json_option
def explain(run: str | None, as_json: bool, **flags: Any) -> None:
    """Show someone's nearest users and, with --item, why it scores as it does."""
    from experiments.cli.display import show_explanation

    result = opened(run, flags).explain(**flags)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_explanation(result, flags["end_user"])


@click.command()
@run_argument
@click.option("--item", required=True, help="An item id.")
@length_option
@genre_option
@exclude_option
@only_option
@json_option
def similar(run: str | None, as_json: bool, **flags: Any) -> None:
    """List the items that go with one item."""
    from experiments.cli.display import show
    from experiments.report.tables import Table

    result = opened(run, flags).similar(**flags)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        rows = [[each["item"], each["title"], f"{each['score']:.3f}"] for each in result["items"]]
        show(Table(f"Similar to item {flags['item']}", ["Item", "Title", "Score"], rows))


@click.command()
@run_argument
@click.option("--at", type=click.IntRange(1, 1000), help="Length of a list. Default: the run's.")
@click.option(
    "--relevant", type=float, help="Lowest rating that counts. Default: four stars of five."
)
@json_option
def evaluate(run: str | None, at: int | None, relevant: float | None, as_json: bool) -> None:
    """Measure every ranker's lists on the held-out rows, over the whole catalogue."""
    from experiments.cli.display import show
    from experiments.report import tables

    result = opened(run, {}).evaluate(at, relevant)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show(tables.list_quality(result["rankers"], result["at"], result["users"]))


@click.command()
@run_argument
@no_user_data
def report(run: str | None, no_user_data: bool | None) -> None:
    """Draw a run as one self-contained page, RUN/report.html."""
    from experiments.report.page import write_report
    from fedrec.store.run import find_run

    folder = find_run(run)
    folder.record()
    with folder.locked():
        print(write_report(folder, None if no_user_data is None else not no_user_data))


COMMANDS = [inspect, predict, recommend, explain, similar, evaluate, report]
