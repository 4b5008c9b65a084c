"""`fedrec federation`: run between separate machines, or try that on one."""

import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from experiments.cli.common import EVOLVES, TRAINS, given
from fedrec.settings import GuardSettings, Settings

folder_argument = click.argument("folder", type=click.Path(path_type=Path), default="federation")
name_option = click.option(
    "--name", default="first", help="The run's name, on the server and on each node."
)
resume_option = click.option("--resume", is_flag=True, help="Go on with the run of this name.")


@click.group("federation")
def group() -> None:
    """A real SuperLink and SuperNodes, with TLS and node keys. FOLDER defaults to ./federation."""


@group.command()
@folder_argument
@click.option(
    "--nodes", type=click.IntRange(min=1), default=3, help="Number of nodes, without --data."
)
@click.option(
    "--data",
    multiple=True,
    type=click.Path(path_type=Path),
    help="A node's ratings; repeat for each.",
)
@click.option("--sample", is_flag=True, help="Deal the sample's users to the nodes, for a trial.")
@click.option("--host", default="127.0.0.1", help="The name by which the nodes reach the server.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, help="The server's port.")
def init(
    folder: Path, nodes: int, data: tuple[Path, ...], sample: bool, host: str, port: int
) -> None:
    """Make the certificates, keys and configuration."""
    from experiments.deployment.setup import deal_sample, initialise

    nodes = len(data) or nodes
    initialise(folder, nodes, host, port, list(data))
    if sample:
        deal_sample(folder, nodes)
    print(f"Made {folder}/server and {nodes} node folder(s). Next: fedrec federation up {folder}")


def _serve(start: Callable[[Any], None]) -> None:
    from experiments.deployment.processes import Processes

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Processes() as processes:
            start(processes)
            print("Running. Ctrl-C stops it. Each folder's log is its log.txt.", flush=True)
            while True:
                processes.require_alive()
                time.sleep(0.5)
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)


@group.command()
@folder_argument
def up(folder: Path) -> None:
    """Run the server and all nodes on loopback, until Ctrl-C."""
    _serve(lambda processes: processes.start_all(folder))


@group.command()
@folder_argument
@click.option("--listen", default="127.0.0.1", help="The address to listen on. Fence it first.")
def server(folder: Path, listen: str) -> None:
    """Run the server alone."""
    _serve(lambda processes: processes.start_server(folder / "server", listen))


@group.command()
@click.argument("folder", type=click.Path(path_type=Path))
def node(folder: Path) -> None:
    """Run one node from its own folder. It refuses any code but what is installed here."""
    _serve(lambda processes: processes.start_node(folder))


def _submit(folder: Path, name: str, config: dict[str, Any]) -> None:
    from experiments.deployment.processes import submit

    submit(folder / "server", config | {"out": str((folder / "server" / "runs" / name).resolve())})
    print(f"Done. On a node: fedrec recommend NODE_FOLDER/runs/{name} --user U")


@group.command(**TRAINS)
@folder_argument
@name_option
@resume_option
def train(folder: Path, name: str, resume: bool, **flags: Any) -> None:
    """Train on the running federation. The catalogue defaults to FOLDER/server/items.csv."""
    from experiments.simulation.driver import with_absolute_paths

    listed = folder / "server" / "items.csv"
    asked = ({"items": listed} if listed.exists() else {}) | given(flags)
    Settings.of(with_absolute_paths(asked))
    _submit(folder, name, with_absolute_paths(asked) | {"resume": resume})


@group.command(**EVOLVES)
@folder_argument
@name_option
@resume_option
def guard(folder: Path, name: str, resume: bool, **flags: Any) -> None:
    """Evolve a ranking formula on the running federation."""
    GuardSettings.of(given(flags))
    config = {f"guard_{key}": value for key, value in given(flags).items()}
    _submit(folder, name, config | {"task": "guard", "resume": resume})
