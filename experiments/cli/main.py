"""`fedrec`: use a trained run."""

import json
import sys
from typing import Any

import click

from experiments.cli import federation, studies
from experiments.cli.common import (
    HELP,
    flags_of,
    given,
    json_option,
    run_argument,
    run_command,
    version_option,
)
from experiments.cli.experiment import no_user_data
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions

user_option = click.option("--user", help="A user id of the training data.")
ratings_option = click.option("--ratings", metavar="FILE", help="A newcomer's items and ratings.")
ranker_option = click.option(
    "--ranker", type=click.Choice(["rating", "guard"]),
    help="What to rank by. Default: guard if the run has a formula, else rating.",
)  # fmt: skip


@click.group(context_settings=HELP, commands=[*studies.COMMANDS, federation.group])
@version_option
def fedrec() -> None:
    """Recommend, explain and compare. Train first with `experiment`.

    RUN is a run folder, or one client's folder. Left out, it is the latest run.
    """


@fedrec.command()
@click.argument("dataset", default="sample")
@json_option
@flags_of(FileOptions)
def inspect(dataset: str, as_json: bool, **flags: Any) -> None:
    """Count a dataset's ratings, and show how its file was understood."""
    from experiments.cli.common import printable
    from fedrec.data import inspection

    facts = inspection.inspect(dataset, **given(flags))
    for warning in facts["warnings"]:
        print(printable(warning), file=sys.stderr)
    if as_json:
        print(json.dumps(facts, indent=2))
        return
    del facts["warnings"]
    facts |= {f"{role} from": label for role, label in facts.pop("columns", {}).items()}
    for name, value in facts.items():
        print(printable(f"{name:<12} {round(value, 6) if isinstance(value, float) else value}"))


@fedrec.command()
@click.argument("paths", nargs=-1, required=True, metavar="[RUN] PAIRS")
@flags_of(FileOptions)
def predict(paths: tuple[str, ...], **flags: Any) -> None:
    """Predict the rating of each user and item in PAIRS, as CSV in the same order."""
    from experiments.cli.display import write_csv
    from fedrec.recommender import Recommender

    if len(paths) > 2:
        raise FedrecError("Give one file of pairs, after the run if you name one.")
    table = Recommender(paths[0] if len(paths) == 2 else None, **given(flags)).predict(paths[-1])
    write_csv(
        list(table.columns), zip(*(table[name].tolist() for name in table.columns), strict=True)
    )


@fedrec.command()
@run_argument
@user_option
@ratings_option
@click.option("--all", "everyone", is_flag=True, help="Every user's list, as CSV.")
@click.option("-n", type=click.IntRange(min=1), default=10, help="Length of a list.")
@ranker_option
@json_option
@flags_of(FileOptions)
def recommend(
    run: str | None, user: str | None, ratings: str | None, everyone: bool, n: int,
    ranker: str | None, as_json: bool, **flags: Any,
) -> None:  # fmt: skip
    """List the best items that someone has not rated, each with a reason."""
    from experiments.cli.display import ranked_by, show_list, write_csv
    from fedrec.recommender import Recommender

    if (user is not None) + (ratings is not None) + everyone != 1:
        raise FedrecError("Give one of --user, --ratings and --all.")
    recommender = Recommender(run, **given(flags))
    if not everyone:
        result = recommender.recommend(user, ratings=ratings, n=n, ranker=ranker)
        if as_json:
            print(json.dumps(result, indent=2))
        else:
            show_list(result)
        return
    from itertools import chain

    lists = recommender.recommend_all(n, ranker)
    first = next(lists)
    entries = (
        {"user": each["user"], "rank": rank} | item
        for each in chain([first], lists)
        for rank, item in enumerate(each["items"], 1)
    )
    if as_json:
        print(f'{{"ranker": "{first["ranker"]}", "items": [', end="")
        for place, entry in enumerate(entries):
            print("," * bool(place), json.dumps(entry), sep="\n", end="")
        print("\n]}")
    else:
        print(ranked_by(first), file=sys.stderr)
        header = ("user", "rank", "item", "title", "score", "prediction")
        write_csv(header, ([entry[name] for name in header] for entry in entries))


@fedrec.command()
@run_argument
@user_option
@ratings_option
@click.option("--item", help="The item whose score is explained.")
@click.option("--neighbors", type=click.IntRange(min=1), default=10, help="Neighbours to list.")
@click.option(
    "--all-clients", is_flag=True, help="In a simulation, take neighbours from all clients."
)
@click.option(
    "--end-user", is_flag=True, help="Name nobody; give no figure on fewer than five people."
)
@ranker_option
@json_option
@flags_of(FileOptions)
def explain(run: str | None, as_json: bool, **flags: Any) -> None:
    """Show someone's nearest users and, with --item, why it scores as it does."""
    from experiments.cli.display import show_explanation
    from fedrec.recommender import Recommender

    reading = {name: flags.pop(name) for name in FileOptions.model_fields}
    result = Recommender(run, **given(reading)).explain(**flags)
    if as_json:
        print(json.dumps(result, indent=2))
    else:
        show_explanation(result, flags["end_user"])


@fedrec.command()
@run_argument
@no_user_data
def report(run: str | None, no_user_data: bool) -> None:
    """Draw a run as one self-contained page, RUN/report.html."""
    from experiments.report import write_report
    from fedrec.runs import find_run

    folder = find_run(run)
    folder.record()
    with folder.locked():
        print(write_report(folder, user_data=not no_user_data))


def main() -> None:
    run_command(fedrec)
