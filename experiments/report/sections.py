"""The figures of the report, by section. A figure whose data is missing is left out."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from experiments.report import charts
from fedrec.arrays import Array
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.items import commonest_tags
from fedrec.data.sources import NAMES, source_of
from fedrec.errors import FedrecError
from fedrec.explain.shares import DISLIKED_STARS
from fedrec.metrics import LIKED_STARS
from fedrec.settings import Settings

Figures = Iterator[tuple[str, str]]  # caption and SVG
MOST_BARS = 20


def training(rounds: list[dict[str, Any]]) -> Figures:
    def series(names: dict[str, str], unit: float = 1) -> dict[str, Any]:
        found = {
            n: [(r["round"], r[k] / unit) for r in rounds if r[k] is not None]
            for k, n in names.items()
        }
        return {name: tuple(zip(*points, strict=True)) for name, points in found.items() if points}

    if losses := series({"train_rmse": "training", "rmse": "held out"}):
        yield "Loss by round", charts.lines(losses, "Round", "RMSE")
    if sent := series({"bytes_up": "clients to server", "bytes_down": "server to clients"}, 1e6):
        yield "Bytes sent by round", charts.lines(sent, "Round", "MB, all clients")


def fairness(metrics: dict[str, Any]) -> Figures:
    for key, label, title in (
        ("clients", "client", "Error by client"),
        ("by_activity", "ratings", "Error by user activity (training ratings)"),
        ("by_popularity", "ratings", "Error by item popularity (training ratings)"),
    ):
        groups = [group for group in metrics.get(key, []) if group["rmse"] is not None]
        errors = [group["rmse"] for group in groups]
        if not groups:
            continue
        caption = f"{title}. Gap between best and worst: {max(errors) - min(errors):.3f}"
        if len(groups) > MOST_BARS:
            yield (
                caption,
                charts.bars(range(len(errors)), sorted(errors), "Clients, best first", "RMSE"),
            )
        else:
            yield (
                caption,
                charts.ranked_bars([str(group[label]) for group in groups], errors, "RMSE"),
            )


def ratings(values: Array, scale: Scale) -> Figures:
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) > MOST_BARS:
        counts, edges = np.histogram(values, MOST_BARS)
        levels = (edges[1:] + edges[:-1]) / 2
    width = 0.8 * (np.diff(levels).min() if len(levels) > 1 else 1)
    yield "Rating counts", charts.bars(levels.tolist(), counts.tolist(), "Rating", "Ratings", width)
    stars = scale.to_stars(values)
    good, bad = 100 * np.mean(stars >= LIKED_STARS), 100 * np.mean(stars < DISLIKED_STARS)
    high, low = scale.from_stars([LIKED_STARS, DISLIKED_STARS])
    yield (
        f"Positive ({high:.3g} and up), neutral and negative (under {low:.3g}) shares",
        charts.ranked_bars(
            ["positive", "neutral", "negative"], [good, 100 - good - bad, bad], "% of ratings"
        ),
    )


def films(catalogue: Catalogue, items: Array, values: Array) -> Figures:
    counts = np.bincount(items, minlength=len(catalogue))
    sums = np.bincount(items, values, len(catalogue))
    names, table = catalogue.genre_table(MOST_BARS)
    if names:
        order = np.argsort(-table.sum(0))
        yield (
            "Films by genre",
            charts.ranked_bars([names[g] for g in order], table.sum(0)[order], "Films"),
        )
        means = sums @ table / np.maximum(counts @ table, 1)
        order = np.array([g for g in np.argsort(-means) if counts @ table[:, g]])
        if len(order):
            yield (
                "Mean rating by genre",
                charts.dots([names[g] for g in order], means[order], "Mean rating"),
            )
    dated = np.array([year is not None for year in catalogue.years])
    if dated.any():
        years, rows = np.unique(
            [year for year in catalogue.years if year is not None], return_inverse=True
        )
        yield (
            "Films by year",
            charts.bars(years.tolist(), np.bincount(rows).tolist(), "Year", "Films"),
        )
        rated = np.bincount(rows, counts[dated])
        means = np.bincount(rows, sums[dated])[rated > 0] / rated[rated > 0]
        yield (
            "Mean rating by year",
            charts.lines({"": (years[rated > 0], means)}, "Year", "Mean rating"),
        )
    varied = np.flatnonzero(table.std(0) > 0)
    if len(varied) > 1:
        correlation = np.corrcoef(table[:, varied].T) - np.eye(len(varied))
        yield (
            "Correlation of genres across films",
            charts.heat_map([names[g] for g in varied], correlation),
        )


def tags(settings: Settings) -> Figures:
    from fedrec.data.download import cache_folder

    # Drawing a report starts no download, and goes on if the dataset has since been moved.
    if settings.dataset in NAMES and not (cache_folder() / f"{settings.dataset}.zip").exists():
        return
    with suppress(FedrecError):
        source = source_of(settings)
        if source and source.tags and (found := commonest_tags(source.tags)):
            yield (
                "Commonest tags",
                charts.ranked_bars([t for t, _ in found], [n for _, n in found], "Uses"),
            )


def evolution(results: dict[str, Any]) -> Figures:
    history = results["generations"]
    numbers = range(len(history))
    series = {kind: (numbers, [each[kind][0] for each in history]) for kind in ("best", "mean")}
    yield "Fitness by generation", charts.lines(series, "Generation", "Validation recall")
    names = ("recall", "novelty", "diversity")
    recall, novelty, diversity = (
        [each["validation"][n] for each in results["front"]] for n in names
    )
    yield "The Pareto front, on validation cases", charts.scatter(recall, novelty, diversity, names)
    survivors = sorted(history[-1]["terminals"].items(), key=lambda pair: -pair[1])
    shares = [100 * share for _, share in survivors]
    yield (
        "How often each terminal survives",
        charts.ranked_bars([n for n, _ in survivors], shares, "% of last generation"),
    )
