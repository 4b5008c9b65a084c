"""report.html: one page that needs nothing outside itself."""

import base64
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader

from experiments import tables
from experiments.report import sections
from experiments.tables import Table
from fedrec.data.catalogue import Catalogue
from fedrec.data.shard import Shard
from fedrec.recommender import Recommender
from fedrec.runs import RunFolder
from fedrec.storage import read_arrays, read_json, write_text

EXAMPLE_USERS = 3


def _drawn(*groups: sections.Figures) -> list[tuple[str, str]]:
    return [
        (caption, base64.b64encode(svg.encode()).decode())
        for group in groups
        for caption, svg in group
    ]


def _example(recommender: Recommender, user: str) -> tuple[str, list[Table]]:
    listed = recommender.recommend(user, n=5)
    rows = [
        [each["title"], f"{each['prediction']:.2f}", each["reason"]] for each in listed["items"]
    ]
    found = recommender.explain(user, neighbors=5)["neighbors"]
    return user, [
        Table(f"List, ranked by {listed['ranker']}", ["Title", "Predicted", "Why"], rows),
        Table(
            "Neighbours' distance",
            ["User", "Distance"],
            [[n["user"], f"{n['distance']:,.1f}"] for n in found],
        ),
        Table(
            "Their influence", ["User", "Influence"], [[n["user"], n["influence"]] for n in found]
        ),
    ]


def write_report(run: RunFolder, user_data: bool = True) -> Path:
    record, settings, metrics = run.record(), run.settings(), read_json(run.metrics_file)
    catalogue = Catalogue.load(run.public() / "catalogue.json")
    shards = [
        Shard.from_arrays(read_arrays(member.path / "ratings.npz")) for member in run.members()
    ]
    method = f"{settings.model} ({settings.strategy})"
    page: dict[str, Any] = {
        "name": run.path.resolve().name,
        "method": method,
        "settings": settings,
        "metrics": metrics,
        "notes": list(record.get("notes", [])),
        "command": None if record["deployed"] else f"experiment {settings.flags()}".strip(),
        "all_settings": Table(
            "",
            ["Setting", "Value"],
            [[k, str(v)] for k, v in settings.model_dump(exclude_none=True).items()],
        ),
        "results": [],
        "sections": {
            "Training": _drawn(sections.training(metrics["rounds"])),
            "Fairness": _drawn(sections.fairness(metrics)),
        },
    }
    if "privacy" in metrics:
        page["notes"].append(tables.privacy_sentence(metrics["privacy"]))
    if metrics["rmse"] is not None:
        page["results"].append(tables.overall(metrics, method))
        if metrics["clients"]:
            page["results"].append(tables.by_client(metrics["clients"], 50))
    if (run.guard / "results.json").exists():
        results = read_json(run.guard / "results.json")
        page["guard"] = {
            "formula": results["formula"],
            "tables": [tables.rankers(results), tables.formulas(results)],
            "figures": _drawn(sections.evolution(results)),
        }
    if shards:
        parts = [rows for shard in shards for rows in (shard.train, shard.test)]
        items, values = (np.concatenate([rows[n] for rows in parts]) for n in (1, 2))
        page["sections"]["The data"] = _drawn(
            sections.ratings(values, shards[0].scale),
            sections.films(catalogue, items[items >= 0], values[items >= 0]),
            sections.tags(settings),
        )
    if user_data and shards:
        recommender = Recommender(run.path)
        users = [user for shard in shards for user in shard.users[:EXAMPLE_USERS]]
        page["examples"] = [_example(recommender, user) for user in users[:EXAMPLE_USERS]]
    environment = Environment(loader=PackageLoader(__name__, "."), autoescape=True)
    path = run.path / "report.html"
    mode = 0o600 if "examples" in page else 0o666
    write_text(path, environment.get_template("page.html").render(page), mode)
    return path
