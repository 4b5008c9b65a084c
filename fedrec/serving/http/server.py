"""Running the service under uvicorn."""

import logging
import os
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import uvicorn
from fastapi import FastAPI
from threadpoolctl import threadpool_limits
from uvicorn.supervisors import Multiprocess

from fedrec.errors import FedrecError
from fedrec.serving.arms import Arms
from fedrec.serving.http.app import create_app
from fedrec.serving.http.gate import is_loopback
from fedrec.serving.http.service import Service

log = logging.getLogger("fedrec")
RUN_VARIABLE, KEY_VARIABLE = "FEDREC_SERVE_RUN", "FEDREC_SERVE_KEY_FILE"
ARMS_VARIABLE = "FEDREC_SERVE_ARMS"
STOP_SECONDS = 10


def _key(file: Path | str | None) -> str | None:
    if not file:
        return None
    key = Path(file).read_text("utf-8-sig", "replace").strip()
    if not (key and key.isascii() and key.isprintable()):
        raise FedrecError(f"{file} must hold the key as one line of ASCII text.")
    return key


def _app(run: Path, key: str | None, arms: str | None) -> FastAPI:
    service = Service(run, Arms(arms) if arms else None)
    threadpool_limits(1)  # one list is too little work to share out; --workers uses more cores
    return create_app(service, key)


def worker_app() -> FastAPI:
    return _app(
        Path(os.environ[RUN_VARIABLE]), _key(os.environ[KEY_VARIABLE]), os.environ[ARMS_VARIABLE]
    )


def shared_socket(config: uvicorn.Config) -> socket.socket:
    """Without TCP_NODELAY, which its connections inherit, each kept-alive request waits 40 ms."""
    listening = config.bind_socket()
    listening.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listening


def serve(
    run: Path,
    host: str,
    port: int,
    api_key_file: Path | None,
    workers: int,
    access_log: bool,
    arms: str | None = None,
) -> None:
    key = _key(api_key_file)
    if key is None and not is_loopback(host):
        raise FedrecError(f"--host {host} is open to other machines, so it needs --api-key-file.")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:  # so that a mistake is reported before the model is loaded
        with socket.create_server((host, port), family=family) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise FedrecError(
            f"Cannot listen on {host}, port {port}: {error.strerror}. Give another --port "
            "or --host."
        ) from None
    app: FastAPI | str = _app(run, key, arms)
    log.info(
        "Serving %s at http://%s:%d/. Ctrl-C stops it.",
        run,
        f"[{host}]" if ":" in host else host,
        port,
    )
    with tempfile.TemporaryDirectory() as figures:
        if workers > 1:
            app = f"{__name__}:worker_app"
            os.environ.update({RUN_VARIABLE: str(run), KEY_VARIABLE: str(api_key_file or "")})
            os.environ[ARMS_VARIABLE] = arms or ""
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = figures
        config = uvicorn.Config(
            app, host=host, port=port, workers=workers, factory=workers > 1, access_log=access_log,
            log_level="info" if access_log else "warning", timeout_graceful_shutdown=STOP_SECONDS,
            timeout_worker_healthcheck=60,
        )  # fmt: skip
        with suppress(KeyboardInterrupt):
            if workers == 1:
                uvicorn.Server(config).run()
            else:
                Multiprocess(config, uvicorn.Server(config).run, [shared_socket(config)]).run()
