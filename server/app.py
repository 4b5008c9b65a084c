"""The ServerApp. `flwr run` describes the job in its run config; a driver hands one over."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fedrec.errors import FedrecError
from fedrec.runs import RunFolder, find_run, new_run_path
from fedrec.storage import read_json
from server.job import TrainingJob

Job = Callable[[Grid], None]
log = logging.getLogger("fedrec")


def make_app(job: Job | None = None) -> ServerApp:
    server_app = ServerApp()

    @server_app.main()
    def main(grid: Grid, context: Context) -> None:
        if job:
            job(grid)
        else:
            _run_from_config(grid, dict(context.run_config))

    return server_app


def _run_from_config(grid: Grid, config: dict[str, Any]) -> None:
    logging.basicConfig(format="%(message)s")
    log.setLevel(logging.INFO)
    given = {key.replace("-", "_"): value for key, value in config.items() if value != ""}
    task, out, resume = (
        given.pop("task", "train"),
        given.pop("out", None),
        given.pop("resume", False),
    )
    guard = {k.removeprefix("guard_"): given.pop(k) for k in list(given) if k.startswith("guard_")}
    if task == "guard":
        from server.guard import GuardJob

        run = find_run(out)
        GuardJob(run, guard, bool(resume), on_step=log.info)(grid)
        log.info("Formula: %s", read_json(run.guard / "results.json")["formula"])
    elif task == "train":
        run = find_run(out, "run.json") if out or resume else RunFolder(new_run_path())
        TrainingJob(run, given, bool(resume), on_round=_log_round)(grid)
        run.remember()
        results = read_json(run.metrics_file)
        if results["rmse"] is not None:
            baseline = results["baselines"]["biases"]["rmse"]
            log.info("RMSE %.4f (biases only: %.4f)", results["rmse"], baseline)
        log.info("Saved. Next: fedrec report %s", Path(run.path).resolve())
    else:
        raise FedrecError(f"task {task!r}: choose train or guard.")


def _log_round(rounds: list[dict[str, Any]]) -> None:
    error = rounds[-2]["rmse"] if len(rounds) > 1 else None
    log.info("Round %d done%s", len(rounds), f"; RMSE before it {error:.4f}" if error else "")


app = make_app()
