import pandas as pd
import pytest

import experiments
from experiments.benchmarks.published import published
from fedrec import FedrecError, Recommender
from tests.support import generated_tastes, metrics, train


@pytest.mark.slow(10)
@pytest.mark.parametrize("clients", [3, "users"])
@pytest.mark.parametrize("name", ["mf", "ncf", "pfedrec", "sasrec"])
def test_a_published_method_learns_with_no_setting(name, clients):
    run = train("run", generated_tastes(), model=name, clients=clients, split="last", lists="off")
    found = metrics(run)["rankers"]
    assert found["model"]["ndcg"] > 2 * found["popularity"]["ndcg"]
    assert len(Recommender(run).recommend(ratings=[{"item": "3"}])["items"]) == 10


@pytest.mark.slow(8)
def test_the_study_shows_what_negatives_that_know_the_test_item_gain(tmp_path):
    generated_tastes().to_csv("rows.csv", index=False)
    given = {"dataset": "rows.csv", "seeds": 1, "rounds": 10}
    rows = published(given | {"runs": "ease"}, tmp_path).rows
    rows += published(given | {"runs": "pfedrec,leak", "learning_rate": 4}, tmp_path).rows
    ease, honest, leaking = (float(row[5]) for row in rows)
    assert ease > 0.1 and leaking > 1.2 * honest > 0


@pytest.mark.slow(13)
def test_models_are_compared_on_one_split_or_not_at_all():
    rated = generated_tastes().assign(rating=lambda table: table.index % 5 + 1)
    for study, key in ((experiments.compare, "models"), (experiments.sweep, "model")):
        with pytest.raises(FedrecError, match="tested on different rows"):
            study(rated, **{key: ["svdpp", "mf"]})
    same = {"clients": 2, "rounds": 1, "lists": "off", "seeds": [0]}
    table = experiments.compare(rated, models=["mf", "pfedrec"], **same)
    assert table[table.training == "federated"].model.tolist() == ["mf", "pfedrec"]
    assert table.get("rmse", pd.Series()).isna().all()  # the baselines read events too
