"""`experiment`: train one federated recommender, and show what happened."""

import shlex
import sys
import time
from pathlib import Path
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
from fedrec.store.run import RunFolder, run_to_train

STARTED = time.perf_counter()
MOST_CLIENT_ROWS = 10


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
    """Train across simulated clients: a model, and the lists. On events, no model by default.

    With no flags: 30 rounds on 100,004 real ratings.
    """
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress

    from experiments.report.page import write_report
    from experiments.rounds import told_of_rounds
    from experiments.simulation.driver import return_freed_memory, run_training
    from experiments.simulation.export import BackgroundExport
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
        number, text = latest_figure(done) or (0, "")
        if not bar.task_ids:
            bar.start()
            bar.add_task("", total=rounds)
        bar.update(bar.task_ids[0], completed=len(done), description=text)
        if bar.disable and text:
            progress(f"Round {number}: {text}")

    def on_step(text: str) -> None:
        return_freed_memory()
        progress(text)

    with BackgroundExport() as export:
        job.on_round, job.on_step = on_round, on_step
        job.on_model, job.export = export.start, lambda run: None
        try:
            with told_of_rounds(job, tensorboard=tensorboard):
                run_training(job, runtime)
        finally:
            if bar.task_ids:
                bar.stop()
        run.remember()
        with run.locked():
            page = write_report(run, user_data)
            _show_results(run, page, tensorboard)
            return_freed_memory()
            export.wait()


def _show_results(run: RunFolder, page: Path, tensorboard: bool) -> None:
    from experiments.report import tables
    from fedrec.cli import tables as common
    from fedrec.cli.display import say, show
    from fedrec.data.odd_rows import fees_note
    from fedrec.serving.recommender import Recommender
    from fedrec.store.client import ClientStore

    metrics, settings = run.read("metrics"), run.settings()
    if not metrics["test_ratings"]:
        say("Nothing was held out, so there is nothing to measure.")
    if gains := tables.member_gains(run):
        show(common.gains(gains))
    if metrics["rmse"] is not None:
        if 0 < len(metrics["clients"]) <= MOST_CLIENT_ROWS and not settings.user_clients:
            show(tables.by_client(metrics["clients"]))
        show(tables.overall(metrics, settings))
        if metrics["rmse"] > 1.02 * metrics["baselines"]["biases"]["rmse"]:
            progress("The model is worse than biases only. Try other settings.")
    rankers, serving = metrics["rankers"], metrics["lists"]["ranker"]
    if run.server.has("ranker"):
        serving, rankers = tables.served_quality(Recommender(run.path), metrics)
    if metrics["lists"]["users"]:
        show(common.list_quality(rankers, settings.at, serves=serving))
    sentences = [tables.lists_sentence(rankers, serving, settings.at)]
    sentences.append(tables.repeats_note(metrics, settings))
    fees = fees_note(run.public().catalogue()) if settings.feedback == "events" else None
    for sentence in filter(None, [*sentences, fees, tables.incomplete_sentence(metrics)]):
        say(sentence)
    if metrics.get("exposure") is not None:
        shares = (f"{share:.1%} by {name}" for name, share in metrics["exposure_by_ranker"].items())
        say(
            f"Honest users with item {settings.target_item} in their top {settings.at}: "
            f"{', '.join(shares)}."
        )
    if "privacy" in metrics:
        say(tables.privacy_sentence(metrics["privacy"]))
    if rounds := metrics["rounds"]:
        upload = rounds[-1]["bytes_up"] / max(rounds[-1]["clients"], 1) / 1e6
        say(
            f"Training took {metrics['seconds']['train']:.1f} s for "
            f"{common.counted(len(rounds), 'round')}, in each of which a member uploaded "
            f"{upload:.2f} MB."
        )
        if (chosen := metrics["model_round"]) < len(rounds):
            say(f"The model is that of round {chosen}, which did best on validation rows.")
    if "graph" in metrics:
        upload = metrics["graph"]["bytes_up"] / settings.clients / 1e6
        say(
            f"The lists took {metrics['seconds']['lists']:.1f} s, and {upload:.0f} "
            f"MB from each {'node' if settings.user_clients else 'member'}."
        )
    if (scalars := run.path / "tensorboard").exists():
        say(f"Curves: tensorboard --logdir {shlex.quote(str(scalars))}")
    elif tensorboard:
        progress("--tensorboard had no effect, as no round was trained.")
    say(f"Report: {page}")
    users = (user for client in run.clients() for user in ClientStore(client).user_ids())
    say(f"Next: fedrec recommend {shlex.join([str(run.path), '--user', next(users)])}")


def main() -> None:
    run_command(experiment)
