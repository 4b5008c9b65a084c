"""The `fedrec` commands that measure a run: evaluate, gains, results and promote."""

import json
import shlex
from datetime import datetime
from pathlib import Path
from typing import Any

import click

from fedrec.cli import tables
from fedrec.cli.common import json_option, progress, run_argument
from fedrec.cli.lists import opened
from fedrec.cli.tables import Table
from fedrec.errors import FedrecError


@click.command()
@run_argument
@click.option("--at", type=click.IntRange(1, 1000), help="Length of a list. Default: the run's.")
@click.option(
    "--relevant", type=float, help="Lowest rating that counts. Default: four stars of five."
)
@click.option(
    "--sampled", type=click.IntRange(1), metavar="N",
    help="Also rank each held-out item among N that its user never had. Papers use 99.",
)  # fmt: skip
@json_option
def evaluate(
    run: str | None, at: int | None, relevant: float | None, sampled: int | None, as_json: bool
) -> None:
    """Measure every ranker's lists on the held-out rows, over the whole catalogue."""
    from fedrec.cli.display import say, show

    recommender = opened(run, {})
    result = recommender.evaluate(at, relevant, sampled)
    if as_json:
        print(json.dumps(result, indent=2))
        return
    show(
        tables.list_quality(
            result["rankers"], result["at"], sampled=sampled, serves=result["default"]
        )
    )
    if "new" in result:
        show(tables.list_quality(result["new"], result["at"], "lists of new items alone"))
        show(tables.list_quality(result["repeats"], result["at"], "lists of repeats alone"))
    if "baskets" in result:
        show(tables.basket_quality(result["baskets"], result["at"]))
    if result["repeats_left_out"]:
        counted = sum(len(member.users.shard.held_out.rows.items) for member in recommender.members)
        say(tables.repeats_sentence(result["repeats_left_out"], counted))


@click.command()
@run_argument
@click.option("--partners", is_flag=True, help="In a simulation: train again without each member.")
@json_option
@click.pass_obj
def gains(training: Any, run: str | None, partners: bool, as_json: bool) -> None:
    """Show what each member gains by joining, against the best lists that it makes alone."""
    from fedrec.cli.display import show

    recommender = opened(run, {})
    result = recommender.gains()
    if not any(client["users"] for client in result["clients"]):
        remedy, own = "Train one with --test-size.", recommender.trained.run
        if "shared" in own.record():
            shared = own.path.with_name(own.record()["shared"]["name"])
            remedy = f"Its shared run may: fedrec gains {shlex.quote(str(shared))}"
        raise FedrecError(f"This run holds no rows out to measure on. {remedy}")
    if partners:
        changes = training.changes_without_each(recommender.trained.run, progress)
        for client, own in zip(result["clients"], changes, strict=True):
            client["partners"] = own
    if as_json:
        print(json.dumps(result, indent=2))
        return
    show(tables.gains(result["clients"]))
    if partners:
        show(tables.partners(result["clients"]))


@click.command()
@run_argument
@click.option("--arms", help="The experiment, as it was served. Default: the latest.")
@click.option(
    "--since", type=click.DateTime(["%Y-%m-%d"]), help="The first day that counts, in UTC."
)
@json_option
def results(run: str | None, arms: str | None, since: datetime | None, as_json: bool) -> None:
    """Show how often each arm's served lists led to an event."""
    from fedrec.cli.display import say, show

    recommender = opened(run, {})
    found = recommender.results(arms, since.date() if since else None)
    if as_json:
        print(json.dumps(found, indent=2))
        return
    if not found["arms"]:
        serve = shlex.join(["fedrec", "serve", str(recommender.path)])
        when = "since then" if since else "yet"
        say(f"No list has been counted {when}. `{serve}` counts those that ask for no ranker.")
        return
    rows = [
        [
            a["arm"],
            *(f"{a[k]:,}" for k in ("users", "lists", "clicks")),
            f"{a['rate']:.2%}",  # type: ignore[literal-required]
            "{:.2%} to {:.2%}".format(*a["interval"]),
        ]
        for a in found["arms"]
    ]
    show(
        Table(
            "Lists that led to an event",
            ["Arm", "Users", "Lists", "Clicks", "Rate", "95% interval"],
            rows,
        )
    )
    if others := found["other_experiments"]:
        say(f"These are the lists of --arms {found['experiment']}. Others: {'; '.join(others)}.")
    for each in found["differences"]:
        (first, second), (low, high) = each["arms"], each["interval"]
        verdict = (
            f"{first} does better than {second}"
            if low > 0
            else f"No difference is shown between {first} and {second}"
        )
        say(f"{verdict}: {each['difference']:+.2%} ({low:+.2%} to {high:+.2%}).")


@click.command()
@click.argument("new", type=click.Path(path_type=Path))
@click.argument("link", type=click.Path(path_type=Path))
@click.option("--force", is_flag=True, help="Move the link whatever the checks say.")
@json_option
def promote(new: Path, link: Path, force: bool, as_json: bool) -> None:
    """Move LINK to the run NEW. If its data or its lists fail their checks, exit with 1."""
    from fedrec.cli.display import say
    from fedrec.retraining.promotion import promote

    result = promote(new, link, force)
    print(json.dumps(result, indent=2)) if as_json else say(result["verdict"])
    if not result["promoted"]:
        raise SystemExit(1)


COMMANDS = [evaluate, gains, results, promote]
