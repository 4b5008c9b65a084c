"""Held-out error in the situations that `fedrec compare` does not cover."""

from pathlib import Path
from statistics import mean

import numpy as np

from experiments.benchmarks.harness import frame, trained
from experiments.report import charts
from experiments.report.tables import Table, mean_and_deviation, number
from fedrec.data.catalogue import Catalogue
from fedrec.data.dataset import read_dataset
from fedrec.data.ids import positions
from fedrec.models.svdpp.weights import Weights
from fedrec.models.svdpp.shares import User
from fedrec.settings import FileOptions
from fedrec.store.files import read_arrays, write_text


def newcomers(dataset: str, scratch: Path) -> Table:
    """A tenth of the users are not trained on; half of each one's ratings predict the rest."""
    ratings, random = read_dataset(dataset, FileOptions()), np.random.default_rng(0)
    unseen = (random.random(len(ratings.user_ids)) < 0.1)[ratings.users]
    trained(scratch, dataset=frame(ratings.where(~unseen)), test_size=0)
    model = Weights(read_arrays(scratch / "server" / "model.npz"))
    ids = Catalogue.load(scratch / "server" / "catalogue.json").ids
    new, errors = ratings.where(unseen), []
    items = positions(new.item_ids, ids)[new.items]
    for user in range(len(new.user_ids)):
        given, asked = np.array_split(random.permutation(np.flatnonzero(new.users == user)), 2)
        given = given[items[given] >= 0]
        person = User(model, items[given], model.scale.to_stars(new.values[given]))
        scores = np.where(
            items[asked] < 0, model.mean + person.vector[-1], person.scores(items[asked])
        )
        errors.append(model.scale.clipped(scores) - new.values[asked])
    rmse = float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
    return Table("Users unseen in training", ["Users", "RMSE"], [[str(len(errors)), number(rmse)]])


def warm_start(dataset: str, scratch: Path) -> Table:
    ratings = read_dataset(dataset, FileOptions())
    times = ratings.required_times("This benchmark")
    early, rows = frame(ratings.where(times <= np.quantile(times, 0.9))), []
    for strategy in ("fedavg", "bayes"):
        earlier, same = scratch / strategy, {"dataset": dataset, "strategy": strategy}
        trained(earlier, dataset=early, strategy=strategy)
        fresh = trained(scratch / f"{strategy}-fresh", **same)
        rounds = len(fresh["rounds"])
        warm = trained(scratch / f"{strategy}-warm", init_from=earlier, rounds=rounds // 3, **same)
        rows.append(
            [strategy, str(rounds), number(fresh["rmse"]), str(rounds // 3), number(warm["rmse"])]
        )
    return Table(
        "From the first 90% by time", ["Strategy", "Rounds", "Fresh", "Rounds", "Warm"], rows
    )


def sparse(dataset: str, scratch: Path) -> Table:
    thin = (
        frame(read_dataset(dataset, FileOptions()))
        .sample(frac=1, random_state=0)
        .groupby("user")
        .head(5)
    )
    spread = (thin.rating - thin.rating.min()) / np.ptp(thin.rating)
    rows = []
    for name, data in (("own", thin), ("0-10", thin.assign(rating=10 * spread))):
        runs = [
            trained(scratch / (name + s), dataset=data, strategy=s) for s in ("fedavg", "bayes")
        ]
        rows.append(
            [
                name,
                number(runs[0]["baselines"]["biases"]["rmse"]),
                *(number(r["rmse"]) for r in runs),
            ]
        )
    return Table("Five ratings a user", ["Scale", "Biases only", "fedavg", "bayes"], rows)


def deals(dataset: str, scratch: Path) -> Table:
    cases = [("bayes", 1, "even", "plain")]
    cases += [
        ("bayes", clients, deal, "plain") for clients in (5, 100) for deal in ("even", "taste")
    ]
    cases += [("fedavg", 100, "even", optimizer) for optimizer in ("plain", "momentum", "adam")]
    rows = []
    for n, case in enumerate(cases):
        settings = dict(
            zip(("strategy", "clients", "partition", "server_optimizer"), case, strict=True)
        )
        run = trained(scratch / str(n), dataset=dataset, **settings)
        rows.append(
            [*map(str, case), number(run["rmse"], 5), number(run.get("interval_coverage"), 3)]
        )
    columns = ["Strategy", "Clients", "Partition", "Server", "RMSE", "In the 90% interval"]
    return Table("By number of clients", columns, rows)


def epsilon(dataset: str, scratch: Path) -> Table:
    """Also draws epsilon.svg in the current folder."""
    budgets, rows, errors = [0.3, 1.0, 3.0, 10.0], [], []
    for budget in budgets:
        runs = [
            trained(scratch / f"{budget}-{n}", dataset=dataset, epsilon=budget) for n in range(3)
        ]
        errors.append(mean(run["rmse"] for run in runs))
        against, own = (
            runs[0]["privacy"]["epsilon_against_server"],
            runs[0]["baselines"]["user_mean"]["rmse"],
        )
        rows.append(
            [
                f"{budget:g}",
                f"{against:.2f}",
                mean_and_deviation([r["rmse"] for r in runs]),
                number(own),
            ]
        )
    series = {
        "private model": (budgets, errors),
        "each user's own mean": (budgets, [own] * len(budgets)),
    }
    write_text(Path("epsilon.svg"), charts.lines(series, "Epsilon", "Held-out RMSE", log_x=True))
    columns = ["Epsilon", "Against the server, without --secure", "RMSE, three runs", "Own mean"]
    return Table("Error against epsilon, delta 1e-5", columns, rows)
