"""The figures of the report, by section. A figure whose data is missing is left out."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from experiments.report import charts
from experiments.report.tags import commonest_tags
from fedrec.cli.tables import by_gain
from fedrec.compute.arrays import Array
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.download import cache_folder
from fedrec.data.histories import DISLIKED_STARS, LIKED_STARS
from fedrec.data.sources import NAMES, source_of
from fedrec.errors import FedrecError
from fedrec.limits import FEWEST_PEOPLE
from fedrec.settings import Settings

Figures = Iterator[tuple[str, str]]  # caption and SVG
MOST_BARS = 20
# A point of a chart rests on at least this many items or ratings, or is left out.
FEWEST_ITEMS, FEWEST_RATINGS = 10, 30


def gains(members: Sequence[Mapping[str, Any]]) -> Figures:
    if told := [each for each in by_gain(members) if each["interval"]][:MOST_BARS]:
        sizes = 100 * np.array([each["gain"] for each in told])
        ends = 100 * np.array([each["interval"] for each in told]).T
        names = [each["client"] for each in told]
        yield (
            "Each member's gain, with its 95% interval",
            charts.around_zero(names, sizes, np.abs(ends - sizes), "% better than without joining"),
        )


def training(rounds: list[dict[str, Any]]) -> Figures:
    def series(names: dict[str, str], unit: float = 1, end: int | None = None) -> dict[str, Any]:
        found = {
            n: [(r["round"], r[k] / unit) for r in rounds[:end] if r.get(k) is not None]
            for k, n in names.items()
        }
        return {
            name: tuple(zip(*points, strict=True))
            for name, points in found.items()
            if len(points) > 1
        }

    # The last round's errors are the final model's, for which each user is solved anew.
    if losses := series({"train_rmse": "training", "rmse": "held out"}, end=-1):
        yield "Error during training", charts.lines(losses, "Round", "RMSE")
    if loss := series({"loss": "training"}):
        yield "The model's loss by round", charts.lines(loss, "Round", "Loss")
    if quality := series({"validation_ndcg": "validation", "ndcg": "held out"}):
        yield "The model's lists by round, as trained", charts.lines(quality, "Round", "NDCG")
    if sent := series({"bytes_up": "members to server", "bytes_down": "server to members"}, 1e6):
        yield "Bytes sent by round", charts.lines(sent, "Round", "MB, all members")


def fairness(metrics: dict[str, Any], scales_differ: bool = False) -> Figures:
    for key, label, title in (
        ("clients", "client", "Error by member"),
        ("by_activity", "ratings", "Error by user activity (training ratings)"),
        ("by_popularity", "ratings", "Error by item popularity (training ratings)"),
    ):
        groups = [
            g
            for g in metrics.get(key, [])
            if g["rmse"]
            and g["test_ratings"] >= FEWEST_RATINGS
            and g.get("users", FEWEST_PEOPLE) >= FEWEST_PEOPLE
        ]
        errors = [group["rmse"] for group in groups]
        if len(groups) < 2 or (scales_differ and key == "clients"):
            continue
        caption = f"{title}. Gap between best and worst: {max(errors) - min(errors):.3f}"
        if len(groups) > MOST_BARS:
            yield (
                caption,
                charts.bars(range(len(errors)), sorted(errors), "Members, best first", "RMSE"),
            )
        else:
            yield (
                caption,
                charts.dots(
                    [str(group.get("name", group[label])) for group in groups], errors, "RMSE"
                ),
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


def items(catalogue: Catalogue, rows: Array, ratings: Array | None) -> Figures:
    counts = np.bincount(rows, minlength=len(catalogue))
    if np.count_nonzero(counts) >= FEWEST_ITEMS:
        shares = 100 * np.cumsum(np.sort(counts)[::-1]) / counts.sum()
        places = np.unique(np.linspace(0, len(counts) - 1, 200).astype(int))
        series = {"": (100 * (places + 1) / len(counts), shares[places])}
        yield (
            "How much the popular items dominate",
            charts.lines(series, "% of items, most popular first", "% of rows"),
        )
    names, table = catalogue.genre_table(MOST_BARS)
    common = np.flatnonzero(table.sum(0) >= FEWEST_ITEMS)
    names, table = [names[g] for g in common], table[:, common]
    years = np.array([year or 0 for year in catalogue.years])
    distinct, sizes = np.unique(years[years > 0], return_counts=True)
    dated = np.count_nonzero(years) >= max(FEWEST_RATINGS, len(years) / 2)
    if len(names) > 1:
        order = np.argsort(-table.sum(0))
        yield (
            "Items by genre",
            charts.ranked_bars([names[g] for g in order], table.sum(0)[order], "Items"),
        )
    if dated:
        yield "Items by year", charts.bars(distinct.tolist(), sizes.tolist(), "Year", "Items")
    if ratings is not None:
        sums = np.bincount(rows, ratings, len(catalogue))

        def means(groups: Array) -> tuple[Array, Array]:
            enough = ((counts > 0) @ groups >= FEWEST_ITEMS) & (counts @ groups >= FEWEST_RATINGS)
            return np.flatnonzero(enough), (sums @ groups)[enough] / (counts @ groups)[enough]

        kept, found = means(table)
        if len(kept) > 1:
            order = np.argsort(-found)
            yield (
                "Mean rating by genre",
                charts.dots([names[g] for g in kept[order]], found[order], "Mean rating"),
            )
        kept, found = means((years[:, None] == distinct).astype(np.float32))
        if dated and len(kept) > 2:
            yield (
                "Mean rating by year",
                charts.lines({"": (distinct[kept], found)}, "Year", "Mean rating"),
            )
    varied = np.flatnonzero(table.std(0) > 0)
    if len(varied) > 1:
        correlation = np.corrcoef(table[:, varied].T) - np.eye(len(varied))
        yield (
            "Correlation of genres across items",
            charts.heat_map([names[g] for g in varied], correlation),
        )


def tags(settings: Settings) -> Figures:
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
    if "lists" in results:
        keys = {"best": "ndcg", "mean": "mean_ndcg"}
        series = {name: (numbers, [each[key] for each in history]) for name, key in keys.items()}
        yield "Fitness by generation", charts.lines(series, "Generation", "Validation NDCG")
    else:
        series = {kind: (numbers, [each[kind][0] for each in history]) for kind in ("best", "mean")}
        yield "Fitness by generation", charts.lines(series, "Generation", "Validation recall")
    if results["front"]:
        names = (
            ("ndcg", "coverage", "diversity")
            if "coverage" in results["front"][0]["validation"]
            else ("recall", "novelty", "diversity")
        )
        xs, ys, shades = ([each["validation"][n] or 0 for each in results["front"]] for n in names)
        yield "The Pareto front, on validation rows", charts.scatter(xs, ys, shades, names)
    survivors = sorted(history[-1]["terminals"].items(), key=lambda pair: -pair[1])[:MOST_BARS]
    shares = [100 * share for _, share in survivors]
    yield (
        "How often each terminal survives",
        charts.ranked_bars([n for n, _ in survivors], shares, "% of last generation"),
    )
