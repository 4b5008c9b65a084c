"""A grid of methods on one split, beside the two things that federation is an answer to."""

import csv
import hashlib
import io
import itertools
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from statistics import mean, pstdev
from typing import Any

from experiments.api import as_files
from experiments.driver import train_quietly, with_absolute_paths
from experiments.frames import data_of, method_of
from experiments.report import charts
from experiments.tables import Table, mean_and_deviation, number
from fedrec.data.federated import Simulation
from fedrec.errors import FedrecError
from fedrec.model.family import model_named
from fedrec.runs import RunFolder
from fedrec.settings import Settings
from fedrec.storage import read_json, write_json, write_text

AXES = {
    "strategies": "strategy", "models": "model", "clients": "clients",
    "partitions": "partition", "seeds": "seed",
}  # fmt: skip
MEASURES = {"rmse": 4, "mae": 4, "ndcg": 3, "recall": 3, "coverage": 3, "seconds": 1}
HEADINGS = ["RMSE", "MAE", "NDCG@10", "Recall@10", "Coverage", "Train (s)"]
LABELS = ["Training", "Strategy", "Model", "Clients", "Partition"]
Cell = dict[str, Any]


def _figures(run: RunFolder) -> Cell:
    metrics = read_json(run.metrics_file)
    figures = {k: metrics[k] for k in ("rmse", "mae", "test_ratings")} | metrics["ranking"]
    # A simulation can read each client's own figures, which secure aggregation never sends.
    own = [read_json(member.metrics_file)["rmse"] for member in run.members()]
    return figures | {"seconds": metrics["seconds"]["train"], "by_client": own}


def _alone(run: RunFolder) -> Cell:
    """Each client trains the same method on its own ratings only."""
    parts = []
    for member in run.members():
        with (
            as_files(method_of(run) | data_of(run, [member])) as given,
            tempfile.TemporaryDirectory() as out,
        ):
            parts.append(_figures(train_quietly(Path(out), given)))
    tested = [part for part in parts if part["rmse"] is not None]
    count = sum(part["test_ratings"] for part in tested)

    def average(key: str, power: int = 1) -> float | None:
        known = [part for part in tested if part[key] is not None]
        weight = count if key in ("rmse", "mae") else sum(part["test_ratings"] for part in known)
        total = sum(part["test_ratings"] * part[key] ** power for part in known)
        return float((total / weight) ** (1 / power)) if known else None

    return {key: average(key) for key in ("mae", "ndcg", "recall")} | {
        "rmse": average("rmse", 2),
        "coverage": None,
        "seconds": sum(part["seconds"] for part in parts),
        "by_client": [part["rmse"] for part in parts],
    }


class Comparison:
    def __init__(self, out: Path, given: dict[str, Any], on_step: Callable[[str], None]) -> None:
        self.out, self.on_step = out, on_step
        self.given = {"split_seed": 0} | with_absolute_paths(given)

    def _settings(self, axes: dict[str, list[str]]) -> list[dict[str, Any]]:
        """Only FedAvg has a choice of model, and only the private strategy an epsilon."""
        cells: list[dict[str, Any]] = []
        for values in itertools.product(*axes.values()):
            cell = self.given | dict(zip(axes, values, strict=True))
            model_named(str(cell["model"]))
            for name, owner in (("model", "fedavg"), ("engine", "fedavg"), ("fraction", "fedavg"),
                                ("proximal", "fedavg"), ("server_optimizer", "fedavg"),
                                ("epsilon", "private"), ("clients", None)):  # fmt: skip
                if cell["strategy"] != owner and (owner or "client_files" in cell):
                    cell.pop(name, None)
            if (full := Settings.of(cell).model_dump()) not in cells:
                cells.append(full)
        return cells

    def _cell(
        self, settings: dict[str, Any], fingerprint: str, with_others: bool
    ) -> dict[str, Cell]:
        key = json.dumps([settings, fingerprint, with_others], sort_keys=True)
        path = self.out / "cells" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        name = ", ".join(f"{axis} {settings[axis]}" for axis in AXES.values())
        self.on_step(f"{'Already done' if path.exists() else 'Training'}: {name}")
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                run = train_quietly(Path(scratch) / "federated", settings)
                results = {"federated": _figures(run)}
                if with_others:
                    with as_files(method_of(run) | data_of(run, run.members())) as given:
                        results["pooled"] = _figures(train_quietly(Path(scratch) / "pooled", given))
                    results["alone"] = _alone(run)
            write_json(path, {"settings": settings, "results": results})
        return dict(read_json(path)["results"])

    def run(self, axes: dict[str, list[str]]) -> list[Table]:
        cells = self._settings(axes)
        holding = Simulation(Settings.of(cells[0])).holding
        if not len(holding.test):
            raise FedrecError("A comparison needs held-out ratings. Raise --test-size.")
        methods = [(cell["strategy"], cell["model"]) for cell in cells]
        reference = next((method for method in methods if method[1] == "svdpp"), methods[0])
        rows: dict[tuple[str, ...], dict[int, Cell]] = defaultdict(dict)
        with RunFolder(self.out).locked():
            for cell, method in zip(cells, methods, strict=True):
                for kind, result in self._cell(
                    cell, holding.fingerprint, method == reference
                ).items():
                    deal = (
                        ("1", "-")
                        if kind == "pooled"
                        else (str(cell["clients"]), cell["partition"])
                    )
                    rows[(kind, *method, *deal)][cell["seed"]] = result
            ordered = sorted(
                rows, key=lambda label: ("pooled", "federated", "alone").index(label[0])
            )
            return self._write({label: list(rows[label].values()) for label in ordered})

    def _write(self, rows: dict[tuple[str, ...], list[Cell]]) -> list[Table]:
        summary = [
            [*label, *(mean_and_deviation([r[k] for r in runs], d) for k, d in MEASURES.items())]
            for label, runs in rows.items()
        ]
        table, gains = (
            Table("Mean and deviation over seeds", LABELS + HEADINGS, summary),
            _gains(rows),
        )
        numbers: list[list[Any]] = [
            [*map(str.lower, LABELS), *(k + s for k in MEASURES for s in ("", "_deviation"))]
        ]
        for label, runs in rows.items():
            known = ([run[key] for run in runs if run[key] is not None] for key in MEASURES)
            numbers.append([*label, *(f(v) if v else "" for v in known for f in (mean, pstdev))])
        for name, lines in (("table", numbers), ("gains", [gains.columns, *gains.rows])):
            stream = io.StringIO()
            csv.writer(stream, lineterminator="\n").writerows(lines)
            write_text(self.out / f"{name}.csv", stream.getvalue())
        write_text(self.out / "table.md", table.markdown())
        write_text(self.out / "gains.md", gains.markdown())
        names = [" ".join(label) for label in rows]
        errors = [mean(run["rmse"] for run in runs) for runs in rows.values()]
        write_text(self.out / "rmse.svg", charts.dots(names, errors, "Held-out RMSE"))
        gained = [row for row in gains.rows if row[-1] != "-"][:60]
        labels, values = [" ".join(row[:5]) for row in gained], [float(row[-1]) for row in gained]
        write_text(
            self.out / "gains.svg", charts.ranked_bars(labels, values, "RMSE gained by joining")
        )
        return [table, Table(gains.title, gains.columns, gains.rows[:40])]


def _gains(rows: dict[tuple[str, ...], list[Cell]]) -> Table:
    lines = []
    for label, alone in rows.items():
        joined = rows.get(("federated", *label[1:]), [])
        for client in range(len(alone[0]["by_client"]) if label[0] == "alone" else 0):
            pairs = [
                (a["by_client"][client], j["by_client"][client])
                for a, j in zip(alone, joined, strict=True)
            ]
            known = [pair for pair in pairs if None not in pair]
            before, after = map(mean, zip(*known, strict=True)) if known else (None, None)
            gain = None if before is None or after is None else before - after
            lines.append([*label[1:], str(client), number(before), number(after), number(gain)])
    columns = [*LABELS[1:], "Client", "RMSE alone", "RMSE joined", "Gain"]
    return Table("What each client gains by joining (all of them: gains.csv)", columns, lines)
