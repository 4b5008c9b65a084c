"""The ServerApp. `flwr run` describes the job in its run config; a driver hands one over."""

import logging
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec.errors import FedrecError
from fedrec.progress import Tell, telling_of_steps
from fedrec.store.run import RunFolder, find_run, run_to_train
from server.guard.job import GuardJob
from server.job import TrainingJob
from server.training import latest_figure

Job = Callable[[Grid], None]
OnEnd = Callable[[RunFolder], None]
log = logging.getLogger("fedrec")


def _log_saved(run: RunFolder) -> None:
    log.info("Saved. Next: fedrec report %s", Path(run.path).resolve())


def make_app(job: Job | None = None, on_end: OnEnd = _log_saved) -> ServerApp:
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        if job:
            job(grid)
            return
        try:
            with telling_of_steps(log.info) as step:
                trained = _run_from_config(grid, dict(context.run_config), step)
            if trained:
                on_end(trained)
        except FedrecError as error:
            sys.tracebacklimit = 0  # Flower logs it, and a user's mistake needs only its message
            raise error from None

    return server_app


def _run_from_config(grid: Grid, config: dict[str, Any], step: Tell) -> RunFolder | None:
    """Returns the run, if it was trained."""
    logging.basicConfig(format="%(message)s")
    logging.getLogger("flwr").propagate = False  # or that would print its debugging lines too
    log.setLevel(logging.INFO)
    given = {key.replace("-", "_"): value for key, value in config.items() if value != ""}
    task, out, resume = (
        given.pop("task", "train"),
        given.pop("out", None),
        given.pop("resume", False),
    )
    guard = {k.removeprefix("guard_"): given.pop(k) for k in list(given) if k.startswith("guard_")}
    # Flower accepts only the keys that pyproject.toml lists, which a plug-in's cannot be among.
    given |= dict(pair.split("=", 1) for pair in str(given.pop("strategy_settings", "")).split())
    if task == "guard":
        run = find_run(out)
        with run.noting_failure("GUARD"):
            GuardJob(run, guard, bool(resume), on_step=step)(grid)
        results = run.read("guard")
        outcome = "Formula" if results.get("serves", True) else "No formula won. The best was"
        log.info("%s: %s", outcome, results["formula"])
        return None
    if task == "train":
        run = run_to_train(out, bool(resume))
        earlier, admitted = given.pop("formula_from", None), given.pop("admitted", "")
        job = TrainingJob(run, given, bool(resume), on_round=_log_round, on_step=step)
        job.admitted = admitted.splitlines()
        job.formula_from = RunFolder(Path(earlier)) if earlier else None
        if not job.resuming and run.holds_something():
            job.settings()  # it refuses the folder, which must then stay as it is
        step("Waiting for the clients to read their data")
        with run.noting_failure("training"):
            job(grid)
        run.remember()
        return run
    raise FedrecError(f"task {task!r}: choose train or guard.")


def _log_round(rounds: list[dict[str, Any]]) -> None:
    if latest := latest_figure(rounds):
        log.info("Round %d: %s", *latest)
    else:
        log.info("Round %d done", len(rounds))


app = make_app()
