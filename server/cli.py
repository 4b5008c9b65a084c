"""The `fedrec federation` commands of the server's owner."""

import json
from pathlib import Path
from typing import Any

import click

from fedrec.cli.common import EVOLVES, TRAINS, given, json_option, progress
from fedrec.cli.deployment import (
    folder_argument,
    keep_option,
    keep_running,
    name_option,
    resume_option,
)
from fedrec.errors import FedrecError
from fedrec.settings import FileOptions, GuardSettings
from fedrec.settings.run import SIMULATION_ONLY

TRUST = "refuse the changed set once; each owner then accepts it with `fedrec federation trust`."
NODES_OWN = (
    *FileOptions.model_fields,
    "client_files",
    "prefix_users",
    "client_column",
    "client_items",
    "client_links",
    "test",
    "clients",
    "partition",
    "live_from",
    "concentration",
    *SIMULATION_ONLY,
)


@click.command()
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
    from server.deployment import folders

    nodes = len(data) or nodes
    folders.initialise(folder, nodes, host, port, list(data), keys=not no_keys)
    if sample:
        folders.split_sample(folder, nodes)
    step = (
        "each owner runs fedrec federation keygen" if no_keys else f"fedrec federation up {folder}"
    )
    print(f"Made {folder}/server and {nodes} node folder(s). Next: {step}")
    if nodes == 2:
        progress(
            "With two nodes, masks hide each upload from the server, but not from the partner. "
            'Each owner must consent, with "min-clients": 2 in node.json.'
        )


@click.command()
@folder_argument
@click.option("--key", required=True, type=click.Path(path_type=Path), help="The node's node.pub.")
@click.option("--node", type=click.IntRange(min=0), help="Its number. Default: a new node.")
def add(folder: Path, key: Path, node: int | None) -> None:
    """On the server: admit a node's key. It takes part from the next run on."""
    from server.deployment.folders import add_node

    number = add_node(folder, key, node)
    print(f"Node {number} is admitted. It needs node.json and ca.crt from {folder}/node-{number}.")
    print(f"Nodes that already know their partners {TRUST}")


@click.command()
@folder_argument
@click.option("--node", required=True, type=click.IntRange(min=0), help="Its number.")
def revoke(folder: Path, node: int) -> None:
    """On the server: shut a node out, at once."""
    from server.deployment.folders import revoke_node

    revoke_node(folder, node)
    print(f"Node {node} is revoked. The other nodes {TRUST}")


@click.command()
@folder_argument
@click.option("--host", help="A new name for the server. Default: as it is.")
def renew(folder: Path, host: str | None) -> None:
    """On the server: make a certificate for another year."""
    from server.deployment import folders

    nodes = (
        "Give every node the new server/ca.crt."
        if folders.renew(folder, host)
        else "The nodes' ca.crt stays valid."
    )
    print(f"Renewed. Restart the server. {nodes}")


@click.command()
@folder_argument
@click.option(
    "--listen", default="127.0.0.1", help="0.0.0.0 lets other machines reach the nodes' API."
)
def server(folder: Path, listen: str) -> None:
    """Run the server alone."""
    from server.deployment.launch import start_server

    keep_running(lambda processes: start_server(processes, folder / "server", listen))


def _submit(folder: Path, name: str, config: dict[str, Any]) -> None:
    from fedrec.deployment.credentials import read_public_key
    from fedrec.store.node import NodeFolder
    from server.deployment.control import public_keys, submit

    run, trains = NodeFolder(folder / "server" / "runs").run(name), "task" not in config
    if run.has("run") and not config["resume"] and trains:
        raise FedrecError(
            f"There is a run {name!r} already. Give another --name, --again, or --resume."
        )
    if trains:
        keys = map(read_public_key, public_keys(folder / "server").values())
        config = config | {"admitted": "\n".join(keys)}
    submit(folder / "server", config | {"out": str(run.path.resolve())})
    click.get_current_context().obj.show_deployed(run, trains)


def _is_given(option: str) -> bool:
    source = click.get_current_context().get_parameter_source(option)
    return source is not click.core.ParameterSource.DEFAULT


def _again(folder: Path, name: str | None, keep: int, resume: bool, flags: dict[str, Any]) -> None:
    from fedrec.data.sources import with_absolute_paths
    from fedrec.retraining.again import dated_run
    from fedrec.store.link import Link
    from fedrec.store.node import NodeFolder
    from server.deployment.control import public_keys
    from server.run_settings import same_protection

    home = NodeFolder(folder / "server" / "runs")
    if resume:
        raise FedrecError(
            "--again begins a new run. To go on with one, give its --name with --resume."
        )
    if not (finished := [run for run in home.runs() if run.has("metrics")]):
        raise FedrecError("No run has finished here yet. Train one without --again.")
    last, nights = finished[-1], Link(home.path / "again")
    asked = same_protection(last.settings(), with_absolute_paths(flags))
    asked |= {"clients": len(public_keys(folder / "server")), "resume": False}
    with nights.locked():
        run = home.run(name) if name else dated_run(home.path, "shared")
        if not name:
            nights.own(run)
        try:
            _submit(folder, run.path.name, asked | {"formula_from": str(last.path.resolve())})
        finally:
            nights.prune(keep)


@click.command(**TRAINS, without=set(NODES_OWN) - {"feedback"})
@folder_argument
@name_option
@resume_option
@click.option("--again", is_flag=True, help="The last run's settings, under a new name.")
@keep_option
@click.option(
    "--exact", is_flag=True, default=None,
    help="Sum without noise. FedAvg, Keras models and GUARD across members need it, and it needs "
    "the consent of every node's owner.",
)  # fmt: skip
def train(folder: Path, name: str, resume: bool, again: bool, keep: int, **flags: Any) -> None:
    """Train on the running federation: masked, and differentially private at epsilon 10.

    The catalogue defaults to FOLDER/server/items.csv.
    """
    from fedrec.data.sources import with_absolute_paths
    from fedrec.store.files import read_json
    from fedrec.strategies import resolve
    from server.deployment.control import public_keys
    from server.run_settings import as_deployed, require_public

    if (earlier := flags.get("init_from")) and (
        named := folder / "server" / "runs" / earlier
    ).is_dir():
        flags["init_from"] = str(named)
    elif earlier and not Path(earlier).is_dir():
        raise FedrecError(f"--init-from {earlier}: {named.parent} holds no run of that name.")
    listed = folder / "server" / "items.csv"
    public: dict[str, Any] = {"items": listed} if listed.exists() else {}
    scale = read_json(folder / "server" / "server.json").get("scale")
    if scale and not resume and flags["feedback"] != "events":
        public["scale"] = scale
    if again:
        _again(folder, name if _is_given("name") else None, keep, resume, given(flags))
        return
    if _is_given("keep"):
        raise FedrecError("--keep counts the runs of --again. Leave it out.")
    asked = with_absolute_paths(public | given(flags))
    asked["clients"] = max(len(public_keys(folder / "server")), 1)
    if not resume:
        require_public(resolve(as_deployed(asked)))
    _submit(folder, name, asked | {"resume": resume})


@click.command(**EVOLVES)
@folder_argument
@name_option
@resume_option
def guard(folder: Path, name: str, resume: bool, **flags: Any) -> None:
    """Evolve a ranking formula across the members of a run that was trained with --exact."""
    from fedrec.store.node import NodeFolder
    from server.guard.job import require_guardable

    GuardSettings.of(given(flags))
    require_guardable(NodeFolder(folder / "server" / "runs").run(name))
    config = {f"guard_{key}": value for key, value in given(flags).items()}
    _submit(folder, name, config | {"task": "guard", "resume": resume})


@click.command()
@folder_argument
@json_option
def status(folder: Path, as_json: bool) -> None:
    """On the server: who is connected, and how far each run is."""
    from fedrec.deployment.credentials import expiry
    from fedrec.store.node import NodeFolder
    from server.deployment import control

    home = folder / "server"
    running = control.is_running(home)
    found: dict[str, Any] = {
        "running": running,
        "certificate_expires": f"{expiry(home / 'server.crt'):%Y-%m-%d}",
        "nodes": control.node_states(home)
        if running
        else dict.fromkeys(control.public_keys(home), "offline"),
        "runs": {run.path.name: run.progress() for run in NodeFolder(home / "runs").attempts()},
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


COMMANDS = [init, add, revoke, renew, server, train, guard, status]
