"""What the commands of a server and of a node share."""

import signal
import time
from collections.abc import Callable
from pathlib import Path

import click

from fedrec.cli.common import progress
from fedrec.deployment.processes import Processes
from fedrec.limits import KEEP

folder_argument = click.argument("folder", type=click.Path(path_type=Path), default="federation")
node_argument = click.argument("folder", type=click.Path(path_type=Path), metavar="NODE_FOLDER")
name_option = click.option(
    "--name", default="first", help="The run's name, on the server and on each node."
)
keep_option = click.option(
    "--keep",
    type=click.IntRange(min=1),
    default=KEEP,
    help="How many of its own runs stay on disk.",
)
resume_option = click.option("--resume", is_flag=True, help="Go on with the run of this name.")
stock_option = click.option(
    "--stock",
    is_flag=True,
    help="Use Flower's own SuperNode: slower, and it runs the code it is sent.",
)


def keep_running(start: Callable[[Processes], None]) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Processes() as processes:
            start(processes)
            print("Running. Ctrl-C stops it. Each folder's log is its log.txt.", flush=True)
            while True:
                processes.require_alive()
                time.sleep(0.5)
    except KeyboardInterrupt:
        progress("Stopped.")
