"""What the server's owner does to a running SuperLink: admit nodes, submit runs, see how far they
are.
"""

import json
import secrets
import subprocess
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import fedrec
from fedrec.deployment.credentials import OWNER_ONLY
from fedrec.deployment.processes import PROGRAMS, environment, listening, toml_pairs
from fedrec.errors import FedrecError
from fedrec.store.files import read_json, write_json, write_text
from fedrec.version import __version__
from server.deployment.flower_internals import stored_login

ROOT = Path(fedrec.__file__).parents[1]
PACKAGES = ("fedrec", "server", "clients")
CONNECTION = "federation"
FLOWERS_WORDS = "ServerApp failed with exception: "
SECRET_FILE = "control.secret"


def is_running(home: Path) -> bool:
    return listening(read_json(home / "server.json")["port"])


def renew_access(home: Path) -> None:
    """A new secret for the SuperLink about to start, and a FLWR_HOME with which `flwr` uses it."""
    secret = secrets.token_hex(32)
    write_text(home / SECRET_FILE, secret, OWNER_ONLY)
    address = f"127.0.0.1:{read_json(home / 'server.json')['port']}"
    connection = toml_pairs(
        {"address": address, "root-certificates": str(home.resolve() / "ca.crt")}
    )
    lines = ["[superlink]", f'default="{CONNECTION}"', f"[superlink.{CONNECTION}]", *connection, ""]
    write_text(home / "flwr" / "config.toml", "\n".join(lines))
    write_json(home / "flwr" / "credentials.yaml", stored_login(address, secret), OWNER_ONLY)


def _flwr(home: Path, *arguments: object) -> dict[str, Any]:
    """Flower's own command line."""
    command = [str(PROGRAMS / "flwr"), *map(str, arguments), CONNECTION, "--format", "json"]
    done = subprocess.run(
        command, env=environment(home), capture_output=True, text=True, check=False
    )
    answer = (
        json.loads(done.stdout) if done.stdout.startswith("{") else {"error": done.stderr[-300:]}
    )
    if not answer.get("success"):
        raise FedrecError(f"The SuperLink did not carry out `flwr {arguments[0]}`: {answer}")
    return dict(answer)


def public_keys(home: Path) -> dict[int, Path]:
    return dict(sorted((int(key.stem), key) for key in (home / "nodes").glob("[0-9]*.pub")))


def register(home: Path, keys: list[Path]) -> None:
    """The SuperLink keeps its state in memory, which is faster, so this is done at each start."""
    with ThreadPoolExecutor(4) as pool:
        answers = pool.map(lambda key: _flwr(home, "supernode", "register", key.resolve()), keys)
        for key, answer in zip(keys, answers, strict=True):
            write_text(key.with_suffix(".id"), str(answer["node-id"]))


def unregister(home: Path, key: Path) -> None:
    _flwr(home, "supernode", "unregister", key.with_suffix(".id").read_text())


def node_states(home: Path) -> dict[int, str]:
    """ "online", "offline", or "registered" for a node that has not connected yet."""
    states = {each["node-id"]: each["status"] for each in _flwr(home, "supernode", "list")["nodes"]}
    ids = {number: key.with_suffix(".id") for number, key in public_keys(home).items()}
    return {
        n: states.get(file.read_text(), "-") if file.exists() else "-" for n, file in ids.items()
    }


def _bundle(home: Path, config: Mapping[str, Any]) -> Path:
    """fedrec's own nodes ignore the code in it. A stock SuperNode runs it."""
    app = home / "app"
    for stale in app.rglob("*.py"):
        stale.unlink()
    for path in (path for package in PACKAGES for path in (ROOT / package).rglob("*.py")):
        target = app / path.relative_to(ROOT)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_bytes(path.read_bytes())
    lines = [
        f'[project]\nname="fedrec"\nversion="{__version__}"',
        'description="fedrec"\nlicense="Apache-2.0"',
        '[tool.flwr.app]\npublisher="fedrec"',
        '[tool.flwr.app.components]\nserverapp="server.deployment.app:app"',
        'clientapp="clients.app:app"',
        "[tool.flwr.app.config]",
        *toml_pairs({key.replace("_", "-"): value for key, value in config.items()}),
    ]
    write_text(app / "pyproject.toml", "\n".join(lines) + "\n")
    return app.resolve()


def submit(home: Path, config: Mapping[str, Any]) -> None:
    """Run the installed code with this run config, show its log, and fail if the run does."""
    if not is_running(home):
        raise FedrecError("The SuperLink is not running. Start it with `fedrec federation up`.")
    run_id = _flwr(home, "run", _bundle(home, config))["run-id"]
    while True:  # the log's stream ends with the run; Flower's exit code is 0 even if it failed
        command = [str(PROGRAMS / "flwr"), "log", run_id, CONNECTION, "--stream"]
        subprocess.run(command, env=environment(home), check=False)
        try:
            listed = _flwr(home, "list", "--run-id", run_id)["runs"][0]
        except FedrecError:
            raise FedrecError(
                "The SuperLink has stopped. Start it again, and repeat this with --resume."
            ) from None
        if listed["status"].startswith("finished"):
            break
    if listed["status"] != "finished:completed":
        cause = str(listed.get("status-details", "")).replace("--out", "--name")
        raise FedrecError(f"The run failed. {cause.removeprefix(FLOWERS_WORDS)}")
