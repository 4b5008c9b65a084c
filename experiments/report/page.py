"""report.html: one page that needs nothing outside itself."""

import base64
import shlex
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from experiments.report import privacy, sections, tables
from fedrec.cli import tables as common
from fedrec.cli.tables import Table
from fedrec.data.shard import Shard
from fedrec.serving.recommender import Recommender
from fedrec.settings.base import as_flags
from fedrec.store.client import ClientStore
from fedrec.store.run import RunFolder
from fedrec.strategies import all_strategies, departures

EXAMPLE_USERS = 3
TERMS = {
    "Client": "One organisation, with its own users. Their data stays with it.",
    "Held out": "Rows that were hidden from training, to test on.",
    "Item graph": "A table of which items go together, summed over all clients.",
    "Blend": "A client's own signals and the federation's, weighed on its own validation rows.",
    "Alone": "The same, made of nothing but the client's own rows.",
    "Hit rate": "The share of lists that hold at least one of their user's held-out items.",
    "Recall": "The share of a user's held-out items that are in their list, on average.",
    "NDCG": "From 0 to 1: how many held-out items a list holds, and how near its top they are.",
    "Coverage": "The share of the catalogue that is in somebody's list.",
    "Novelty": "From 0 to 1: how few users already have the listed items.",
}
RATING_TERMS = {
    "RMSE, MAE": (
        "The typical error of a predicted rating: its root mean square, and its mean size."
    ),
    "Biases only": (
        "A simple predictor that knows only how generous a user and how good an item is."
    ),
    "Round": "One exchange in which each client trains and the server combines the results.",
}
GUARD_TERMS = {
    "GUARD": "A search for a readable ranking formula, by genetic programming.",
    "Terminal": "One of the named quantities that a formula is made of.",
}


def _drawn(*groups: sections.Figures) -> list[tuple[str, str]]:
    return [
        (caption, base64.b64encode(svg.encode()).decode()) for g in groups for caption, svg in g
    ]


def _short_list(title: str, items: list[Any]) -> Table:
    return Table(title, ["Title", "Why"], [[each["title"], each["reason"]] for each in items])


def _example(recommender: Recommender, user: str) -> tuple[str, list[Table]]:
    found = recommender.explain(user, neighbors=5)["neighbors"]
    rows = [[each["user"], f"{each['distance']:,.2f}", each["influence"]] for each in found]
    listed = _short_list("Their list", recommender.recommend(user, n=5)["items"])
    return user, [listed, Table("Their nearest users", ["User", "Distance", "Influence"], rows)]


def _visitor_example(recommender: Recommender) -> Table:
    """It holds nobody's data."""
    member = recommender.members.largest
    scale, client = member.trained.scale, member.name or None
    chosen = recommender.recommend(ratings=[], n=21, ranker="popularity")["items"][::10]
    events = [{"item": each["item"]} | ({"rating": scale.high} if scale else {}) for each in chosen]
    title = "An example: a made-up visitor who chose " + "; ".join(each["title"] for each in chosen)
    return _short_list(title, recommender.recommend(ratings=events, n=5, client=client)["items"])


def _typical_users(shard: Shard) -> list[str]:
    by_activity = np.argsort(shard.histories.rows.lengths, kind="stable")
    active = by_activity[shard.histories.rows.lengths[by_activity] > 0]
    return [shard.users[row] for row in active[len(active) // 2 :][:EXAMPLE_USERS]]


def _data_figures(run: RunFolder, recommender: Recommender) -> list[tuple[str, str]]:
    """Of the shared items, on the run's scale."""
    scale, parts = recommender.members.scale, []
    if len(recommender.members.all) > 1:
        scale = recommender.trained.scale
    for member in recommender.members:
        shard = member.trained.items.shared_shard(member.users.shard)
        for each in (shard.histories, shard.held_out):
            same = not scale or scale == shard.scale
            parts.append(
                each.rows
                if same or not scale
                else each.rows.with_values(scale.from_stars(each.stars.values))
            )
    rows, values = (np.concatenate([part[n] for part in parts]) for n in (1, 2))
    if not len(rows):
        return []
    by_item = sections.items(
        run.public().catalogue(), rows[rows >= 0], values[rows >= 0] if scale else None
    )
    return _drawn(
        *([sections.ratings(values, scale)] if scale else []),
        by_item,
        sections.tags(run.settings()),
    )


def write_report(run: RunFolder, user_data: bool | None = None) -> Path:
    user_data = privacy.shows_users(run) if user_data is None else user_data
    record, settings, metrics = run.record(), run.settings(), run.read("metrics")
    shards, rated = [ClientStore(c).shard for c in run.clients()], settings.feedback == "ratings"
    recommender = Recommender(run.path)
    method = f"{settings.model} ({settings.strategy})" if run.public().has("model") else "The blend"
    is_known = settings.strategy.partition(":")[0] in all_strategies()
    repeatable = is_known and not record["deployed"]
    given = departures(settings) if repeatable else {}
    usual = {
        "assortment": "own" if settings.client_files or settings.client_items else "shared",
        "lists": "graph",
        "feedback": "ratings",
        "split": "random" if rated else None,
    }
    given = {name: value for name, value in given.items() if value != usual.get(name)}
    shown = given if not rated else settings.model_dump(exclude_none=True)
    notes = list(record.get("notes", []))
    gains = tables.member_gains(run)
    if not user_data:
        notes = privacy.nameless_notes(notes)
        given = privacy.nameless_settings(given)
        shown = privacy.nameless_settings(shown)
        if privacy.clients_are_users(run, shards):
            gains = []
            metrics["clients"] = []
    page: dict[str, Any] = {
        "name": run.path.resolve().name,
        "method": method,
        "settings": settings,
        "metrics": metrics,
        "headline": tables.lists_sentence(metrics, run.read("guard") if run.has("guard") else None),
        "gains": common.gains(gains),
        "notes": notes,
        "protection": privacy.protection(settings, metrics.get("privacy")),
        "command": f"experiment {as_flags(given)}".strip() if repeatable else None,
        "all_settings": Table("", ["Setting", "Value"], [[k, str(v)] for k, v in shown.items()]),
        "opening": [_visitor_example(recommender)],
        "results": [tables.overall(metrics, method)] if metrics["rmse"] is not None else [],
        "sections": {
            "Training": _drawn(sections.training(metrics["rounds"])),
            "Who is served well": _drawn(sections.fairness(metrics)),
            "The data": _data_figures(run, recommender) if shards else [],
        },
        "terms": TERMS | (RATING_TERMS if rated else {}),
    }
    if page["headline"]:
        page["opening"].insert(0, common.list_quality(metrics["rankers"], metrics["lists"]["at"]))
    if metrics["clients"] and metrics["test_ratings"]:
        page["results"].append(tables.by_client(metrics["clients"]))
    page["notes"] += filter(
        None, [tables.repeats_note(metrics, settings), tables.incomplete_sentence(metrics)]
    )
    if run.has("guard"):
        results = run.read("guard")
        page["guard"] = {
            "sentence": tables.guard_sentence(results),
            "tables": tables.guard_tables(results),
        }
        page["guard"]["figures"] = _drawn(sections.evolution(results))
        page["terms"] |= GUARD_TERMS
    if user_data and shards:
        users = _typical_users(max(shards, key=lambda shard: len(shard.users)))
        page["examples"] = [_example(recommender, user) for user in users]
        page["without_users"] = shlex.join(["fedrec", "report", str(run.path.resolve())])
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    return run.write_report(environment.get_template("page.html").render(page), user_data)
