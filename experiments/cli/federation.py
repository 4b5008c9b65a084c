"""`fedrec federation`: the server's commands, a node's, and a trial of both on one machine."""

from pathlib import Path

import click

from clients import cli as node_commands
from fedrec.cli.deployment import folder_argument, keep_running, stock_option
from server import cli as server_commands


@click.command()
@folder_argument
@stock_option
def up(folder: Path, stock: bool) -> None:
    """Run the server and all nodes on loopback, until Ctrl-C."""
    from experiments.launcher import start_all

    keep_running(lambda processes: start_all(processes, folder, stock))


@click.group("federation", commands=[up, *server_commands.COMMANDS, *node_commands.COMMANDS])
def group() -> None:
    """A real SuperLink and nodes, with TLS and node keys. FOLDER defaults to ./federation."""
