"""The `fedrec` commands that run simulations: guard, compare and sweep; and report."""

from pathlib import Path
from typing import Any

import click

from fedrec.cli.common import EVOLVES, TRAINS, given, progress, run_argument, user_data_option
from fedrec.settings import GuardSettings


@click.command(**EVOLVES)
@run_argument
@click.option("--resume", is_flag=True, help="Go on from the last whole generation.")
@click.option("--pooled", is_flag=True, help="Study: put all users on one client.")
@click.option(
    "--protocol", type=click.Choice(["run", "paper"]), default="run",
    help="The run's own split, or a pooled study with the paper's 1.4% held out and sampled hits.",
)  # fmt: skip
@click.option(
    "--paper-table", is_flag=True, help="Study: the paper's table, from 3 variants x 5 seeds."
)
@user_data_option
def guard(
    run: str | None, resume: bool, pooled: bool, protocol: str, paper_table: bool,
    user_data: bool | None, **flags: Any,
) -> None:  # fmt: skip
    """Evolve a ranking formula across the run's clients. If it wins, `recommend` ranks by it.

    A study is a run of its own under RUN/studies, and leaves RUN's ranker as it is.
    """
    from experiments.report import tables
    from experiments.report.page import write_report
    from experiments.report.privacy import shows_users
    from experiments.studies import guard as studies
    from fedrec.cli.display import say, show
    from fedrec.progress import telling_of_steps
    from fedrec.store.run import find_run

    whole = folder = find_run(run)
    GuardSettings.of(given(flags))
    if paper_table:
        for table in studies.paper_table(folder, given(flags), progress):
            show(table)
        return
    if pooled or protocol == "paper":
        folder = studies.pooled_run(folder, paper=protocol == "paper")
    with telling_of_steps(progress) as step:
        results = studies.run_guard(folder, given(flags), resume, step)
    for table in tables.guard_tables(results):
        show(table)
    lists = results.get("lists", {})
    if lists.get("users"):
        say(f"The candidates miss {lists['missed']:.0%} of the relevant held-out items.")
    elif not results["test"]:
        drawn = whole.read("metrics").get("lists", {}).get("users") and flags["test_users"]
        say(
            "No test user was drawn. Raise --test-users."
            if drawn
            else "The run holds out nothing relevant, so there are no test figures."
        )
    if pooled and protocol == "run" and whole.has("guard"):
        federated = whole.read("guard")
        if federated.get("lists", {}).get("users"):
            say(
                "Federated, the winner's NDCG was "
                f"{federated['lists']['rows']['guard']['ndcg']:.4f}."
            )
        elif federated["test"]:
            say(
                "Federated, the chosen formula's recall was "
                f"{federated['test']['guard']['recall']:.3f}."
            )
    with folder.locked():
        page = write_report(folder, shows_users(whole) if user_data is None else user_data)
    say(tables.guard_sentence(results))
    say(f"Took {results['seconds']:.0f} s. Report: {page}")


def _listed(name: str, default: str, what: str) -> Any:
    return click.option(f"--{name}", help=f"{what}, comma-separated.  [default: {default}]")


def _try_option(required: bool) -> Any:
    return click.option(
        "--try", "trials", multiple=True, required=required, metavar="SETTING=A,B",
        help="Values of one setting, such as factors=16,32. Repeat it for a grid.",
    )  # fmt: skip


@click.command(**TRAINS, without=("strategy", "model", "clients", "partition", "seed", "init_from"))
@_listed("strategies", "fedavg,bayes", "Strategies")
@_listed("models", "svdpp", "Models that FedAvg trains")
@_listed("clients", "5", "Numbers of clients")
@_listed("partitions", "even", "Ways to assign the users")
@_listed("seeds", "0,1,2", "Seeds; the split stays that of --split-seed")
@_try_option(required=False)
@click.option(
    "--sampled", type=click.IntRange(min=1),
    help="Also rank each held-out item among so many others. A Keras model then ranks alone.",
)  # fmt: skip
@click.option(
    "--out", default="comparison", help="Folder for the tables, plots and finished cells."
)
def compare(out: str, trials: tuple[str, ...], **flags: Any) -> None:
    """Train a grid of methods on one split, beside pooled data and each client alone.

    A flag that takes a number or a choice takes a list too, as --factors 8,16.
    """
    from experiments.studies.compare import Comparison
    from experiments.studies.sweep import parse_trials
    from fedrec.cli.display import say, show

    for table in Comparison(Path(out), given(flags), parse_trials(trials), progress).run():
        show(table)
    say(f"Tables, LaTeX and plots are in {out}")


@click.command(**TRAINS)
@_try_option(required=True)
@click.option("--out", help="The winner's run folder. Default: a new one under ./runs.")
def sweep(trials: tuple[str, ...], out: str | None, **flags: Any) -> None:
    """Choose settings on validation data; then train the winner and test it, once."""
    from experiments.studies.sweep import parse_trials, run_sweep
    from fedrec.cli.display import say, show

    table, winner = run_sweep(parse_trials(trials), given(flags), out, progress)
    show(table)
    figures = {"RMSE": winner.metrics["rmse"], "NDCG": winner.metrics["lists"]["ndcg"]}
    tested = " and ".join(
        f"{name} is {value:.4f}" for name, value in figures.items() if value is not None
    )
    say(f"The winner is in {winner.path}" + (f"; its test {tested}." if tested else ""))


@click.command()
@run_argument
@user_data_option
def report(run: str | None, user_data: bool | None) -> None:
    """Draw a run as one self-contained page, RUN/report.html.

    Its tables and figures also go into RUN/report/, as CSV, Markdown, LaTeX, SVG and PDF.
    """
    from experiments.report.page import write_report
    from fedrec.store.run import find_run

    folder = find_run(run)
    folder.record()
    with folder.locked():
        print(write_report(folder, user_data, as_files=True))


COMMANDS = [guard, compare, sweep, report]
