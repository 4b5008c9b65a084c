"""Results as plain tables, for the terminal, the report and Markdown alike."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import mean, pstdev
from typing import Any

RANKER_NAMES = {
    "guard": "GUARD's formula",
    "graph": "the item graph",
    "rating": "predicted rating",
    "popularity": "popularity",
}
GUARD_ROWS = {
    "default": "Default ranker",
    "best_terminal": "Best single terminal",
    "best_start": "Best starting formula",
    "random_start": "Evolved from random formulas",
    "guard": "Evolved: the winner",
}
LIST_MEASURES = {
    "ndcg": "NDCG", "recall": "Recall", "hit_rate": "Hit rate", "coverage": "Coverage",
    "novelty": "Novelty",
}  # fmt: skip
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

    def latex(self) -> str:
        """Needs the booktabs package."""
        special = {"\\": r"\textbackslash{}", "±": r"$\pm$", "<": "$<$", "~": r"\~{}", "^": r"\^{}"}
        escapes = str.maketrans(special | {mark: "\\" + mark for mark in "&%$#_{}"})
        head, *body = (
            " & ".join(cell.translate(escapes) for cell in row) + r" \\"
            for row in [self.columns, *self.rows]
        )
        opening = rf"\begin{{tabular}}{{{'l' * len(self.columns)}}}"
        return "\n".join(
            [opening, r"\toprule", head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", ""]
        )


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
    """The largest clients, if there are too many to show."""
    columns = {"ndcg": ("NDCG", 3), "rmse": ("RMSE", 4), "mae": ("MAE", 4)}
    columns |= {"fit_seconds": ("Fit (s)", 2), "test_seconds": ("Test (s)", 2)}
    figures = [each | {"ndcg": each.get("lists", {}).get("ndcg")} for each in clients]
    known = {key: [each[key] for each in figures if each[key] is not None] for key in columns}
    columns = {key: column for key, column in columns.items() if any(known[key])}
    shown = (
        figures if len(figures) <= most else sorted(figures, key=lambda each: -each["users"])[:most]
    )
    rows = [
        [each.get("name", str(each["client"])), f"{each['users']:,}"]
        + [number(each[key], digits) for key, (_, digits) in columns.items()]
        for each in shown
    ]
    if len(clients) > most:
        rows.append([f"{len(clients) - most} more", *[""] * (len(columns) + 1)])
    for name, summary in (("Mean", mean), ("Deviation", pstdev)):
        rows.append([name, "", *(number(summary(known[k]), d) for k, (_, d) in columns.items())])
    return Table("By client", ["Client", "Users", *(name for name, _ in columns.values())], rows)


def list_quality(rankers: dict[str, Any], at: int, users: int) -> Table:
    rows = [
        [RANKER_NAMES[name].removeprefix("the "), *(number(each[key]) for key in LIST_MEASURES)]
        for name, each in rankers.items()
    ]
    title = f"Top-{at} lists from the whole catalogue, for {users:,} users with held-out items"
    return Table(title, ["Ranked by", *LIST_MEASURES.values()], rows)


def lists_sentence(metrics: dict[str, Any]) -> str | None:
    own = metrics.get("lists", {})
    if not own.get("users"):
        return None
    popular = metrics["rankers"]["popularity"]
    times = f": {own['ndcg'] / popular['ndcg']:.2f} times its NDCG" if popular["ndcg"] else ""
    return (
        f"{own['hit_rate']:.0%} of the top-{own['at']} lists hold an item that their user went on "
        f"to want, against {popular['hit_rate']:.0%} for a list of the most popular items{times}."
    )


def incomplete_sentence(metrics: dict[str, Any]) -> str | None:
    rounds = [
        (f"round {r['round']}", [d["client"] for d in r["dropped"]]) for r in metrics["rounds"]
    ]
    steps = [(each["step"], each["clients"]) for each in metrics.get("incomplete", [])] or rounds
    by_clients: dict[str, list[str]] = {}
    for step, clients in steps:
        if clients:
            by_clients.setdefault(", ".join(map(str, clients)), []).append(step)
    parts = (
        f"client {who} in {', '.join(dict.fromkeys(where))}" for who, where in by_clients.items()
    )
    return f"Some steps lacked clients: {'; '.join(parts)}." if by_clients else None


def listed(title: str, items: list[dict[str, Any]], first: int = 1) -> Table:
    rated = "prediction" in items[0]
    rows = [
        [
            str(rank),
            each["item"],
            each["title"],
            *([f"{each['prediction']:.2f}"] if rated else []),
            each["reason"],
        ]
        for rank, each in enumerate(items, first)
    ]
    return Table(title, ["#", "Item", "Title", *["Predicted"] * rated, "Why"], rows)


def guard_lists(results: dict[str, Any]) -> Table:
    lists, rows = results["lists"], []
    for name, each in lists["rows"].items():
        gain = "-"
        if name != "default" and "ndcg" in each:
            gain = (
                f"{each['ndcg'] - lists['rows']['default']['ndcg']:+.4f} ± "
                f"{1.96 * each['ndcg_error']:.4f}"
            )
        figures = (number(each.get(key)) for key in ("validation_ndcg", "ndcg", "hit_rate"))
        rows.append([GUARD_ROWS[name], *figures, gain, each["formula"]])
    title = f"Top-{lists['at']} lists from the whole catalogue, {lists['users']:,} test users"
    return Table(
        title,
        ["Ranker", "Validation NDCG", "NDCG", "Hit rate", "NDCG gained (95%)", "Formula"],
        rows,
    )


def guard_tables(results: dict[str, Any]) -> list[Table]:
    if "lists" in results:
        return [guard_lists(results)]
    return [*([sampled_rankers(results)] if results["test"] else []), formulas(results)]


def guard_sentence(results: dict[str, Any]) -> str:
    if results.get("serves", True):
        return f"Ranking by {results['formula']}"
    return (
        "No formula clearly beat the default ranker on validation data, so the default stays. "
        f"--ranker guard tries the best one: {results['formula']}"
    )


def sampled_rankers(results: dict[str, Any]) -> Table:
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
