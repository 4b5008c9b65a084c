"""Results as plain tables, for the terminal, the report and Markdown alike."""

from collections.abc import Sequence
from statistics import mean, pstdev
from typing import Any

from experiments.report.members import scale_text, scales_differ
from fedrec.cli.tables import Table, counted, number, of_enough, ranker_title, repeats_sentence
from fedrec.evaluation.facts import Facts
from fedrec.evaluation.gains import FEWEST_USERS
from fedrec.limits import FEWEST_PEOPLE
from fedrec.serving.recommender import Recommender
from fedrec.settings import Settings
from fedrec.store.run import RunFolder

REPEATS_SHARE = 0.05
GUARD_ROWS = {
    "default": "Default ranker",
    "best_terminal": "Best single terminal",
    "best_start": "Best starting formula",
    "random_start": "Evolved from random formulas",
    "guard": "Evolved: the winner",
    "novel": "Most novelty x coverage that keeps the hits",
    "diverse": "Most diverse that keeps the hits",
}
BASELINE_NAMES = {
    "biases": "Biases only",
    "user_mean": "Each user's mean",
    "global_mean": "The global mean",
}


def mean_and_deviation(values: Sequence[float | None], digits: int = 4) -> str:
    known = [value for value in values if value is not None]
    return f"{mean(known):.{digits}f} ± {pstdev(known):.{digits}f}" if known else "-"


def overall(metrics: dict[str, Any], settings: Settings) -> Table:
    names = BASELINE_NAMES | ({"biases": "Biases only, as noised"} if settings.epsilon else {})
    named = {f"{settings.model} ({settings.strategy})": metrics}
    named |= {names[key]: figures for key, figures in metrics["baselines"].items()}
    rows = [[name, number(each["rmse"]), number(each["mae"])] for name, each in named.items()]
    title = f"Errors on {counted(metrics['test_ratings'], 'held-out rating')}"
    return Table(title, ["Predictor", "RMSE", "MAE"], rows)


def errors_sentence(metrics: dict[str, Any], settings: Settings) -> str | None:
    if metrics["rmse"] is None:
        return None
    simple = "each user's own mean" if settings.epsilon else "biases only"
    baseline = metrics["baselines"]["user_mean" if settings.epsilon else "biases"]["rmse"]
    figures = f"{metrics['rmse']:.4f}, against {baseline:.4f}"
    return f"Predicted ratings have an RMSE of {figures} for {simple}."


def by_client(
    clients: list[dict[str, Any]], facts: dict[str, Facts], with_lists: bool = True
) -> Table:
    """The whole run's figures stand elsewhere: a mean over members would weigh a tiny
    one like any."""
    differ, rated = scales_differ(facts), any(each["rmse"] is not None for each in clients)
    rows = []
    for each in clients:
        name, lists = each.get("name", str(each["client"])), each.get("lists", {})
        row = {"Member": name, "All users": f"{each['users']:,}"}
        if with_lists:
            row["NDCG"] = of_enough(lists.get("ndcg"), lists.get("users", 0), 3)
        if rated:
            row |= {key.upper(): of_enough(each[key], each["users"]) for key in ("rmse", "mae")}
        if differ:
            row["On the scale"] = scale_text(facts[name]["scale"])
        if any(other["fit_seconds"] for other in clients):
            row["Seconds to fit"] = number(each["fit_seconds"], 2)
        rows.append(row | {"Seconds to test": number(each["test_seconds"], 2)})
    return Table("By member", list(rows[0]), [list(row.values()) for row in rows])


def served_quality(served: Recommender, metrics: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The ranker that serves, and each ranker's figures, a formula's included."""
    run, rankers = served.trained.run, metrics.get("rankers", {})
    serving = served.members.largest.rankers.default
    if not served.members.all and serving != "guard":  # nodes serve a blend, and say nothing of it
        serving = "blend" if metrics.get("graph", {}).get("blend") else serving
    if serving != "guard" or not metrics.get("lists", {}).get("users"):
        return serving, rankers
    if served.members.all:
        return serving, served.evaluate()["rankers"]
    guard: dict[str, Any] = run.read("guard") if run.has("guard") else {}
    for row in guard.get("lists", {}).get("rows", {}).values():
        if row["formula"] == guard["formula"] and "ndcg" in row:
            return serving, {"guard": row | {"users": guard["lists"]["users"]}} | rankers
    return serving, rankers


def lists_sentence(rankers: dict[str, Any], serving: str, at: int) -> str | None:
    """Of the lists that are served, where those were measured."""
    name = serving if serving in rankers else next(iter(rankers), None)
    if name is None or rankers[name]["users"] < FEWEST_PEOPLE:
        return None
    simple, what = rankers["popularity"], "the most popular items"
    if "best_sellers" in rankers:
        simple, what = rankers["best_sellers"], "the member's own best sellers"
    ranked = "" if name == serving else f"Ranked by {ranker_title(name)}, "
    return (
        f"{ranked}{rankers[name]['hit_rate']:.0%} of the top-{at} lists hold an item that their "
        f"user went on to want. Showing everyone {what} would reach {simple['hit_rate']:.0%}."
    ) + f" That rests on only {rankers[name]['users']} tested users." * (
        rankers[name]["users"] < FEWEST_USERS
    )


def member_gains(run: RunFolder) -> list[dict[str, Any]]:
    """As each member on this machine measured its own; afresh where a formula may serve, or where
    an earlier format stored less."""
    found = [client.read("metrics").get("gain") for client in run.clients()]
    if not all(found) or not any(each and each["users"] for each in found):
        return []
    if run.public().has("ranker") or not all(each and "differing" in each for each in found):
        return list(map(dict, Recommender(run.path).gains()["clients"]))
    return list(filter(None, found))


def repeats_note(metrics: dict[str, Any], settings: Settings) -> str | None:
    left_out, measured = metrics.get("held_out_repeats", 0), metrics.get("test_ratings", 0)
    worth_saying = settings.repeats == "auto" and left_out > REPEATS_SHARE * (left_out + measured)
    return repeats_sentence(left_out, measured) if worth_saying else None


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
        f"member {who} in {', '.join(dict.fromkeys(where))}" for who, where in by_clients.items()
    )
    return f"Some steps lacked members: {'; '.join(parts)}." if by_clients else None


def guard_lists(results: dict[str, Any]) -> Table:
    lists, rows = results["lists"], []
    for name, each in lists["rows"].items():
        gain = "-"
        if name != "default" and "ndcg" in each:
            gain = (
                f"{each['ndcg'] - lists['rows']['default']['ndcg']:+.4f} ± "
                f"{1.96 * each['ndcg_error']:.4f}"
            )
        figures = (
            number(each.get(key)) for key in ("validation_ndcg", "ndcg", "hit_rate", "coverage")
        )
        rows.append([GUARD_ROWS[name], *figures, gain, each["formula"]])
    title = f"Top-{lists['at']} lists, for {counted(lists['users'], 'tested user')}"
    return Table(
        title,
        [
            "Ranker",
            "Validation NDCG",
            "NDCG",
            "Hit rate",
            "Coverage",
            "NDCG gained (95%)",
            "Formula",
        ],
        rows,
    )


def without(table: Table, column: str) -> Table:
    kept = [n for n, name in enumerate(table.columns) if name != column]
    return Table(
        table.title,
        [table.columns[n] for n in kept],
        [[row[n] for n in kept] for row in table.rows],
    )


def guard_tables(results: dict[str, Any]) -> list[Table]:
    if "lists" in results:
        return [guard_lists(results)]
    return [*([sampled_rankers(results)] if results["test"] else []), formulas(results)]


def against_default(results: dict[str, Any]) -> str:
    """The choice was made on validation rows, and the test part may not bear it out."""
    rows = results.get("lists", {}).get("rows", {})
    own: dict[str, Any] = next(
        (row for row in rows.values() if row["formula"] == results["formula"]), {}
    )
    if not own.get("ndcg") or not rows["default"]["ndcg"]:
        return ""
    gap = own["ndcg"] - rows["default"]["ndcg"]
    sure = "" if abs(gap) > 1.96 * own["ndcg_error"] else ", which is within chance"
    share = gap / rows["default"]["ndcg"]
    return f". On the test part its NDCG is {share:+.1%} against the default ranker's{sure}."


def guard_sentence(results: dict[str, Any]) -> str:
    if results.get("serves", True):
        is_novel = "lists" in results and results["settings"]["choose"] == "novel"
        why = ", which has the most novelty times coverage" if is_novel else ""
        return f"Ranking by {results['formula']}{why}{against_default(results)}"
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


def training_sentences(metrics: dict[str, Any], at: int) -> list[str]:
    """What a Keras model or one of Flower's strategies has made of the run."""
    sentences = []
    if own := metrics.get("personalised"):
        rest = " The others have the global model." * (own["clients"] < own["of"])
        sentences.append(
            f"The strategy gave {own['clients']:,} of {own['of']:,} clients a model of their own, "
            f"which is scored and served.{rest}"
        )
    if (plain := metrics.get("without_home_fit", {}).get("ndcg")) is not None:
        served = metrics["rankers"]["model"]["ndcg"]
        sentences.append(
            f"The model's NDCG@{at} is {plain:.4f} as trained, and {served:.4f} as served, after "
            "each user's own weights are fitted at home."
        )
    if spent := metrics.get("strategy_privacy"):
        sentences.append(
            f"The strategy spent epsilon {spent['epsilon']:.3g} at delta {spent['delta']:g}. "
            + spent["covers"]
        )
    return sentences
