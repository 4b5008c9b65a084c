"""Starting and stopping the SuperLink and the SuperNodes, and submitting runs to them."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from experiments.deployment.node import CLIENT_APP, app_files
from experiments.simulation.offline import QUIET
from fedrec.errors import FedrecError
from fedrec.store.files import read_json, write_text

PROGRAMS = Path(sys.executable).parent
START_SECONDS, STOP_SECONDS = 90, 8
CONNECTION = "federation"


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def environment(home: Path) -> dict[str, str]:
    path = (
        f"{PROGRAMS}{os.pathsep}{os.environ.get('PATH', '')}"  # Flower starts its helpers by name
    )
    brisk = {"FLWR_SUPEREXEC_TASK_POLL_INTERVAL": "0.3"}
    return {**brisk, **os.environ, **QUIET, "PATH": path, "FLWR_HOME": str(home.resolve() / "flwr")}


def toml_pairs(values: Mapping[str, Any]) -> list[str]:
    return [f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in values.items()]


class Processes:
    """Each in a process group of its own, so that stopping it takes its helpers too."""

    def __init__(self) -> None:
        self.running: dict[Path, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for home in reversed(list(self.running)):
            self.stop(home)

    def start(
        self,
        home: Path,
        command: list[str],
        variables: dict[str, str] | None = None,
        cwd: Path | None = None,
    ) -> None:
        with (home / "log.txt").open("ab") as log:
            self.running[home] = subprocess.Popen(
                command,
                cwd=cwd or home,
                env=variables or environment(home),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                umask=0o077,
            )

    def stop(self, home: Path, how: signal.Signals = signal.SIGTERM) -> None:
        process = self.running.pop(home)
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, how)
            process.wait(STOP_SECONDS)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    def require_alive(self) -> None:
        for home, process in self.running.items():
            if process.poll() is not None:
                raise FedrecError(
                    f"The process of {home} has stopped. {home / 'log.txt'} says why."
                )

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not listening(port):
            self.require_alive()
            if time.monotonic() > deadline:
                raise FedrecError(f"The SuperLink did not open port {port} in {START_SECONDS} s.")
            time.sleep(0.2)

    def start_server(self, home: Path, listen: str = "127.0.0.1") -> None:
        port = read_json(home / "server.json")["port"]
        if listening(port):
            raise FedrecError(
                f"Port {port} is in use. Stop what holds it, or change {home}/server.json."
            )
        flags = (
            f"--host {listen} --port {port} --ssl-ca-certfile ca.crt "
            "--ssl-certfile server.crt --ssl-keyfile server.key --enable-supernode-auth "
            "--database state.db --disable-runtime-dependency-installation"
        )
        self.start(home, [str(PROGRAMS / "flower-superlink"), *flags.split()])
        self.await_port(port)
        for key in sorted((home / "nodes").glob("*.pub")):
            if not (done := key.with_suffix(".registered")).exists():
                answer = json.loads(
                    flwr(
                        home, "supernode", "register", key.resolve(), CONNECTION, "--format", "json"
                    )
                )
                if not answer["success"]:
                    raise FedrecError(f"{key} could not be registered: {answer}")
                done.touch()

    def start_node(self, home: Path) -> None:
        node = read_json(home / "node.json")
        flags = "--root-certificates ca.crt --auth-supernode-private-key node.key "
        flags += f"--host 127.0.0.1 --port {free_port()}"
        command = [
            sys.executable,
            "-P",
            "-m",
            "experiments.deployment.node",
            "--superlink",
            node["superlink"],
        ]
        self.start(
            home, [*command, *flags.split(), "--node-config", " ".join(toml_pairs(node["config"]))]
        )

    def start_all(self, folder: Path) -> None:
        self.start_server(folder / "server")
        for home in sorted(folder.glob("node-*")):
            self.start_node(home)


def flwr(home: Path, *arguments: object, show: bool = False) -> str:
    """Flower's command line, pointed at the SuperLink of this server folder."""
    address = f"127.0.0.1:{read_json(home / 'server.json')['port']}"
    connection = toml_pairs(
        {"address": address, "root-certificates": str(home.resolve() / "ca.crt")}
    )
    lines = ["[superlink]", f'default="{CONNECTION}"', f"[superlink.{CONNECTION}]", *connection, ""]
    write_text(home / "flwr" / "config.toml", "\n".join(lines))
    command = [str(PROGRAMS / "flwr"), *map(str, arguments)]
    output = None if show else subprocess.PIPE
    return (
        subprocess.run(command, env=environment(home), stdout=output, text=True, check=False).stdout
        or ""
    )


def submit(home: Path, config: Mapping[str, Any]) -> None:
    """Bundle the installed code with this run config, run it, and fail if the run does."""
    if not listening(read_json(home / "server.json")["port"]):
        raise FedrecError("The SuperLink is not running. Start it with `fedrec federation up`.")
    app = home / "app"
    for name, content in app_files().items():
        write_text(app / name, content.decode())
    lines = [
        '[project]\nname="fedrec"\nversion="0.1.0"\ndescription="fedrec"\nlicense="Apache-2.0"',
        '[tool.flwr.app]\npublisher="fedrec"',
        f'[tool.flwr.app.components]\nserverapp="server.app:app"\nclientapp="{CLIENT_APP}"',
        "[tool.flwr.app.config]",
        *toml_pairs({key.replace("_", "-"): value for key, value in config.items()}),
    ]
    write_text(app / "pyproject.toml", "\n".join(lines) + "\n")
    started = json.loads(flwr(home, "run", app.resolve(), CONNECTION, "--format", "json"))
    if not started["success"]:
        raise FedrecError(f"Flower refused the run: {started}")
    while True:  # the log's stream ends with the run; Flower's exit code is 0 even if it failed
        flwr(home, "log", started["run-id"], CONNECTION, "--stream", show=True)
        listed = json.loads(
            flwr(home, "list", CONNECTION, "--run-id", started["run-id"], "--format", "json")
        )
        status = (
            listed["runs"][0]["status"]
            if listed["success"]
            else "finished: no answer from the SuperLink"
        )
        if status.startswith("finished"):
            break
    if status != "finished:completed":
        raise FedrecError(f"The run ended as {status}. Its log, above, says why.")
