"""The command line of the benchmarks."""

import tempfile
from importlib import import_module
from pathlib import Path

import click

from fedrec.cli.common import HELP, run_command

MODULES = {
    "speed": "surprise myfm secure flwr_run startup",
    "scale": "ten_million hundred_million ten_times bayes_memory many_clients reading neighbours",
    "accuracy": "newcomers warm_start sparse partitions epsilon",
    "lists": "ease als clients defaults",
    "members": "members young_members bad_partners",
    "alone": "alone",
    "ablation": "ablation",
    "footprint": "footprint",
    "noise": "noise",
    "sites": "sites",
    "matching": "matching",
    "nights": "nights",
    "sequences": "next_item next_order guard_gains",
    "guard": "evolution evaluator",
    "serving": "latency http new_items",
    "deployment": "rounds example",
    "explanations": "faithfulness",
    "live": "model_change large_shop",
    "leak": "leak lone_buyer rivals",
    "keras_models": "keras_round flower_users",
    "published": "published",
    "studies": "user_clients dropouts upload_bits poisoning time_effects",
}
HOMES = {name: module for module, names in MODULES.items() for name in names.split()}


@click.command(context_settings=HELP)
@click.argument("name", type=click.Choice(list(HOMES)))
@click.argument("settings", nargs=-1, metavar="[SETTING=VALUE]...")
@click.option("--dataset", default="ml-1m", help="A name or path, as for `experiment`.")
def benchmark(name: str, settings: tuple[str, ...], dataset: str) -> None:
    """Run one benchmark and print its table as Markdown. Settings are `experiment`'s."""
    measure = getattr(import_module(f"experiments.benchmarks.{HOMES[name]}"), name)
    pairs = (setting.split("=", 1) for setting in settings)
    given = {"dataset": dataset} | {key.replace("-", "_"): value for key, value in pairs}
    with tempfile.TemporaryDirectory() as scratch:
        found = measure(given, Path(scratch))
    tables = found if isinstance(found, list) else [found]
    print("\n\n".join(f"{table.title}\n\n{table.markdown()}" for table in tables))


run_command(benchmark)
