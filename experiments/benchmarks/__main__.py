"""The command line of the benchmarks."""

import tempfile
from importlib import import_module
from pathlib import Path

import click

from experiments.cli.common import HELP, run_command

MODULES = {
    "surprise": "speed", "myfm": "speed", "secure": "speed", "startup": "speed",
    "ten_million": "scale", "many_clients": "scale", "reading": "scale", "neighbours": "scale",
    "newcomers": "accuracy", "warm_start": "accuracy", "sparse": "accuracy", "deals": "accuracy",
    "epsilon": "accuracy", "faithfulness": "explanations",
    "evaluator": "ranking", "lists": "ranking", "leak": "leak",
}  # fmt: skip


@click.command(context_settings=HELP)
@click.argument("name", type=click.Choice(list(MODULES)))
@click.option("--dataset", default="ml-1m", help="A name or path, as for `experiment`.")
def benchmark(name: str, dataset: str) -> None:
    """Run one benchmark and print its table as Markdown."""
    measure = getattr(import_module(f"experiments.benchmarks.{MODULES[name]}"), name)
    with tempfile.TemporaryDirectory() as scratch:
        table = measure(dataset, Path(scratch))
    print(f"{table.title}\n\n{table.markdown()}")


run_command(benchmark)
