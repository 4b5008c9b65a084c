"""The studies of docs/studies.md. Each also draws its picture in the current folder."""

from pathlib import Path
from statistics import mean
from typing import Any

import numpy as np

from experiments.benchmarks.harness import Given, experiment, trained, whole_dataset
from experiments.report import charts
from fedrec.cli.tables import Table, number
from fedrec.store.files import write_text


def _runs(given: Given, scratch: Path, cases: dict[str, Given]) -> dict[str, dict[str, Any]]:
    return {
        name: trained(scratch / name, **{"lists": "off"} | given | own)
        for name, own in cases.items()
    }


def _curves(file: str, runs: dict[str, dict[str, Any]]) -> None:
    series = {
        name: (
            np.linspace(0, 100, len(run["rounds"]) + 1)[1:],
            [each["rmse"] for each in run["rounds"]],
        )
        for name, run in runs.items()
    }
    write_text(
        Path(f"{file}.svg"), charts.lines(series, "Share of the rounds (%)", "Held-out RMSE")
    )


def _errors(title: str, runs: dict[str, dict[str, Any]]) -> Table:
    sent = {name: sum(each["bytes_up"] for each in run["rounds"]) for name, run in runs.items()}
    rows = [
        [name, number(run["rmse"]), number(sent[name] / next(iter(sent.values())), 3)]
        for name, run in runs.items()
    ]
    return Table(title, ["Run", "RMSE", "Bytes up, of the first row's"], rows)


def user_clients(given: Given, scratch: Path) -> Table:
    """`seeds` is their number. Each run is the whole command, without lists."""
    seeds, rows, last = range(int(given.pop("seeds", 3))), [], {}
    cases: dict[str, Given] = {
        "five clients": {},
        "one user each": {"clients": "users", "fraction": 0.1},
    }
    for name, own in cases.items():
        runs = [
            experiment(scratch / f"{name}{n}", given | own | {"seed": n, "lists": "off"})
            for n in seeds
        ]
        figures = [
            (run["rmse"], run["seconds"]["train"], whole.seconds, whole.gigabytes)
            for whole, run in runs
        ]
        last[name] = runs[-1][1]
        rows.append([name, *map(number, map(mean, zip(*figures, strict=True)), (4, 1, 1, 1))])
    _curves("user-clients", last)
    return Table("Thirty passes", ["Clients", "RMSE", "Training (s)", "Whole (s)", "Peak GB"], rows)


def dropouts(given: Given, scratch: Path) -> Table:
    cases: dict[str, Given] = {"even": {}, "30% drop out": {"dropout": 0.3}}
    cases["Dirichlet 0.1"] = {"partition": "dirichlet", "concentration": 0.1}
    _curves("dropouts", runs := _runs({"clients": 100} | given, scratch, cases))
    return _errors("100 clients", runs)


def upload_bits(given: Given, scratch: Path) -> Table:
    cases: dict[str, Given] = {f"{bits} bits": {"upload_bits": bits} for bits in (32, 8, 4, 2)}
    cases |= {f"{bits} bits, masked": {"upload_bits": bits, "secure": True} for bits in (32, 8)}
    runs = _runs(given, scratch, cases)
    _curves("upload-bits", dict(list(runs.items())[:4]))
    return _errors("Five clients", runs)


def poisoning(given: Given, scratch: Path) -> Table:
    """The target is the item that a quarter of the items have fewer ratings than."""
    data = whole_dataset(given)
    target = data.item_ids[
        np.argsort(np.bincount(data.items), kind="stable")[len(data.item_ids) // 4]
    ]
    cases: dict[str, Given] = {"no attack": {}}
    for attack in ("promote", "noise"):
        lists = {"lists": "low-rank"} if attack == "promote" else {}
        cases |= {
            f"{attack}, {how}": {"attack": attack, "aggregate": how} | lists
            for how in ("sum", "clipped", "median")
        }
    if "model" in given:  # a Keras model, under the promotion alone
        cases = {n: own | {"lists": "off"} for n, own in cases.items() if not n.startswith("noise")}
    runs = _runs({"clients": 100, "target_item": target} | given, scratch, cases)
    shown = [run["exposure"] for run in runs.values()]
    write_text(Path("poisoning.svg"), charts.ranked_bars(list(runs), shown, "Exposure"))
    rows = [
        [
            name,
            number(run["rmse"]),
            number(run["lists"]["ndcg"]),
            number(run["exposure"], 3),
            number(run["exposure_by_ranker"].get("blend"), 3),
        ]
        for name, run in runs.items()
    ]
    return Table(
        f"A twentieth of the clients attack; item {target}",
        ["Run", "RMSE", "NDCG", "Exposure", "By the blend"],
        rows,
    )


def time_effects(given: Given, scratch: Path) -> Table:
    rows, drawn = [], {}
    for split in ("random", "time"):
        for strategy in ("fedavg", "bayes"):
            same = given | {"split": split, "strategy": strategy, "test_size": 0.1}
            cases: dict[str, Given] = {"without": {}, "with": {"time_effects": True}}
            before, after = _runs(same, scratch / split / strategy, cases).values()
            drawn[f"{strategy}, {split} split"] = before["rmse"] - after["rmse"]
            rows.append(
                [
                    split,
                    strategy,
                    number(before["rmse"]),
                    number(after["rmse"]),
                    f"{after['seconds']['total']:.0f}",
                ]
            )
    write_text(
        Path("time-effects.svg"),
        charts.ranked_bars(list(drawn), list(drawn.values()), "RMSE saved"),
    )
    return Table("90/10", ["Split", "Strategy", "RMSE", "With time effects", "Seconds"], rows)
