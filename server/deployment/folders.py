"""A federation's folders: one for the server and one for each node."""

from pathlib import Path

from fedrec.deployment import credentials
from fedrec.errors import FedrecError
from fedrec.store.files import read_json, write_json, write_text
from fedrec.store.run import RunFolder
from server.deployment import control


def _write_node_folder(folder: Path, number: int, nodes: int, data: Path | None) -> Path:
    server, home = read_json(folder / "server" / "server.json"), folder / f"node-{number}"
    home.mkdir(0o700, parents=True)
    write_text(home / "ca.crt", (folder / "server" / "ca.crt").read_text())
    path = str(data.resolve()) if data else "ratings.csv"
    config = {
        "partition-id": number,
        "num-partitions": nodes,
        "data-path": path,
        "runs-path": "runs",
    }
    write_json(
        home / "node.json", {"superlink": f"{server['host']}:{server['port']}", "config": config}
    )
    return home


def initialise(
    folder: Path, nodes: int, host: str, port: int, data: list[Path], keys: bool = True
) -> None:
    """Without `keys`, each node's owner makes their own."""
    if RunFolder(folder).holds_something():
        raise FedrecError(
            f"{folder} is not empty, and its keys would be lost. Choose another folder."
        )
    if missing := [path for path in data if not path.exists()]:
        raise FedrecError(f"{missing[0]} does not exist. Check --data.")
    server = folder / "server"
    server.mkdir(0o700, parents=True)
    write_json(server / "server.json", {"host": host, "port": port, "nodes": nodes})
    credentials.write_certificates(server, host)
    homes = [_write_node_folder(folder, n, nodes, data[n] if data else None) for n in range(nodes)]
    identities = [credentials.write_node_key(home) for home in homes] if keys else []
    for number, identity in enumerate(identities):
        write_text(server / "nodes" / f"{number}.pub", identity)
        credentials.write_public_keys(homes[number] / "partners", set(identities) - {identity})


def add_node(folder: Path, public_key: Path, number: int | None) -> int:
    """Admit a key: for a node that `initialise` made a folder for, or else for a new one."""
    server, text = folder / "server", credentials.read_public_key(public_key)
    record, keys = read_json(server / "server.json"), control.public_keys(server)
    if any(credentials.read_public_key(key) == text for key in keys.values()):
        raise FedrecError(f"{public_key} is the key of another node already.")
    number = record["nodes"] if number is None else number
    if number in keys or number > record["nodes"]:
        raise FedrecError(f"--node {number}: give a node that has no key, or revoke its key first.")
    if number == record["nodes"]:
        write_json(server / "server.json", record | {"nodes": number + 1})
        if not (folder / f"node-{number}").exists():
            _write_node_folder(folder, number, len(keys) + 1, None)
    write_text(key := server / "nodes" / f"{number}.pub", text)
    if control.is_running(server):
        control.register(server, [key])
    return number


def revoke_node(folder: Path, number: int) -> None:
    server = folder / "server"
    if (key := control.public_keys(server).get(number)) is None:
        raise FedrecError(f"--node {number}: {server} holds no key of that node.")
    if control.is_running(server):
        control.unregister(server, key)
    key.rename(key.with_suffix(".revoked"))


def renew(folder: Path, host: str | None) -> bool:
    """Says whether the nodes need the new ca.crt."""
    server = folder / "server"
    record = read_json(server / "server.json")
    write_json(server / "server.json", record | {"host": host or record["host"]})
    is_new = credentials.write_certificates(server, host or record["host"])
    for home in folder.glob("node-*") if is_new else ():
        write_text(home / "ca.crt", (server / "ca.crt").read_text())
    return is_new


def split_sample(folder: Path, nodes: int) -> None:
    """For a trial: each node gets its part of the sample, and the server what is public."""
    import pandas as pd

    from fedrec.data.sources import locate

    source = locate("sample")
    ratings = pd.read_csv(source.interactions[0].path)
    for n in range(nodes):
        own = ratings[(ratings.userId - 1) % nodes == n]
        write_text(
            folder / f"node-{n}" / "ratings.csv", own.to_csv(index=False), credentials.OWNER_ONLY
        )
        node = read_json(file := folder / f"node-{n}" / "node.json")
        write_json(file, node | {"config": node["config"] | {"allow-exact": True}})  # it is public
    record = read_json(file := folder / "server" / "server.json")
    write_json(file, record | {"scale": f"{ratings.rating.min():g},{ratings.rating.max():g}"})
    if source.items:
        write_text(
            folder / "server" / "items.csv", pd.read_csv(source.items.path).to_csv(index=False)
        )
