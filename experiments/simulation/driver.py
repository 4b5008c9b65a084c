"""Running the ServerApp and the ClientApp together on this machine."""

import ctypes
import gc
import logging
import platform
import resource
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict
from flwr.serverapp.strategy import Strategy as FlowerStrategy

from clients import app as clients_app
from clients.context import by_publication, clear_caches
from clients.data import load_simulation
from clients.flower_messages import Mod
from clients.linking import link_members
from experiments.simulation.grid import RUN_ID, SERVER_NODE, LocalGrid
from experiments.simulation.offline import offline
from fedrec.data.sources import with_absolute_paths
from fedrec.errors import FedrecError, quiet
from fedrec.store.run import RunFolder
from fedrec.training.flower import name_of
from server.app import Job, make_app
from server.job import TrainingJob

SMALL_RUN_KILOBYTES = 2**20


def reuse_freed_memory() -> None:
    """Have glibc keep freed buffers. Each message is copied a few times, and fetching fresh
    pages for every copy took longer than the training itself."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, arena_max = -1, -3, -8
        for option, value in ((trim_threshold, 2**29), (mmap_threshold, 2**25), (arena_max, 1)):
            ctypes.CDLL(None).mallopt(option, value)


def return_freed_memory() -> None:
    """What one step has freed is often of the wrong sizes for the next. A small run keeps it,
    since fetching the pages again takes time."""
    if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss <= SMALL_RUN_KILOBYTES:
        return
    by_publication.clear()
    gc.collect()  # signals refer to each other, so nothing else frees their tables
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def simulate(job: Job, clients: int, runtime: str = "local", client: Any = clients_app.app) -> None:
    reuse_freed_memory()
    try:
        if runtime == "ray":
            _on_ray(job, clients, client)
            return
        grid = LocalGrid(client, clients)
        try:
            make_app(job)(grid, Context(RUN_ID, SERVER_NODE, {}, RecordDict(), {}))
        finally:
            grid.close()
    finally:
        clear_caches()


def _on_ray(job: Job, clients: int, client: Any) -> None:
    failures: list[Exception] = []

    def guarded(grid: Any) -> None:
        try:
            job(grid)
        except Exception as error:  # Flower would print a traceback and raise its own error
            failures.append(error)

    with offline():
        from flwr.simulation import run_simulation

        logging.getLogger("flwr").setLevel(logging.ERROR)
        backend: Any = {
            "client_resources": {"num_cpus": 1},
            "init_args": {"include_dashboard": False, "log_to_driver": False},
        }
        run_simulation(make_app(guarded), client, clients, backend_config=backend)
    if failures:
        raise failures[0]


def _set_objects_aside(job: TrainingJob) -> Sequence[Mod]:
    """Settings are stored, so they hold only the names of Flower's objects. Returns the mods."""
    given = dict(job.given)
    if not isinstance(given.get("strategy", ""), str):
        job.flower = given["strategy"]
        if not isinstance(job.flower, FlowerStrategy):
            raise FedrecError("strategy is a name, or an object of flwr.serverapp.strategy.")
        given["strategy"] = f"flower:{name_of(job.flower)}"
    mods = [] if isinstance(given.get("mods"), str) else given.pop("mods", None) or []
    if not isinstance(mods, Sequence) or any(isinstance(m, type) or not callable(m) for m in mods):
        raise FedrecError("mods is a list of functions and objects, such as LocalDpMod(...).")
    job.given = given | ({"mods": ", ".join(map(name_of, mods))} if mods else {})
    return mods


def _read_data(job: TrainingJob) -> None:
    """Reading here reports bad data as itself, before any client starts or any file is written."""
    settings = job.settings()
    simulation = (loaded := load_simulation(settings, job.run, job.session)).simulation
    assert simulation and simulation.homes
    if settings.client_files:
        link_members(loaded, job.session)
    if settings.client_column and not job.given.get("clients"):
        job.given = {**job.given, "clients": len(simulation.names)}


def run_training(job: TrainingJob, runtime: str = "local") -> None:
    reuse_freed_memory()
    mods = _set_objects_aside(job)
    job.given = with_absolute_paths(job.given)
    _read_data(job)
    simulate(job, job.settings().clients, runtime, clients_app.make_app(mods))


def train_quietly(path: Path, given: Mapping[str, Any]) -> RunFolder:
    """A run that only its figures are wanted of: no Keras file. It goes on where it stopped."""
    job = TrainingJob(RunFolder(path), given, resume=True, export=lambda run: None)
    with quiet(logging.WARNING):
        run_training(job)
    return job.run
