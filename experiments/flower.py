"""`flwr run .` on a SuperLink of its own, offline, and stopped afterwards.

    python -m experiments.flower [--clients 5] [KEY=VALUE ...]

A bare `flwr run` leaves a SuperLink behind, reuses one from another folder, and exits with 0
when the run fails. This does none of those.
"""

import json
import os
import subprocess
import tempfile
from pathlib import Path

import click

from experiments.simulation.offline import offline_variables
from fedrec.cli.common import HELP, run_command
from fedrec.deployment.processes import PROGRAMS, Processes, environment, free_port
from fedrec.errors import FedrecError


def flwr_run(project: Path, clients: int, configs: list[str]) -> None:
    """One run for each run config. Relative paths in them start from the current folder."""
    with tempfile.TemporaryDirectory() as scratch, Processes() as processes:
        home, port = Path(scratch), free_port()
        variables = environment(home) | offline_variables(home)
        variables["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"] = str(port)
        link = f"--insecure --simulation --host 127.0.0.1 --port {port}"
        processes.start(
            home, [str(PROGRAMS / "flower-superlink"), *link.split()], variables, Path.cwd()
        )
        processes.await_port(port)
        nodes = f"num-supernodes={clients} client-resources-num-cpus=1"
        flwr = str(PROGRAMS / "flwr")
        for config in configs:
            command = [flwr, "run", os.fspath(project), "--stream", "--federation-config", nodes]
            subprocess.run(
                [*command, *(["-c", config] if config else [])], env=variables, check=False
            )
        listed = subprocess.run(
            [flwr, "list", "--format", "json"], env=variables, capture_output=True, check=False
        )
        statuses = [run["status"] for run in json.loads(listed.stdout).get("runs", [])]
        if statuses != ["finished:completed"] * len(configs):
            raise FedrecError(f"Flower reports {statuses or 'no run'}. The log above says why.")


@click.command(context_settings=HELP)
@click.option("--clients", type=click.IntRange(min=1), default=5, help="Number of simulated nodes.")
@click.argument("config", nargs=-1)
def main(clients: int, config: tuple[str, ...]) -> None:
    """Run the project in the current folder through `flwr run`. CONFIG is Flower's run config."""
    flwr_run(Path.cwd(), clients, [" ".join(config)])


if __name__ == "__main__":
    run_command(main)
