import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from experiments.simulation.frames import data_of
from fedrec import FedrecError, Recommender
from fedrec.signals import scorer
from fedrec.store.run import RunFolder
from tests.support import PROJECT, generated_frame, listed, metrics, snapshot, train, weights


@pytest.mark.parametrize("strategy", ["fedavg", "bayes"])
def test_metrics_equal_those_of_predictions_and_lists(ratings_file, strategy):
    run = RunFolder(train("run", ratings_file, strategy=strategy, rounds=3, factors=4))
    test, served = (
        data_of(run, run.clients())["test"].sample(frac=1, random_state=0),
        Recommender(run.path),
    )
    predicted = served.predict(test)
    errors = predicted.prediction.to_numpy() - test.rating.to_numpy()
    assert served.metrics["rmse"] == pytest.approx(np.sqrt(np.mean(errors**2)), abs=1e-6)
    assert served.metrics["mae"] == pytest.approx(np.abs(errors).mean(), abs=1e-6)
    assert ("std" in predicted) == (strategy == "bayes")
    model, ndcg = weights(run.path), []
    ids = run.server.catalogue().ids
    seen = data_of(run, run.clients())["dataset"].groupby("user").item.agg(set)
    for user, liked in test[test.rating >= 3.875].groupby("user").item.agg(set).items():
        vectors = served.members.home_of(user).users
        scores = vectors.vectors.score_all()[vectors.rows[user]] + 100 * model.well_rated
        top = [ids[i] for i in np.argsort(-scores) if ids[i] not in seen[user]][:10]
        gains = 1 / np.log2(np.arange(10) + 2)
        ndcg.append(gains[[item in liked for item in top]].sum() / gains[: len(liked)].sum())
    assert served.metrics["ranking"]["ndcg"] == pytest.approx(np.mean(ndcg), abs=1e-6)


def test_unknown_ids_get_a_marked_fallback(small_run):
    pairs = pd.DataFrame({"user": ["person-1", "?", "person-1", "?"], "item": ["1", "1", "?", "?"]})
    predicted = Recommender(small_run).predict(pairs)
    assert predicted.fallback.tolist() == ["", "user", "item", "both"]
    model, table = weights(small_run), generated_frame()
    first = model.scale.from_stars(model.mean + model["item_bias"][0, 0])
    assert predicted.prediction[[1, 3]].tolist() == pytest.approx(
        [float(first), float(table.rating.mean())], abs=0.02
    )
    generous = table[table.user == "person-1"].rating.mean() > table.rating.mean()
    assert (predicted.prediction[2] > predicted.prediction[3] + 0.01) == generous


def test_ids_are_text():
    ids = ["7", "007", "A3X9", "NA", "12345678901234567890"]
    Path("r.csv").write_text(
        "".join(f"{u},{i},{n + 1}\n" for n, u in enumerate(ids) for i in ids if i != u)
    )
    served = Recommender(train("run", "r.csv", test_size=0, rounds=1))
    assert {each["user"]: listed(each) for each in served.recommend_all(ranker="rating")} == {
        u: [u] for u in ids
    }


def test_lists_for_everyone_come_in_blocks_and_hold_only_unseen_items(monkeypatch):
    table = generated_frame()
    keen = pd.DataFrame({"user": "keen", "item": table.item.unique()[3:], "rating": 4.0})
    table = pd.concat([table, keen])
    served = Recommender(train("run", table, rounds=2))
    monkeypatch.setattr(scorer, "BLOCK_CELLS", 1000)
    lists, rated = (
        {each["user"]: listed(each) for each in served.recommend_all()},
        table.groupby("user").item.agg(set),
    )
    assert len(lists) == 151 and len(lists["keen"]) == 3
    assert not any(rated[user] & set(items) for user, items in lists.items())
    assert lists["person-9"] == listed(served.recommend("person-9"))


def test_a_newcomer_gets_a_personal_list_of_well_rated_films(sample_run):
    before, served = snapshot(sample_run), Recommender(sample_run)
    films = {"item": [260, 1196, 1210, 2571, 4993]}
    fan, critic = (
        listed(served.recommend(ratings=pd.DataFrame(films | {"rating": r}), ranker="rating"))
        for r in (5, 1)
    )
    assert len(fan) == 10 and fan != critic and snapshot(sample_run) == before
    ids = json.loads((sample_run / "server" / "catalogue.json").read_text())["ids"]
    assert min(weights(sample_run)["counts"][ids.index(item)] for item in fan + critic) >= 20


def test_every_scale_gives_the_same_lists():
    table, found = generated_frame(), []
    for low, high in ((0, 1), (1, 5), (0, 100)):
        scaled = table.assign(rating=low + (table.rating.astype(float) - 0.5) / 4.5 * (high - low))
        run = train(str(high), scaled, rounds=4)
        found.append(
            (
                [listed(each) for each in Recommender(run).recommend_all()],
                metrics(run)["rmse"] / (high - low),
            )
        )
    assert (
        found[0][0] == found[1][0] == found[2][0] and np.ptp([error for _, error in found]) < 1e-6
    )


@pytest.mark.parametrize(
    "name",
    [
        "run.json",
        "server/model.npz",
        "server/catalogue.json",
        "server/graph.npz",
        "clients/0/users.npz",
        "clients/0/ratings.npz",
    ],
)
def test_a_damaged_file_is_named(own_run, name):
    (own_run / name).write_bytes((own_run / name).read_bytes()[:100])
    with pytest.raises(FedrecError, match=f"{name} is damaged"):
        list(Recommender(own_run).recommend_all())
        Recommender(own_run).explain("person-1", all_clients=True)


def test_a_newer_format_is_refused(own_run):
    (own_run / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(FedrecError, match="run.json has format version 99"):
        Recommender(own_run)


@pytest.mark.parametrize("strategy", ["fedavg", "bayes"])
def test_a_stored_run_of_format_1_still_opens_whole(strategy):
    """Never regenerate these folders: they stand for the runs that users have kept."""
    import shutil

    from experiments.report.page import write_report

    stored = PROJECT / "tests" / "stored" / "format-1"
    expected = json.loads((stored / "expected.json").read_text())[strategy]
    run = Path(shutil.copytree(stored / strategy, "run"))
    served = Recommender(run)
    assert served.explain("person-1", "1")["score"] == pytest.approx(expected["score"], abs=1e-4)
    assert listed(served.recommend("person-1", n=3)) == expected["list"]
    assert "RMSE" in write_report(RunFolder(run)).read_text()
    assert served.evaluate()["default"] == ("guard" if strategy == "fedavg" else "rating")
    assert served.add([{"user": "new", "item": "1", "rating": 5}])["stored"] == 1
    served.forget("person-2")
    assert "fallback" not in served.recommend("new") and served.similar("1")["items"]
    assert len(metrics(train(run, stored / "generated.csv", clients=2, rounds=4))["rounds"]) == 4
    assert (
        "fallback" in Recommender(run).recommend("person-2")
        and not (run / "server/graph.npz").exists()
    )
