"""The `fedrec` commands for a run that is in use: serve, add, item, items, export and forget."""

import json
from pathlib import Path
from typing import Any

import click

from fedrec.cli.common import READS, printable, progress, run_argument
from fedrec.cli.lists import client_option, opened, run_and_file
from fedrec.errors import FedrecError

user_option = click.option("--user", required=True, help="A user id.")


@click.command()
@run_argument
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="The port to listen on.")
@click.option(
    "--api-key-file", type=click.Path(path_type=Path),
    help="A file with the key that /v1 requests must send as X-API-Key. Needed beyond loopback.",
)  # fmt: skip
@click.option("--workers", type=click.IntRange(1, 64), default=1, help="Processes that serve.")
@click.option("--arms", help="Share the users out among rankers, as 'blend=50,alone=50'.")
@click.option("--access-log", is_flag=True, help="Log each request. Paths hold user ids.")
def serve(run: str | None, **flags: Any) -> None:
    """Serve lists over HTTP, with a page to look through at /."""
    from fedrec.serving.http import server
    from fedrec.store.run import find_run

    server.serve(find_run(run).path, **flags)


@click.command(**READS)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN] FILE")
@client_option
def add(paths: tuple[str, ...], client: str | None, **flags: Any) -> None:
    """Store new ratings or events. Lists change at once; --init-from trains on them."""
    run, file = run_and_file(paths)
    recommender = opened(run, flags)
    result = recommender.add(file, client=client)
    why = "were there already"
    if result["duplicates"] and recommender.members.forgotten():
        why += ", or may be from before their user was forgotten"
    print(f"Stored {result['stored']:,} row(s); {result['duplicates']:,} {why}.")
    if result["unknown_items"]:
        progress(f"{result['unknown_items']:,} unknown item(s) count once they are added.")


@click.command()
@run_argument
@click.option(
    "--item",
    "ids",
    multiple=True,
    required=True,
    help="An item id, new or known; repeat for several.",
)
@click.option("--title", help="Its title.")
@click.option("--genre", multiple=True, help="One of its genres; repeat for several.")
@click.option(
    "--attribute", multiple=True, metavar="NAME=VALUE", help="An attribute; repeat for several."
)
@click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark, if in doubt.")
@click.option("--date-format", help="The format of dates, if in doubt.")
@click.option("--available/--unavailable", default=None, help="Whether lists may hold it.")
@client_option
def item(
    run: str | None,
    ids: tuple[str, ...],
    genre: tuple[str, ...],
    attribute: tuple[str, ...],
    **flags: Any,
) -> None:
    """Add an item that has no history yet, or change one."""
    if not all("=" in each for each in attribute):
        raise FedrecError("--attribute needs a name and a value, as price=12.50.")
    recommender, attributes = opened(run, {}), dict(each.split("=", 1) for each in attribute)
    for each in ids:
        changed = recommender.put_item(each, genres=genre or None, attributes=attributes, **flags)
        print(json.dumps(changed, indent=2 if len(ids) == 1 else None))


@click.command(**READS)
@click.argument("paths", nargs=-1, required=True, metavar="[RUN] FILE")
@client_option
def items(paths: tuple[str, ...], client: str | None, **flags: Any) -> None:
    """Add or change many items, all or none. Only a column's name or a flag says what it is."""
    run, file = run_and_file(paths)
    result = opened(run, flags).put_items(file, client=client)
    changed = {"title": 0, "available": 0} | result["changed"]
    counts = ", ".join(f"{field} of {count:,}" for field, count in changed.items())
    print(
        printable(f"Stored {result['stored']:,} item(s), {result['new']:,} new. Changed: {counts}.")
    )


@click.command()
@run_argument
@user_option
@client_option
def export(run: str | None, user: str, client: str | None) -> None:
    """Print all that is held about a user, as JSON."""
    print(json.dumps(opened(run, {}).export(user, client=client), indent=2))


@click.command()
@run_argument
@user_option
@client_option
@click.pass_obj
def forget(training: Any, run: str | None, user: str, client: str | None) -> None:
    """Remove a user from every run that shares this one's live data, and from later training."""
    from fedrec.store.lineage import sharing_runs
    from fedrec.store.run import find_run

    if not find_run(run).has("run"):
        raise FedrecError(
            f"{run} is not a run, so nothing was recorded. If the first run is still to come, "
            "take the user's rows out of your export."
        )
    recommender = opened(run, {})
    runs = sharing_runs(recommender.trained.run)[0]
    with_report = [each for each in runs if each.report_file.exists()]
    user = recommender.user_id(user, client)
    try:
        was_held = recommender.forget(user, client=client)
    finally:
        for each in with_report:
            if not each.report_file.exists():
                training.redraw_report(each)
    if not was_held:
        progress(printable(recommender.unknown(user)))
        print(printable(f"Nothing was held of {user!r}. Later training will leave their rows out."))
        return
    print(printable(f"User {user!r} is gone from {', '.join(str(each.path) for each in runs)}."))
    until = "a training from scratch; give that one --live-from with this run"
    if recommender.trained.run.is_a_nodes:
        until = "the federation's next shared run"
    print(f"Your own exports are unchanged. Their trace in the shared weights lasts until {until}.")


@click.command()
@click.argument("source", type=click.Path(path_type=Path))
@click.argument("out", type=click.Path(path_type=Path))
def backup(source: Path, out: Path) -> None:
    """Copy SOURCE to the new folder OUT, with its live data, while it is served.

    SOURCE is a run, its link, a folder of runs, or a node's folder with its key and ledger.
    """
    from fedrec.store.backup import back_up
    from fedrec.store.run import RunFolder

    back_up(source, out)
    restore = (
        "promote it to a link, with --force" if source.is_symlink() else "put it in that place"
    )
    print(printable(f"Copied {source} to {out}. To restore it, {restore}."))
    if (run := RunFolder(source)).has("run") and run.is_deployed:
        progress("The keys and the ledger are not in a run. For those, back up the folder above.")


COMMANDS = [backup, serve, add, item, items, export, forget]
