"""Members with their own ids, scales and private items, simulated and deployed."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import experiments
from clients.app import app
from fedrec import FedrecError, Recommender
from fedrec.federation.protocol import serialise
from fedrec.store.run import RunFolder
from tests.clients.deployed import ask, config_of, deployed
from tests.support import (
    cli,
    generated_frame,
    generated_items,
    holds,
    listed,
    metrics,
    train_with,
    unpacked,
)

NAMES = ("north", "south", "west")
FILES = ",".join(f"{name}.csv" for name in NAMES)
QUICK = {"rounds": 5, "factors": 4}
ITEMS = generated_items().set_index("item")
SECRET_ID, SECRET_TITLE = "OWN-BRAND-7", "Zanzibar Quince Marmalade"


def sku(shop, item):
    """Each shop numbers the same items in its own way, with the same numbers."""
    return str((int(item) + 50 * shop) % 160 + 1)


def shops(rated=True):
    """North also sells an item of its own, to all who have one of its other items."""
    table, found = generated_frame(), {}
    for shop, rows in table.groupby(table.user.str[7:].astype(int) % 3):
        rows = rows.assign(
            title=ITEMS.title[rows.item.astype(int)].to_numpy(),
            item=[sku(shop, item) for item in rows.item],
        )
        if shop == 0:
            fans = rows[rows.item == rows.item.value_counts().index[30]]
            rows = pd.concat([rows, fans.assign(item=SECRET_ID, title=SECRET_TITLE, rating=5.0)])
        found[NAMES[shop]] = rows if rated else rows.drop(columns="rating")
    return found


def trained(out, tables, **settings):
    for name, rows in tables.items():
        rows.to_csv(f"{name}.csv", index=False)
    quick = QUICK if "rating" in tables["north"] else {}
    return experiments.train(client_files=FILES, out=out, **quick | settings)


def links_of(run, client):
    return pd.read_csv(f"{run}/clients/{client}/links.csv", dtype=str, index_col="item")


@pytest.mark.slow(12)
@pytest.mark.parametrize(
    "settings",
    [{}, {"strategy": "bayes"}, {"model": "integrated"}, {"model": "mf"}, {"feedback": "events"}],
    ids=str,
)
def test_members_are_matched_by_title_and_each_speaks_its_own_ids(settings):
    tables = shops(rated="feedback" not in settings)
    served = trained("run", tables, **settings)
    north, south = links_of("run", 0), links_of("run", 1)
    assert north.shared[sku(0, 7)] == south.shared[sku(1, 7)] != north.shared[sku(1, 7)]
    for name, rows in tables.items():
        titles, user = dict(zip(rows.item, rows.title, strict=True)), rows.user.iloc[0]
        for ranker in served.describe()["rankers"]:
            items = served.recommend(user, ranker=ranker)["items"]
            assert items and all(titles[each["item"]] == each["title"] for each in items)
            parts = served.explain(user, items[0]["item"], ranker=ranker)["ranking"]
            assert parts["score"] == pytest.approx(items[0]["score"], rel=1e-3, abs=1e-4)
            assert {each["item"] for each in parts["contributions"]} <= set(
                rows.item[rows.user == user]
            )
        assert set(listed(served.similar(rows.item.iloc[0], client=name))) <= titles.keys()
    for folder in ("server", "clients/1", "clients/2"):
        assert not holds(f"run/{folder}", SECRET_ID, SECRET_TITLE)
    assert served.evaluate()["rankers"]["blend"]["ndcg"] == pytest.approx(
        metrics("run")["lists"]["ndcg"], abs=0.02
    )


@pytest.mark.parametrize("variant", ["ndcg", "nsga2"])
def test_guard_ranks_a_members_own_items(variant):
    tables = shops()
    trained("run", tables)
    experiments.guard("run", variant=variant, generations=1, population=8)
    rows = tables["south"]
    items = Recommender("run").recommend(rows.user.iloc[0], ranker="guard")["items"]
    titles = dict(zip(rows.item, rows.title, strict=True))
    assert len(items) == 10 and all(titles[each["item"]] == each["title"] for each in items)


def test_a_private_item_is_listed_and_rated_by_what_its_own_member_knows():
    tables = shops()
    served, north = trained("run", tables, test_size=0), tables["north"]
    twin = north.item[north.index.duplicated(keep=False)].iloc[0]
    visitor = [{"item": twin, "rating": 5}]
    assert SECRET_ID in listed(served.recommend(ratings=visitor, client="north", n=20))
    assert twin in listed(served.similar(SECRET_ID, n=10))
    pairs = pd.DataFrame({"user": north.user.iloc[0], "item": [SECRET_ID, "unheard of"]})
    private, unknown = served.predict(pairs).prediction
    assert private > unknown + 0.3  # all who have it gave it 5


def test_a_members_scale_is_its_own_affair():
    tables = shops()
    trained("before", tables)
    tables["south"] = tables["south"].assign(rating=2 * tables["south"].rating)
    served = trained("after", tables)
    before, after = ([c["rmse"] for c in metrics(run)["clients"]] for run in ("before", "after"))
    assert np.divide(after, before) == pytest.approx([1, 2, 1], abs=1e-3)
    north, south = (tables[name].iloc[0] for name in NAMES[:2])
    assert served.recommend(south.user)["items"][0]["prediction"] > 5
    assert served.add([{"user": south.user, "item": south["item"], "rating": 9}])["stored"] == 1
    with pytest.raises(FedrecError, match="9 is outside the scale"):
        served.add([{"user": north.user, "item": north["item"], "rating": 9}])


def test_a_correction_wins_and_loses_no_event_and_no_stock():
    tables, (one, other, third) = shops(), (sku(1, n) for n in (1, 2, 3))
    first, user = trained("first", tables), "newcomer"
    first.add([{"user": user, "item": one, "rating": 5}], client="south")
    first.put_item(other, available=False, client="south")
    with pytest.raises(FedrecError, match="does not say whose item"):
        first.put_item(other, available=False)
    target = links_of("first", 1).shared[third]
    Path("links.csv").write_text(f"item,shared\n{one},\n{other},{target}\n")
    second = trained(
        "second", tables, client_links="south=links.csv", live_from="first", test_size=0
    )
    links = links_of("second", 1)
    assert pd.isna(links.shared[one]) and links.shared[other] == links.shared[third] == target
    assert [each["item"] for each in second.export(user)["history"]] == [one]
    everything = listed(second.recommend(user, n=500, ranker="popularity"))
    assert third in everything and other not in everything
    Path("links.csv").write_text(f"item,shared\n{one},\nnothing,{target}\n")
    done = cli("experiment", "--client-files", FILES, "--client-links", "south=links.csv")
    assert done.failed and "line 3" in done.err and "'nothing'" in done.err


def test_a_member_with_nothing_linked_still_trains_and_another_members_list_is_refused():
    tables = shops(rated=False)
    tables["west"] = tables["west"].assign(title="Unlike the rest " + tables["west"].item + "x")
    served = trained("run", tables)
    assert links_of("run", 2).shared.isna().all()
    assert served.recommend(tables["west"].user.iloc[0])["items"][0]["title"].startswith("Unlike")
    Path("other.csv").write_text("sku,title\nelsewhere,Kettle\n")
    with pytest.raises(FedrecError, match="north: no item of its rows"):
        trained("swapped", tables, client_items="other.csv,other.csv,other.csv")


def test_a_deployment_keeps_private_and_rare_items_at_home(node_files):
    rows, sent = shops()["north"], []
    lone = pd.DataFrame({"user": rows.user.unique()[:4], "item": "161", "rating": 5.0})
    own = pd.read_csv("0.csv", dtype={"item": str})
    pd.concat([own, lone, rows[rows.item == SECRET_ID]]).to_csv("0.csv", index=False)
    pd.read_csv("1.csv").eval("rating = 2 * rating").to_csv("1.csv", index=False)
    generated_items(161).to_csv("items.csv", index=False)

    def client(message, context):
        context.node_config = config_of(context.node_config["partition-id"])
        reply = app(message, context)
        config, arrays = unpacked(reply)
        sent.append(json.dumps(config).encode() + bytes(serialise(arrays)[1]))
        if (request := unpacked(message))[0]["task"] == "match":
            assert request[1]["counts"][160] == 0
        return reply

    train_with(client, "run", "sample", items="items.csv", test_size=0, exact=True, **QUICK)
    for folder in ("run", "node-1", "node-2"):
        assert not holds(folder, SECRET_ID, SECRET_TITLE)
    assert not any(text.encode() in each for each in sent for text in (SECRET_ID, SECRET_TITLE))
    rival = RunFolder(Path("node-1/runs/run")).public()
    for file in ("model", "graph"):
        by_item = [
            a
            for n, a in rival.read(file).items()
            if a.shape[:1] == (161,) and n not in ("inward", "near", "spectrum")
        ]
        assert by_item and not any(array[160].any() for array in by_item)
    served = Recommender("node-0/runs/run")
    assert {SECRET_ID, "161"} <= set(listed(served.recommend("nobody", n=500)))
    assert any(SECRET_ID in listed(each) for each in served.recommend_all(n=20))
    assert Recommender("node-1/runs/run").describe()["scale"][1] == 10


def test_a_server_cannot_call_other_items_rare_later(node_files):
    run = deployed("run")
    before = RunFolder(Path("node-0/runs/run")).public().read("rare")["shared"]
    ask(run, "match", arrays={"counts": np.zeros(160)})
    assert not before.all()
    assert (RunFolder(Path("node-0/runs/run")).public().read("rare")["shared"] == before).all()


def test_nodes_that_were_told_of_different_rare_items_add_up_to_nothing(node_files):
    def client(message, context):
        context.node_config = config_of(number := context.node_config["partition-id"])
        reply = app(message, context)
        if number and unpacked(message)[0]["task"] == "match":
            marks = dict.fromkeys(("shared", "own"), np.ones(160, bool))
            RunFolder(Path(f"node-{number}/runs/run")).public().write("rare", marks)
        return reply

    with pytest.raises(FedrecError, match="refused|different|same"):
        train_with(client, "run", "sample", items="items.csv", exact=True, **QUICK)
