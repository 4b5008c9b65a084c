"""Starting and stopping Flower's processes."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from fedrec.errors import FedrecError

# These keep Flower and Ray from calling out.
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_DEDUP_LOGS": "0",  # or Ray holds repeated lines back until after a run's summary
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this binds Ray to loopback
}
PROGRAMS = Path(sys.executable).parent
START_SECONDS, STOP_SECONDS = 90, 8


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


def end_with_parent() -> None:
    """A worker that outlived a killed command would go on uploading, unseen by its owner."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os.kill(-os.getpid(), signal.SIGKILL)  # its process group, and so its helpers too

    threading.Thread(target=watch, daemon=True).start()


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
                last = (home / "log.txt").read_text(errors="replace").strip().rpartition("\n")[2]
                raise FedrecError(f"{home} has stopped: {last} (more in {home / 'log.txt'})")

    def await_port(self, port: int) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not listening(port):
            self.require_alive()
            if time.monotonic() > deadline:
                raise FedrecError(f"The SuperLink did not open port {port} in {START_SECONDS} s.")
            time.sleep(0.2)
