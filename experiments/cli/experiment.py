"""`experiment`: train one federated recommender, and show what happened."""

import atexit
import gc
import sys
import time
from typing import Any

import click

from fedrec.cli.common import (
    HELP,
    TRAINS,
    given,
    progress,
    run_command,
    user_data_option,
    version_option,
)
from fedrec.store.run import run_to_train

STARTED = time.perf_counter()
GARBAGE_OBJECTS = 100_000  # between collections; at the default, they take a fifth of the imports


@click.command(context_settings=HELP, **TRAINS)
@click.option("--out", help="The run folder. Default: a new one under ./runs.")
@click.option("--resume", is_flag=True, help="Go on from the last whole round of --out.")
@click.option(
    "--runtime", type=click.Choice(["local", "ray"]), default="local",
    help="Clients as threads of this process, or on Flower's simulation engine.",
)  # fmt: skip
@click.option("--tensorboard", is_flag=True, help="Write each round's figures for TensorBoard.")
@user_data_option
@version_option
def experiment(
    out: str | None,
    resume: bool,
    runtime: str,
    tensorboard: bool,
    user_data: bool | None,
    **flags: Any,
) -> None:
    """Train SVD++ by FedAvg across simulated clients, and build the item graph for the lists.

    With no flags: 30 rounds on 100,004 real ratings. On implicit feedback it builds only the lists,
    unless you give --model.
    """
    from experiments.simulation.export import BackgroundExport

    # Before the other imports, since TensorFlow's takes longest.
    export = click.get_current_context().with_resource(BackgroundExport())

    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from experiments.report.closing import show_results
    from experiments.report.page import write_report
    from experiments.rounds import told_of_rounds
    from experiments.simulation.driver import return_freed_memory, run_training
    from fedrec.progress import telling_of_steps
    from server.job import TrainingJob
    from server.training import latest_figure

    run = run_to_train(out, resume)
    if resume and not run.has("run"):
        progress(f"{run.path} holds no run to resume, so a new one starts.")
    job = TrainingJob(run, given(flags), resume, started=STARTED)
    rounds = job.settings().rounds
    columns = ("Round", MofNCompleteColumn(), BarColumn(), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), disable=not sys.stderr.isatty())

    def on_round(done: list[dict[str, Any]]) -> None:
        export.end_if_spare()
        number, text = latest_figure(done) or (0, "")
        if not bar.task_ids:
            bar.start()
            bar.add_task("", total=rounds)
        bar.update(bar.task_ids[0], completed=len(done), description=text)
        if bar.disable and text:
            progress(f"Round {number}: {text}")

    with telling_of_steps(progress) as step:

        def on_step(text: str) -> None:
            return_freed_memory()
            step(text)

        job.on_round, job.on_step = on_round, on_step
        job.on_trained, job.export = export.start, lambda run: None
        try:
            with told_of_rounds(job, tensorboard=tensorboard):
                step("Reading the data")
                run_training(job, runtime)
        finally:
            if bar.task_ids:
                bar.stop()
        run.remember()
        with run.locked():
            step("Drawing the report")
            page = write_report(run, user_data)
            if export.is_pending:
                step("Saving model.keras")
            export.wait()
    show_results(run, page, tensorboard)


def main() -> None:
    gc.set_threshold(GARBAGE_OBJECTS)
    atexit.register(gc.freeze)  # or Python searches all objects several times as it ends
    run_command(experiment)
