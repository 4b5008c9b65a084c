"""The `fedrec` commands that run simulations: guard, compare and sweep."""

import sys
from pathlib import Path
from typing import Any

import click

from experiments.cli.common import flags_of, given, run_argument
from experiments.cli.experiment import no_user_data
from fedrec.settings import GuardSettings, Settings


def _progress(text: str) -> None:
    print(text, file=sys.stderr)


@click.command()
@run_argument
@flags_of(GuardSettings)
@click.option("--resume", is_flag=True, help="Go on from the last whole generation.")
@click.option("--pooled", is_flag=True, help="Study: put all users on one client.")
@click.option(
    "--protocol", type=click.Choice(["run", "paper"]), default="run",
    help="The run's own split, or a pooled study with the paper's 1.4% held out.",
)  # fmt: skip
@click.option(
    "--paper-table", is_flag=True, help="Study: the paper's table, from 3 variants x 5 seeds."
)
@no_user_data
def guard(
    run: str | None, resume: bool, pooled: bool, protocol: str, paper_table: bool,
    no_user_data: bool, **flags: Any,
) -> None:  # fmt: skip
    """Evolve a ranking formula across the run's clients. `recommend` then ranks by it.

    A study is a run of its own under RUN/studies, and leaves RUN's ranker as it is.
    """
    from experiments import guard_studies, tables
    from experiments.cli.display import say, show
    from experiments.report import write_report
    from fedrec.runs import find_run
    from fedrec.storage import read_json

    whole = folder = find_run(run)
    GuardSettings.of(given(flags))
    if paper_table:
        for table in guard_studies.paper_table(folder, given(flags), _progress):
            show(table)
        return
    if pooled or protocol == "paper":
        folder = guard_studies.pooled_run(folder, paper=protocol == "paper")
    results = guard_studies.run_guard(folder, given(flags), resume, _progress)
    if results["test"]:
        show(tables.rankers(results))
    else:
        say("The run holds out no relevant rating, so there are no test figures.")
    show(tables.formulas(results))
    earlier = whole.guard / "results.json"
    comparable = pooled and protocol == "run" and earlier.exists()
    if comparable and (federated := read_json(earlier)["test"]):
        say(f"Federated, the chosen formula's recall was {federated['guard']['recall']:.3f}.")
    with folder.locked():
        page = write_report(folder, user_data=not no_user_data)
    say(f"Ranking by {results['formula']}")
    say(f"Took {results['seconds']:.0f} s. Report: {page}")


def _listed(name: str, default: str, what: str) -> Any:
    return click.option(f"--{name}", default=default, help=f"{what}, comma-separated.")


@click.command()
@_listed("strategies", "fedavg,bayes", "Strategies")
@_listed("models", "svdpp", "Models that FedAvg trains")
@_listed("clients", "5", "Numbers of clients")
@_listed("partitions", "even", "Ways to deal the users")
@_listed("seeds", "0,1,2", "Seeds; the split stays that of --split-seed")
@click.option(
    "--out", default="comparison", help="Folder for the tables, plots and finished cells."
)
@flags_of(Settings, without=("strategy", "model", "clients", "partition", "seed", "init_from"))
def compare(out: str, **flags: Any) -> None:
    """Train a grid of methods on one split, beside pooled data and each client alone."""
    from experiments.cli.display import say, show
    from experiments.compare import AXES, Comparison

    axes = {name: flags.pop(plural).split(",") for plural, name in AXES.items()}
    for table in Comparison(Path(out), given(flags), _progress).run(axes):
        show(table)
    say(f"Tables and plots are in {out}")


@click.command()
@click.option(
    "--try", "trials", multiple=True, required=True, metavar="SETTING=A,B",
    help="Values of one setting, such as factors=16,32. Repeat it for a grid.",
)  # fmt: skip
@click.option("--out", help="The winner's run folder. Default: a new one under ./runs.")
@flags_of(Settings)
def sweep(trials: tuple[str, ...], out: str | None, **flags: Any) -> None:
    """Choose settings on validation data; then train the winner and test it, once."""
    from experiments.cli.display import say, show
    from experiments.sweep import run_sweep

    table, winner = run_sweep(trials, given(flags), out, _progress)
    show(table)
    rmse = winner.metrics["rmse"]
    say(
        f"The winner is in {winner.path}"
        + ("" if rmse is None else f"; its test RMSE is {rmse:.4f}.")
    )


COMMANDS = [guard, compare, sweep]
