"""What a command says when its run has ended."""

import shlex
from dataclasses import replace
from pathlib import Path

from experiments.report import tables
from experiments.report.members import member_facts
from fedrec.cli import tables as common
from fedrec.cli.common import progress
from fedrec.cli.display import say, show
from fedrec.data.odd_rows import fees_note
from fedrec.serving.recommender import Recommender
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder

MOST_CLIENT_ROWS = 10


def show_results(run: RunFolder, page: Path, tensorboard: bool = False) -> None:
    metrics, settings = run.read("metrics"), run.settings()
    if not metrics["test_ratings"]:
        say("Nothing was held out, so there is nothing to measure.")
    if gains := tables.member_gains(run):
        show(common.gains(gains))
    if metrics["rmse"] is not None:
        if 0 < len(metrics["clients"]) <= MOST_CLIENT_ROWS and not settings.user_clients:
            show(tables.by_client(metrics["clients"], member_facts(run)))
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
    for sentence in tables.training_sentences(metrics, settings.at):
        say(sentence)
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


def show_deployed(run: RunFolder) -> None:
    """What the server may know of a run: under noise no figure, and never a member's own lists."""
    metrics, settings = run.read("metrics"), run.settings()
    if metrics["rmse"] is not None:
        show(tables.overall(metrics, settings))
    if metrics.get("lists", {}).get("users"):
        table = common.list_quality(metrics["rankers"], settings.at)
        show(replace(table, title=f"The shared signals alone. {table.title}"))
    if privacy := metrics.get("privacy"):
        say(
            f"All that left the nodes is differentially private for each user, at epsilon "
            f"{privacy['epsilon']:.3g} and delta {privacy['delta']:g}."
        )
    else:
        say("The totals are exact. The server and every member can learn of one person from them.")
    repeats = tables.repeats_note(metrics, settings)
    if "privacy" in metrics and settings.feedback == "events" and settings.repeats == "auto":
        repeats = "Lists leave out what a user has had. If customers re-order, give --repeats yes."
    for sentence in filter(None, [repeats, tables.incomplete_sentence(metrics)]):
        say(sentence)
    if settings.lists != "off":
        say("Each member ranks by a blend of its own, and only it can measure that: fedrec gains.")
    say(f"A node serves the run {run.path.name} if that passes its checks; its log.txt says so.")
    say("On a node: fedrec recommend NODE_FOLDER/current --user U")


def show_deployed_guard(run: RunFolder) -> None:
    results = run.read("guard")
    for table in tables.guard_tables(results):
        show(table)
    if results.get("serves", True):
        say(f"The formula is {results['formula']}{tables.against_default(results)}")
        say("A node serves it only if it passes the node's own checks; its log.txt says so.")
    else:
        say("No formula clearly beat the default ranker on validation data, so no list changes.")
