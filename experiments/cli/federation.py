"""`fedrec federation`: run between separate machines, or try that on one."""

import json
import signal
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from experiments.cli.common import EVOLVES, TRAINS, given, json_option, progress
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, GuardSettings

folder_argument = click.argument("folder", type=click.Path(path_type=Path), default="federation")
node_argument = click.argument("folder", type=click.Path(path_type=Path), metavar="NODE_FOLDER")
name_option = click.option(
    "--name", default="first", help="The run's name, on the server and on each node."
)
resume_option = click.option("--resume", is_flag=True, help="Go on with the run of this name.")
stock_option = click.option(
    "--stock",
    is_flag=True,
    help="Use Flower's own SuperNode: slower, and it runs the code it is sent.",
)
NODES_OWN = (
    *FileOptions.model_fields,
    "client_files",
    "prefix_users",
    "client_column",
    "test",
    "clients",
    "partition",
    "live_from",
)


@click.group("federation")
def group() -> None:
    """A real SuperLink and nodes, with TLS and node keys. FOLDER defaults to ./federation."""


@group.command()
@folder_argument
@click.option(
    "--nodes", type=click.IntRange(min=1), default=3, help="Number of nodes, without --data."
)
@click.option(
    "--data", multiple=True, type=click.Path(path_type=Path), help="A node's file; repeat for each."
)
@click.option(
    "--sample", is_flag=True, help="Split the sample's users among the nodes, for a trial."
)
@click.option("--host", default="127.0.0.1", help="The name by which the nodes reach the server.")
@click.option("--port", type=click.IntRange(1, 65535), default=8000, help="The server's port.")
@click.option("--no-keys", is_flag=True, help="Make no node keys: each owner runs `keygen`.")
def init(
    folder: Path,
    nodes: int,
    data: tuple[Path, ...],
    sample: bool,
    host: str,
    port: int,
    no_keys: bool,
) -> None:
    """Make the certificates, keys and configuration."""
    from experiments.deployment import folders

    nodes = len(data) or nodes
    folders.initialise(folder, nodes, host, port, list(data), keys=not no_keys)
    if sample:
        folders.split_sample(folder, nodes)
    step = (
        "each owner runs fedrec federation keygen" if no_keys else f"fedrec federation up {folder}"
    )
    print(f"Made {folder}/server and {nodes} node folder(s). Next: {step}")


@group.command()
@node_argument
@click.option("--replace", is_flag=True, help="Replace the key that the folder has.")
def keygen(folder: Path, replace: bool) -> None:
    """On a node: make its key. Only node.pub goes to the server's owner."""
    from experiments.deployment.credentials import write_node_key

    if (folder / "node.key").exists() and not replace:
        raise FedrecError(f"{folder} has a key already. Give --replace to make a new one.")
    folder.mkdir(0o700, parents=True, exist_ok=True)
    write_node_key(folder)
    print(f"Send {folder / 'node.pub'} to the server's owner, who runs `fedrec federation add`.")


@group.command()
@folder_argument
@click.option("--key", required=True, type=click.Path(path_type=Path), help="The node's node.pub.")
@click.option("--node", type=click.IntRange(min=0), help="Its number. Default: a new node.")
def add(folder: Path, key: Path, node: int | None) -> None:
    """On the server: admit a node's key. It takes part from the next run on."""
    from experiments.deployment.folders import add_node

    number = add_node(folder, key, node)
    print(f"Node {number} is admitted. It needs node.json and ca.crt from {folder}/node-{number}.")


@group.command()
@folder_argument
@click.option("--node", required=True, type=click.IntRange(min=0), help="Its number.")
def revoke(folder: Path, node: int) -> None:
    """On the server: shut a node out, at once."""
    from experiments.deployment.folders import revoke_node

    revoke_node(folder, node)
    print(f"Node {node} is revoked. New runs go on without it.")


@group.command()
@folder_argument
@click.option("--host", help="A new name for the server. Default: as it is.")
def renew(folder: Path, host: str | None) -> None:
    """On the server: make a certificate for another year."""
    from experiments.deployment import folders

    nodes = (
        "Give every node the new server/ca.crt."
        if folders.renew(folder, host)
        else "The nodes' ca.crt stays valid."
    )
    print(f"Renewed. Restart the server. {nodes}")


def _serve(start: Callable[[Any], None]) -> None:
    from experiments.deployment.launch import Launcher

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with Launcher() as processes:
            start(processes)
            print("Running. Ctrl-C stops it. Each folder's log is its log.txt.", flush=True)
            while True:
                processes.require_alive()
                time.sleep(0.5)
    except KeyboardInterrupt:
        progress("Stopped.")


@group.command()
@folder_argument
@stock_option
def up(folder: Path, stock: bool) -> None:
    """Run the server and all nodes on loopback, until Ctrl-C."""
    _serve(lambda processes: processes.start_all(folder, stock))


@group.command()
@folder_argument
@click.option(
    "--listen", default="127.0.0.1", help="0.0.0.0 lets other machines reach the nodes' API."
)
def server(folder: Path, listen: str) -> None:
    """Run the server alone."""
    _serve(lambda processes: processes.start_server(folder / "server", listen))


@group.command()
@node_argument
@stock_option
def node(folder: Path, stock: bool) -> None:
    """Run one node from its own folder. It runs only the fedrec that is installed here."""
    from clients.node import Node
    from clients.policy import Policy
    from experiments.deployment.node import Unreachable, check_server
    from fedrec.store.files import read_json

    record = read_json(folder / "node.json")
    Policy.of_node(Node(record["config"]))
    try:
        check_server(record["superlink"], folder / "ca.crt")
    except Unreachable as error:
        progress(f"{error} The node keeps trying.")
    _serve(lambda processes: processes.start_node(folder, stock))


def _submit(folder: Path, name: str, config: dict[str, Any]) -> None:
    from experiments.deployment.control import submit
    from fedrec.store.node import NodeFolder

    run = NodeFolder(folder / "server" / "runs").run(name)
    submit(folder / "server", config | {"out": str(run.path.resolve())})
    print(f"Done. On a node: fedrec recommend NODE_FOLDER/runs/{name} --user U")


@group.command(**TRAINS, without=set(NODES_OWN) - {"feedback"})
@folder_argument
@name_option
@resume_option
def train(folder: Path, name: str, resume: bool, **flags: Any) -> None:
    """Train on the running federation. The catalogue defaults to FOLDER/server/items.csv."""
    from experiments.deployment.control import public_keys
    from experiments.simulation.driver import with_absolute_paths
    from fedrec.strategies import resolve

    listed = folder / "server" / "items.csv"
    asked = with_absolute_paths(({"items": listed} if listed.exists() else {}) | given(flags))
    asked["clients"] = max(len(public_keys(folder / "server")), 1)
    if not resume:
        resolve(asked)
    _submit(folder, name, asked | {"resume": resume})


@group.command(**EVOLVES)
@folder_argument
@name_option
@resume_option
def guard(folder: Path, name: str, resume: bool, **flags: Any) -> None:
    """Evolve a ranking formula on the running federation."""
    GuardSettings.of(given(flags))
    config = {f"guard_{key}": value for key, value in given(flags).items()}
    _submit(folder, name, config | {"task": "guard", "resume": resume})


@group.command()
@folder_argument
@json_option
def status(folder: Path, as_json: bool) -> None:
    """On the server: who is connected, and how far each run is."""
    from experiments.deployment import control
    from experiments.deployment.credentials import expiry
    from fedrec.store.node import NodeFolder

    home = folder / "server"
    running = control.is_running(home)
    found: dict[str, Any] = {
        "running": running,
        "certificate_expires": f"{expiry(home / 'server.crt'):%Y-%m-%d}",
        "nodes": control.node_states(home)
        if running
        else dict.fromkeys(control.public_keys(home), "offline"),
        "runs": {run.path.name: run.progress() for run in NodeFolder(home / "runs").runs()},
    }
    if as_json:
        print(json.dumps(found, indent=2))
        return
    print(
        f"The server is {'running' if running else 'stopped'}. Its certificate lasts "
        f"until {found['certificate_expires']}."
    )
    for number, state in found["nodes"].items():
        print(f"Node {number}: {'not connected yet' if state == 'registered' else state}")
    for name, state in found["runs"].items():
        print(f"Run {name}: {state}")


@group.command()
@node_argument
@json_option
def uploads(folder: Path, as_json: bool) -> None:
    """On a node: all that it has uploaded. --json lists every upload on its own."""
    from experiments.cli.display import show
    from experiments.deployment.folders import node_runs
    from experiments.report.tables import Table

    entries = node_runs(folder).uploads()
    if as_json:
        print(json.dumps({"uploads": entries}, indent=2))
        return
    sizes: dict[tuple[str, ...], list[int]] = {}
    for each in entries:
        sizes.setdefault(
            (each["run"], each["task"], each["protection"], each["reveals"]), []
        ).append(each["bytes"])
    rows = [[*kind[:2], str(len(own)), f"{sum(own):,}", *kind[2:]] for kind, own in sizes.items()]
    show(
        Table(
            f"{len(entries)} upload(s)",
            ["Run", "Task", "Uploads", "Bytes", "Protection", "Unprotected, it reveals"],
            rows,
        )
    )


@group.command()
@node_argument
@json_option
def ledger(folder: Path, as_json: bool) -> None:
    """On a node: the privacy budget that it has spent, over all its runs."""
    from clients.node import Node
    from clients.policy import Policy
    from experiments.deployment.folders import node_runs
    from fedrec.federation.noise import epsilon_of
    from fedrec.store.files import read_json

    policy, runs = (
        Policy.of_node(Node(read_json(folder / "node.json")["config"])),
        node_runs(folder),
    )
    entries = runs.ledger().values()
    names = dict.fromkeys(each["run"] for each in entries)
    found: dict[str, Any] = {
        "epsilon": epsilon_of((each["noise"] for each in entries), policy.max_delta),
        "delta": policy.max_delta,
        "max_epsilon": policy.max_epsilon,
        "runs": {
            n: epsilon_of((e["noise"] for e in entries if e["run"] == n), policy.max_delta)
            for n in names
        },
        "uploads_without_noise": sum("noised" not in each["protection"] for each in runs.uploads()),
    }
    if as_json:
        print(json.dumps(found, indent=2))
        return
    for name, epsilon in found["runs"].items():
        print(f"Run {name}: epsilon {epsilon:.3g}")
    limit = "no limit" if policy.max_epsilon is None else f"a limit of {policy.max_epsilon:g}"
    print(f"Together: epsilon {found['epsilon']:.3g} at delta {policy.max_delta:g}, with {limit}.")
    if found["uploads_without_noise"]:
        print(
            f"{found['uploads_without_noise']} upload(s) had no noise, and no epsilon covers those."
        )
