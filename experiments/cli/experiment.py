"""`experiment`: train one federated model, and show what happened."""

import shlex
import sys
import time
from pathlib import Path
from typing import Any

import click

from experiments.cli.common import HELP, flags_of, given, run_command, version_option
from fedrec.settings import FileOptions, Settings

STARTED = time.perf_counter()
MOST_CLIENT_ROWS = 20
no_user_data = click.option(
    "--no-user-data", is_flag=True, help="Leave the example users out of report.html."
)


@click.command(context_settings=HELP)
@flags_of(Settings, without=FileOptions.model_fields)
@click.option("--out", help="The run folder. Default: a new one under ./runs.")
@click.option("--resume", is_flag=True, help="Go on from the last whole round of --out.")
@click.option(
    "--runtime", type=click.Choice(["local", "ray"]), default="local",
    help="Clients as threads of this process, or on Flower's simulation engine.",
)  # fmt: skip
@no_user_data
@flags_of(FileOptions)
@version_option
def experiment(
    out: str | None, resume: bool, runtime: str, no_user_data: bool, **flags: Any
) -> None:
    """Train SVD++ across simulated clients. With no flags: 30 rounds on 100,004 real ratings."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from experiments.driver import run_training
    from experiments.export import BackgroundExport
    from experiments.report import write_report
    from fedrec.runs import RunFolder, find_run, new_run_path
    from server.job import TrainingJob

    run = find_run(out, "run.json") if out or resume else RunFolder(Path(new_run_path()))
    job = TrainingJob(run, given(flags), resume, started=STARTED)
    rounds = job.settings().rounds
    columns = ("Round", MofNCompleteColumn(), BarColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())

    def on_round(done: list[dict[str, Any]]) -> None:
        error = done[-2]["rmse"] if len(done) > 1 else None
        text = "" if error is None else f"held-out RMSE {error:.4f}"
        bar.start()
        if not bar.task_ids:
            bar.add_task("", total=rounds)
        bar.update(bar.task_ids[0], completed=len(done), description=text)
        if bar.disable and text:
            print(f"Round {len(done) - 1}: {text}", file=sys.stderr)

    with BackgroundExport() as export:
        job.on_round, job.export = on_round, export
        try:
            run_training(job, runtime)
        finally:
            if bar.task_ids:
                bar.stop()
        run.remember()
        with run.locked():
            page = write_report(run, user_data=not no_user_data)
            export.wait()
    _show_results(run, page)


def _show_results(run: Any, page: Path) -> None:
    from experiments import tables
    from experiments.cli.display import say, show
    from fedrec.storage import read_arrays, read_json

    metrics, settings = read_json(run.metrics_file), run.settings()
    if metrics["rmse"] is None:
        say("Nothing was held out, so there is no error to report.")
    else:
        if metrics["clients"]:
            show(tables.by_client(metrics["clients"], MOST_CLIENT_ROWS))
        show(tables.overall(metrics, f"{settings.model} ({settings.strategy})"))
        if metrics["rmse"] > 1.02 * metrics["baselines"]["biases"]["rmse"]:
            print("The model is worse than biases only. Try other settings.", file=sys.stderr)
    if "privacy" in metrics:
        say(tables.privacy_sentence(metrics["privacy"]))
    last = metrics["rounds"][-1]
    say(
        f"{len(metrics['rounds'])} round(s) in {metrics['seconds']['train']:.1f} s; a client "
        f"uploads {last['bytes_up'] / last['clients'] / 1e6:.2f} MB a round. Report: {page}"
    )
    users = (
        u for c in run.members() for u in read_arrays(c.path / "ratings.npz")["users"].tolist()
    )
    say(f"Next: fedrec recommend {shlex.join([str(run.path), '--user', next(users)])}")


def main() -> None:
    run_command(experiment)
