"""report.html: one page that needs nothing outside itself."""

import base64
import shlex
from contextlib import ExitStack
from functools import partial
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from experiments.report import charts, files, members, privacy, sections, summary, tables
from fedrec.cli import tables as common
from fedrec.cli.tables import Table
from fedrec.data.shard import Shard
from fedrec.limits import FEWEST_PEOPLE
from fedrec.serving.recommender import Recommender
from fedrec.settings import GuardSettings
from fedrec.settings.base import as_flags
from fedrec.store.run import RunFolder
from fedrec.strategies import all_strategies, departures

EXAMPLE_USERS = 3
TERMS = {
    "Member": "One organisation, with its own users. Their data stays with it.",
    "User": "A member's customer. A tested user has at least one held-out item that they wanted.",
    "Held out": "Rows that were hidden from training, to test on.",
    "Item graph": "A table of which items go together, summed over all members.",
    "Blend": "A member's own signals and the federation's, weighed on trial rows of its own.",
    "Alone": "The same, made of nothing but the member's own rows.",
    "Gain": "How much higher a member's NDCG is than the better of alone and its best sellers.",
    "95% interval": "The range in which the true gain probably lies. If it holds 0, none is shown.",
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
    "Round": "One exchange in which each member trains and the server combines the results.",
}
NEIGHBOUR_TERMS = {
    "Distance": (
        "How unlike two users are: the summed differences between the model's scores for them. By "
        "taste it runs from 0, the same, to 2, whatever their generosity or activity."
    ),
    "Influence": (
        "A distance in words, from very strong to weak: the quarter that it falls into among the "
        "distances at which users usually find their ten nearest. Among a few chosen users, it is "
        "the quarter of their own order."
    ),
}
GUARD_TERMS = {
    "GUARD": "A search for a readable ranking formula, by genetic programming.",
    "Terminal": "One of the named quantities that a formula is made of.",
}


def _drawn(*groups: sections.Figures) -> list[tuple[str, str]]:
    return [figure for group in groups for figure in group]


def _short_list(title: str, items: list[Any]) -> Table:
    return Table(title, ["Title", "Why"], [[each["title"], each["reason"]] for each in items])


def _example(recommender: Recommender, user: str) -> tuple[str, list[Table]]:
    near = common.neighbours("Their nearest users", recommender.explain(user, neighbors=5))
    return user, [_short_list("Their list", recommender.recommend(user, n=5)["items"]), near]


def _pair_tables(recommender: Recommender, users: list[str]) -> list[Table]:
    """By the thesis's formula too, where there are ratings."""
    kinds = ["taste", "ratings"] if recommender.trained.scale else ["taste"]
    found = (recommender.neighbors(users, distance=kind) for kind in kinds if len(users) > 1)
    return [table for each in found for table in common.neighbour_tables(each)]


def _visitor_example(recommender: Recommender) -> Table:
    """It holds nobody's data."""
    member = recommender.members.largest
    scale, client = member.trained.scale, member.name or None
    own = member.trained.items  # a page of several members shows no private item
    hidden = list(compress(own.catalogue.ids, own.private & (len(recommender.members.all) > 1)))
    listing = partial(recommender.recommend, client=client, exclude=hidden)
    chosen = listing(ratings=[], n=21, ranker="popularity")["items"][::10]
    events = [{"item": each["item"]} | ({"rating": scale.high} if scale else {}) for each in chosen]
    title = "The list of a made-up visitor who chose " + "; ".join(each["title"] for each in chosen)
    # A member's blend leans on its own rows, which may be one person's.
    shared = next(name for name in ("graph", "popularity") if name in member.rankers.names)
    ranker = shared if 0 < len(member.users.rows) < FEWEST_PEOPLE else None
    found = listing(ratings=events, n=5, repeats="no", ranker=ranker)
    return _short_list(title, found["items"])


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


def _settings(run: RunFolder, user_data: bool) -> tuple[str | None, Table]:
    """The command that repeats the run, if one can; and the settings that had a say."""
    record, settings = run.record(), run.settings()
    rated = settings.feedback == "ratings"
    is_known = settings.strategy.partition(":")[0] in all_strategies()
    repeatable = is_known and not record["deployed"]
    usual = {
        "assortment": "own" if settings.client_files or settings.client_items else "shared",
        "lists": "graph",
        "feedback": "ratings",
        "split": "random" if rated else None,
        "min_users": 1,
        "match": settings.match if not settings.client_files else "auto",
    }
    given = departures(settings) if is_known else {}
    given = {name: value for name, value in given.items() if value != usual.get(name)}
    shown = settings.model_dump(exclude_none=True) if rated else dict(given)
    if settings.client_files or record["deployed"]:
        shown.pop("dataset", None)
    if "client" in record:  # the others' names and files are not for one member's page
        repeatable = False
        shown = {name: value for name, value in shown.items() if not name.startswith("client_")}
    if not user_data:
        given, shown = map(privacy.nameless_settings, (given, shown))
    table = Table("", ["Setting", "Value"], [[name, str(value)] for name, value in shown.items()])
    command = f"experiment {as_flags(given)}".strip()
    if run.has("guard"):
        usual = GuardSettings().model_dump()
        chosen = {n: v for n, v in run.read("guard")["settings"].items() if v != usual.get(n, v)}
        command += f" && fedrec guard {as_flags(chosen)}".rstrip()
    return command if repeatable else None, table


def _notes(run: RunFolder, metrics: dict[str, Any], user_data: bool) -> list[str]:
    folders = dict.fromkeys([run, *run.clients()])
    notes = [note for folder in folders for note in folder.record().get("notes", [])]
    notes = notes if user_data else privacy.nameless_notes(notes)
    more = [tables.repeats_note(metrics, run.settings()), tables.incomplete_sentence(metrics)]
    return list(dict.fromkeys([*notes, *filter(None, more)]))


def _name(run: RunFolder, served: Recommender) -> str:
    path = run.path.resolve()
    is_member = "client" in run.record() and path.parent.name == "clients"
    return (
        f"{path.parents[1].name}, for member {served.members.largest.name}"
        if is_member
        else path.name
    )


def write_report(run: RunFolder, user_data: bool | None = None, as_files: bool = False) -> Path:
    """With `as_files`, each table and figure also goes into the folder beside the page."""
    user_data = privacy.shows_users(run) if user_data is None else user_data
    with ExitStack() as stack:
        pdfs = stack.enter_context(charts.with_pdfs()) if as_files else {}
        page = _page(run, user_data)
    guard, parts = page.get("guard", {}), {}
    if as_files:
        shown = [page["members"], page["gains"], *page["results"], *page.get("pairs", ())]
        drawn = [page["gains_plot"], guard.get("figures", ()), *page["sections"].values()]
        parts = files.as_files([*shown, *guard.get("tables", ())], chain(*drawn), pdfs)
    environment = Environment(loader=PackageLoader(__package__, "."), autoescape=True)
    environment.filters["base64"] = lambda text: base64.b64encode(text.encode()).decode()
    # It is HTML, under a suffix that Flower lets into a bundle.
    return run.write_report(environment.get_template("page.html.md").render(page), user_data, parts)


def _page(run: RunFolder, user_data: bool) -> dict[str, Any]:
    settings, metrics, served = run.settings(), run.read("metrics"), Recommender(run.path)
    shards, rated = [m.users.shard for m in served.members], settings.feedback == "ratings"
    gains, (serving, rankers) = tables.member_gains(run), tables.served_quality(served, metrics)
    facts, is_nameless = (
        members.member_facts(run),
        not user_data and privacy.clients_are_users(run, shards),
    )
    if is_nameless:
        gains, metrics["clients"] = [], []
    differ, spent = members.scales_differ(facts), metrics.get("privacy")
    if settings.epsilon is not None and not spent:  # a member's own folder of format 4 or earlier
        spent = dict.fromkeys(("epsilon", "epsilon_against_server"), settings.epsilon)
        spent["delta"] = settings.delta
    sent = members.sent_and_spent(run)
    command, all_settings = _settings(run, user_data)
    is_tested = bool(metrics.get("lists", {}).get("users"))
    page: dict[str, Any] = {
        "name": _name(run, served),
        "answers": {
            "What data?": summary.data(served, metrics, facts),
            "What was trained?": summary.training(served, metrics, serving),
            "Did joining help?": summary.joining(gains, served, is_tested),
            "What was protected?": f"{privacy.protection(settings, spent)} {sent}",
        },
        "members": members.table({} if is_nameless else facts),
        "training": tables.training_sentences(metrics, settings.at),
        "about": {
            "The data": "These figures are of the shared items only."
            * any(each["private"] for each in facts.values())
            + " All ratings are put on one scale, 1 to 5." * differ,
            "Who is served well": "Errors are on one scale, 1 to 5." * differ,
        },
        "gains": common.gains(gains),
        "gains_plot": _drawn(sections.gains(gains)),
        "headline": tables.lists_sentence(rankers, serving, settings.at),
        "example": _visitor_example(served),
        "notes": _notes(run, metrics, user_data),
        "errors": tables.errors_sentence(metrics, settings),
        "results": [],
        "command": command,
        "all_settings": all_settings,
        "sections": {
            "Training": _drawn(sections.training(metrics["rounds"])),
            "Who is served well": _drawn(sections.fairness(metrics, differ)),
            "The data": _data_figures(run, served) if shards else [],
        },
        "terms": TERMS | (RATING_TERMS if rated else {}),
    }
    if page["headline"]:
        page["results"].append(common.list_quality(rankers, settings.at, serves=serving))
    if metrics["rmse"] is not None:
        page["results"].append(tables.overall(metrics, settings))
    if metrics["clients"] and metrics["test_ratings"] and not settings.user_clients:
        page["results"].append(
            tables.by_client(metrics["clients"], facts, with_lists=serving != "guard")
        )
    if run.has("guard"):
        results = run.read("guard")
        page["guard"] = {
            "sentence": tables.guard_sentence(results),
            # The search counts coverage over its own sample of users and items.
            "tables": [tables.without(each, "Coverage") for each in tables.guard_tables(results)],
            "figures": _drawn(sections.evolution(results)),
        }
        page["terms"] |= GUARD_TERMS
    if user_data and shards:
        users = _typical_users(max(shards, key=lambda shard: len(shard.users)))
        page["examples"] = [_example(served, user) for user in users]
        page["pairs"] = _pair_tables(served, users)
        page["without_users"] = shlex.join(["fedrec", "report", str(run.path.resolve())])
        page["terms"] |= NEIGHBOUR_TERMS
    return page
