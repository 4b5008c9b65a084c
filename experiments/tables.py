"""Results as plain tables, for the terminal, the report and Markdown alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, pstdev
from typing import Any

BASELINE_NAMES = {
    "biases": "Biases only",
    "user_mean": "Each user's mean",
    "global_mean": "The global mean",
}


@dataclass(frozen=True)
class Table:
    title: str
    columns: list[str]
    rows: list[list[str]]

    def markdown(self) -> str:
        lines = [self.columns, ["---"] * len(self.columns), *self.rows]
        return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def number(value: float | None, digits: int = 4) -> str:
    return "-" if value is None else f"{value:.{digits}f}"


def mean_and_deviation(values: Sequence[float | None], digits: int = 4) -> str:
    known = [value for value in values if value is not None]
    return f"{mean(known):.{digits}f} ± {pstdev(known):.{digits}f}" if known else "-"


def overall(metrics: dict[str, Any], model: str) -> Table:
    named = {model: metrics} | {BASELINE_NAMES[k]: v for k, v in metrics["baselines"].items()}
    rows = [[name, number(each["rmse"]), number(each["mae"])] for name, each in named.items()]
    return Table(
        f"{metrics['test_ratings']:,} held-out ratings", ["Predictor", "RMSE", "MAE"], rows
    )


def by_client(clients: list[dict[str, Any]], most: int) -> Table:
    keys = {"rmse": 4, "mae": 4, "fit_seconds": 2, "test_seconds": 2}
    rows = [
        [str(each["client"]), f"{each['users']:,}", *(number(each[k], d) for k, d in keys.items())]
        for each in clients[:most]
    ]
    if len(clients) > most:
        rows.append([f"{len(clients) - most} more", *[""] * 5])
    known = {key: [each[key] for each in clients if each[key] is not None] for key in keys}
    for name, summary in (("Mean", mean), ("Deviation", pstdev)):
        cells = (number(summary(known[k]) if known[k] else None, d) for k, d in keys.items())
        rows.append([name, "", *cells])
    return Table("By client", ["Client", "Users", "RMSE", "MAE", "Fit (s)", "Test (s)"], rows)


def rankers(results: dict[str, Any]) -> Table:
    keys = ("recall", "precision", "novelty", "diversity")
    rows = [
        [name.replace("_", " "), *(number(scores[key], 3) for key in keys)]
        for name, scores in results["test"].items()
        if name != f"guard_{results['settings']['choose']}"
    ]
    title = f"Top 20 among 1,000 unrated items, {results['cases'].get('test', 0):,} test cases"
    return Table(title, ["Ranker", *(key.title() for key in keys)], rows)


def formulas(results: dict[str, Any]) -> Table:
    rows = [[name, choice["formula"]] for name, choice in results["choices"].items()]
    return Table("Formulas from the front", ["Choice", "Formula"], rows)


def privacy_sentence(privacy: dict[str, Any]) -> str:
    return (
        f"The model is private for each user at epsilon {privacy['epsilon']:.3g}, delta "
        f"{privacy['delta']:g}; against the server, epsilon "
        f"{privacy['epsilon_against_server']:.3g}. "
        "Errors and data figures are a simulation's, and are outside that guarantee."
    )
