"""The tables and plots of a comparison."""

import csv
import io
from collections.abc import Callable, Iterable, Sequence
from statistics import mean, pstdev
from typing import Any, NamedTuple

import pandas as pd

from experiments.report import charts
from experiments.studies.measures import (
    OF_LISTS,
    Result,
    by_user,
    influences,
    interval,
    paired_p,
    totals,
)
from fedrec.cli.latex import latex
from fedrec.cli.tables import Table, number
from fedrec.models.keras.named import keras_models
from fedrec.strategies import without_foreign

PLOTS = ("rmse", "ndcg", "gains", "setting-rmse", "setting-ndcg", "setting-exposure", "curves")
FILES = [
    f"{stem}.{kind}" for stem in ("table", "gains", "rankers") for kind in ("csv", "md", "tex")
]
FILES += ["curves.csv", *(f"{stem}.{kind}" for stem in PLOTS for kind in ("svg", "pdf"))]
MEASURES = (
    "ndcg recall coverage rmse mae seconds train_seconds list_seconds "
    "rating_ndcg rating_recall rating_coverage"
)
INTERVAL = "± gives the 95% interval over users."
# A caption explains these words where a column's heading has them.
LEGEND = {
    "NDCG": "Lists are the served ones, from the whole catalogue.",
    " p": "p is from a paired t-test over users, against the first federated row.",
    "HR@": "HR is the hit rate.",
    "as trained": "As trained is the Keras model before its users' weights are fitted at home.",
    "Coverage": "Coverage is the share of the items that are in some list.",
    "spread": "A spread is the standard deviation over clients.",
    "Seconds": "Seconds are for the rounds and the lists.",
    "MB up": "MB up is all that the clients uploaded.",
    "Exposure": "Exposure is the share of honest users who are shown the target item.",
}
KINDS = {
    "pooled": "Pooled is all data on one client.",
    "alone": "Alone is each client by itself.",
    "baseline": "The baselines see the pooled data, and are tuned on validation rows.",
}
Files = dict[str, bytes]
TESTED = ("ndcg", "rmse")
MOST_ROWS = 40
DEFAULT_LISTS = "default lists"  # on events, where no model is trained


class Label(NamedTuple):
    training: str
    strategy: str
    model: str
    clients: str
    partition: str
    engine: str
    settings: str

    def __str__(self) -> str:
        return ", ".join(
            f"{name} {value}" for name, value in self._asdict().items() if value != "-"
        ).removeprefix("training federated, ")


def label(cell: dict[str, Any], varied: Iterable[str], rated: bool) -> Label:
    own = without_foreign(cell)
    settings = ", ".join(
        f"{n.replace('_', ' ')} {own[n]}" for n in varied if own.get(n) is not None
    )
    method = (
        (cell["strategy"], cell["model"], own.get("engine", "-"))
        if rated
        else ("-", DEFAULT_LISTS, "-")
    )
    if cell["model"] in keras_models():
        method = (cell["strategy"], cell["model"], "-")
    return Label(
        "federated",
        method[0],
        method[1],
        "users" if cell["user_clients"] else str(cell["clients"]),
        cell["partition"],
        method[2],
        settings or "-",
    )


def _short_names(labels: Sequence[Label]) -> list[str]:
    """Only what tells the rows apart."""
    joined = [each for each in labels if each.training not in ("pooled", "baseline")]
    fields = [
        f
        for f in Label._fields[1:]
        if len({getattr(each, f) for each in joined} - ({"-"} if f != "settings" else set())) > 1
    ]
    words = {"clients": "{} clients", "engine": "{} engine"}
    return [
        f"tuned {each.strategy}"
        if each.training == "baseline"
        else ", ".join(
            [
                each.training,
                *(
                    words.get(f, "{}").format(getattr(each, f))
                    for f in fields
                    if getattr(each, f) != "-"
                ),
            ]
        )
        for each in labels
    ]


def _csv(lines: Iterable[Sequence[Any]]) -> bytes:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(lines)
    return stream.getvalue().encode()


def _plot(stem: str, chart: Callable[..., str], *arguments: Any) -> Files:
    with charts.with_pdfs() as pdfs:
        svg = chart(*arguments)
    return {f"{stem}.svg": svg.encode(), f"{stem}.pdf": pdfs[svg]}


def _written(stem: str, table: Table, paper: Table, caption: str) -> Files:
    """`paper` is the same table with one column of names."""
    texts = {"md": f"{table.markdown()}\n{caption}\n", "tex": latex(paper, caption, stem)}
    return {f"{stem}.{kind}": text.encode() for kind, text in texts.items()}


def _caption(rows: dict[Label, list[Result]], columns: list[str]) -> str:
    """It gives what the rows' short names leave out."""
    federated = [label for label in rows if label.training == "federated"]
    values = {name: {getattr(each, name) for each in federated} for name in Label._fields[1:]}
    same = {name: min(own) for name, own in values.items() if len(own) == 1 and own != {"-"}}
    common = ", ".join(f"{name} = {value}" for name, value in same.items())
    seeds = len(rows[federated[0]])
    parts = [
        "Held-out quality"
        + (f", as means over {seeds} seeds." if seeds > 1 else ", with one seed.")
    ]
    parts += [f"In the federated rows: {common}."] if common else []
    parts += [KINDS[kind] for kind in KINDS if any(label.training == kind for label in rows)]
    parts += [INTERVAL]
    parts += [text for word, text in LEGEND.items() if any(word in name for name in columns)]
    return " ".join(parts)


def _over_seeds(values: Iterable[float | None]) -> tuple[float | None, float | None]:
    """The mean and the deviation."""
    known = [value for value in values if value is not None]
    return mean(known) if known else None, pstdev(known) if len(known) > 1 else None


def _with_interval(value: float | None, half: float | None) -> str:
    return number(value) + ("" if value is None or half is None else f" ± {half:.4f}")


def _chance(p: float | None) -> str:
    return "<0.001" if p is not None and p < 0.001 else number(p, 3)


def _without_empty_columns(title: str, columns: list[str], rows: list[list[str]]) -> Table:
    kept = [n for n in range(len(columns)) if any(row[n] != "-" for row in rows)]
    return Table(title, [columns[n] for n in kept], [[row[n] for n in kept] for row in rows])


def _figures(results: list[Result], reference: pd.DataFrame | None) -> dict[str, float | None]:
    users = by_user(results)
    by_seed: list[Result] = [
        r | totals(by_user([r])) | {"seconds": r["train_seconds"] + r["list_seconds"]}
        for r in results
    ]
    found: dict[str, float | None] = {}
    for name in (*MEASURES.split(), *OF_LISTS):
        found[name], found[f"{name}_deviation"] = _over_seeds(each.get(name) for each in by_seed)
    for name in TESTED:
        own = influences(users, name)
        p = None if reference is None else paired_p((own - influences(reference, name)).dropna())
        found |= {f"{name}_interval": interval(own), f"{name}_p": p}
    return found


def _further_figures(results: list[Result]) -> dict[str, float | None]:
    """The spread is the deviation of the clients' own figures."""
    found: dict[str, float | None] = {}
    for name in ("bytes_up", "exposure"):
        known = [each[name] for each in results if each.get(name) is not None]
        found[name] = mean(known) if known else None
    clients = [[totals(own) for _, own in by_user([each]).groupby("client")] for each in results]
    for name in TESTED:
        values = [[value for c in each if (value := c[name]) is not None] for each in clients]
        found[f"{name}_spread"] = mean(map(pstdev, values)) if min(map(len, values)) > 1 else None
    return found


def against_setting(
    rows: dict[Label, list[Result]], cells: dict[Label, dict[str, Any]], varied: list[str]
) -> Files:
    """Quality against the first setting that took several numbers, with a line for the rest."""
    for name in varied:
        if (
            len({cell.get(name) for cell in cells.values() if type(cell.get(name)) in (int, float)})
            > 1
        ):
            break
    else:
        return {}
    files, others = Files(), [other for other in varied[:-1] if other != name]
    for key, axis in (("rmse", "Held-out RMSE"), ("ndcg", "NDCG"), ("exposure", "Exposure")):
        points: dict[Label, list[tuple[float, float]]] = {}
        for each, cell in cells.items():
            value = (totals(by_user(rows[each])) | _further_figures(rows[each]))[key]
            if value is not None and without_foreign(cell).get(name) is not None:
                line = label(cell, others, each.model != DEFAULT_LISTS)._replace(
                    **{"clients": "-"} if name == "clients" else {}
                )
                points.setdefault(line, []).append((cell[name], value))
        lines = zip(_short_names(list(points)), points.values(), strict=True)
        series: Any = {short: tuple(zip(*sorted(own), strict=True)) for short, own in lines}
        if series:
            files |= _plot(f"setting-{key}", charts.lines, series, name.replace("_", " "), axis)
    return files


def render(
    rows: dict[Label, list[Result]], names: list[str], at: int, protocol: str
) -> tuple[Files, list[Table]]:
    first = next(label for label in rows if label.training == "federated")
    figures = {
        label: _figures(r, None if label == first else by_user(rows[first]))
        for label, r in rows.items()
    }
    further = {label: _further_figures(results) for label, results in rows.items()}
    lines = [
        [
            *label,
            *(cell for n in TESTED
              for cell in (_with_interval(f[n], f[f"{n}_interval"]), _chance(f[f"{n}_p"]))),
            *(number(f[name]) for name in OF_LISTS),
            number(f["mae"]), number(f["recall"]), number(f["coverage"], 3),
            number(f["seconds"], 1),
            *(number(further[label][f"{n}_spread"]) for n in TESTED),
            number((further[label]["bytes_up"] or 0) / 1e6 or None, 1),
            number(further[label]["exposure"], 3),
        ]
        for label, f in figures.items()
    ]  # fmt: skip
    headings = [
        f"NDCG@{at}",
        "NDCG p",
        "RMSE",
        "RMSE p",
        f"HR@{at}",
        "Sampled HR",
        "Sampled NDCG",
        "NDCG as trained",
        "MAE",
        f"Recall@{at}",
        "Coverage",
        "Seconds",
    ]
    headings += ["NDCG spread", "RMSE spread", "MB up", "Exposure"]
    title = (
        "Means over seeds, with 95% intervals over users. p: paired with the first federated row"
    )
    table = _without_empty_columns(title, [*map(str.title, Label._fields), *headings], lines)
    header = [*Label._fields, *figures[first], *further[first]]
    numbers = [[*label, *f.values(), *further[label].values()] for label, f in figures.items()]
    files = {"table.csv": _csv([header, *numbers])}
    by_name = [
        [short, *line[len(Label._fields) :]]
        for short, line in zip(_short_names(list(rows)), lines, strict=True)
    ]
    paper = _without_empty_columns("Held-out quality", ["Method", *headings], by_name)
    files |= _written("table", table, paper, f"{_caption(rows, paper.columns)} {protocol}")
    for name, axis in (("rmse", "Held-out RMSE"), ("ndcg", f"NDCG@{at}")):
        drawn = {
            label: (f[name], f[f"{name}_interval"] or 0)
            for label, f in figures.items()
            if f[name] is not None
        }
        if drawn:
            values, halves = zip(*drawn.values(), strict=True)
            shorts = _short_names(list(drawn))
            files |= _plot(name, charts.dots, shorts, values, f"{axis}, 95% interval", halves)
    rankers, ranker_files = _rankers(rows, at)
    files, tables = files | ranker_files | _curves(rows, at), [table, rankers]
    if any(label.training == "alone" for label in rows):  # single users do not train alone
        gains, gain_files = _gains(rows, names, at)
        files, tables = files | gain_files, [*tables, gains]
    return files, tables


def _curves(rows: dict[Label, list[Result]], at: int) -> Files:
    """Each method's held-out figure after each round, as the mean over the seeds."""
    trained = {label: results for label, results in rows.items() if label.training == "federated"}
    lines: list[list[Any]] = []
    series, axis = {}, ""
    for short, results in zip(_short_names(list(trained)), trained.values(), strict=True):
        for measure in results[0].get("curve", ()):
            curve = pd.DataFrame([each["curve"][measure] for each in results], dtype=float)
            means = curve.mean().dropna()
            lines += [
                [short, n + 1, measure, mean, _over_seeds(curve[n].dropna())[1]]
                for n, mean in means.items()
            ]
            if len(means):
                series[short] = (means.index + 1, means.to_numpy())
                axis = "Held-out RMSE" if measure == "rmse" else f"Held-out NDCG@{at}, as trained"
    files = {"curves.csv": _csv([["method", "round", "measure", "value", "deviation"], *lines])}
    return files | (_plot("curves", charts.lines, series, "Round", axis) if series else {})


def _rankers(rows: dict[Label, list[Result]], at: int) -> tuple[Table, Files]:
    measured = {
        label: results for label, results in rows.items() if all("rankers" in r for r in results)
    }
    names = list(
        dict.fromkeys(name for results in measured.values() for name in results[0]["rankers"])
    )
    numbers, lines = [], []
    for short, results in zip(_short_names(list(measured)), measured.values(), strict=True):
        figures = [_over_seeds(each["rankers"].get(name) for each in results) for name in names]
        numbers.append([short, *(value for pair in figures for value in pair)])
        lines.append(
            [short, *(number(m) + ("" if d is None else f" ({d:.4f})") for m, d in figures)]
        )
    header = ["Training", *(name + end for name in names for end in ("", "_deviation"))]
    table = Table(
        f"NDCG@{at} of each ranker: mean (deviation) over seeds", ["Training", *names], lines
    )
    files = _written("rankers", table, table, f"{table.title}.")
    return table, files | {"rankers.csv": _csv([header, *numbers])}


def _gains(rows: dict[Label, list[Result]], names: list[str], at: int) -> tuple[Table, Files]:
    numbers, lines, drawn, row_names = [], [], [], []
    lone = [label for label in rows if label.training == "alone"]
    for label, short in zip(lone, _short_names(lone), strict=True):
        # A seed assigns the users anew, so each user counts for the client that held them.
        alone, joined = (
            pd.concat(
                [by_user([r]) for r in rows[label._replace(training=kind)]],
                keys=range(len(rows[label])),
            )
            for kind in ("alone", "federated")
        )
        for client, before in alone.groupby("client"):
            after, name = (
                joined.loc[before.index],
                names[int(client)] if names else str(int(client)),
            )
            errors, lists = (
                [totals(part)[key] for part in (before, after)] for key in ("rmse", "ndcg")
            )
            by_seed = (after.ndcg - before.ndcg).dropna()
            gain, half = (
                (by_seed.mean(), interval(by_seed.groupby("user").mean()))
                if len(by_seed)
                else (None, None)
            )
            rmse = [
                *map(number, errors),
                number(errors[0] - errors[1] if errors[0] and errors[1] else None),
            ]
            method = [label.strategy, label.model, label.clients, label.partition]
            numbers.append([*method, int(client), name, *lists, gain, half, *rmse])
            lines.append(
                [
                    label.clients,
                    label.partition,
                    name,
                    *map(number, lists),
                    _with_interval(gain, half),
                    *rmse,
                ]
            )
            row_names.append(name + short.removeprefix("alone"))
            drawn += [(row_names[-1], gain, half)] if half is not None else []
    ndcg, rmse = (
        [f"NDCG@{at} alone", "NDCG joined", "NDCG gain"],
        ["RMSE alone", "RMSE joined", "Gain"],
    )
    header = ["Strategy", "Model", "Clients", "Partition", "Client", "Name"]
    header += ["NDCG alone", "NDCG joined", "NDCG gain", "NDCG interval", *rmse]
    labels, values, halves = zip(*drawn[:60], strict=True) if drawn else ((), (), ())
    files = _plot("gains", charts.dots, labels, values, f"NDCG@{at} gained by joining", halves)
    title = "What each client gains by joining"
    columns = ["Clients", "Partition", "Name", *ndcg, *rmse[:2], "RMSE gain"]
    table = _without_empty_columns(title, columns, lines)
    by_name = [[name, *line[3:]] for name, line in zip(row_names, lines, strict=True)]
    paper = _without_empty_columns(title, columns[2:], by_name)
    files |= _written("gains", table, paper, f"{title}. {INTERVAL}")
    shown = Table(
        f"{title}, with 95% intervals (all: gains.csv)", table.columns, table.rows[:MOST_ROWS]
    )
    return shown, files | {"gains.csv": _csv([header, *numbers])}
