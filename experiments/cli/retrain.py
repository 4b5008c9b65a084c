"""`fedrec retrain`."""

import json
import signal
from pathlib import Path

import click

from fedrec.cli.common import json_option, progress
from fedrec.limits import KEEP
from fedrec.progress import telling_of_steps


@click.command()
@click.argument("link", type=click.Path(path_type=Path))
@click.option(
    "--keep", type=click.IntRange(min=1),
    help=f"How many of its own runs stay on disk.  [default: {KEEP}, or a node's keep-runs]",
)  # fmt: skip
@click.option("--force", is_flag=True, help="Train and move the link whatever the checks say.")
@json_option
def retrain(link: Path, keep: int | None, force: bool, as_json: bool) -> None:
    """Train the run behind LINK again, on all of its source's rows, and move the link.

    On a node it keeps the shared tables, and needs neither server nor partner.
    If the data or the lists fail their checks, the link stays and the exit code is 1.
    """
    from experiments import retraining
    from fedrec.cli.display import say

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that it clears up, as on Ctrl-C
    with telling_of_steps(progress) as step:
        result = retraining.retrain(link, keep, force, step)
    print(json.dumps(result, indent=2)) if as_json else say(result["verdict"])
    if result["pruned"]:
        progress(f"Deleted the old runs {', '.join(result['pruned'])}.")
    if result["faults"] and not result["promoted"]:
        raise SystemExit(1)
