"""What must hold for any settings. They are drawn from their definitions, so a new one is covered.

FEDREC_COMBINATIONS=1000 draws more of them.
"""

import contextlib
import os
import re
from pathlib import Path
from random import Random
from typing import Annotated, Literal, get_args, get_origin

import pytest
from fastapi.testclient import TestClient
from pydantic import TypeAdapter, ValidationError

from experiments.retraining import retrain
from experiments.simulation.driver import train_quietly
from fedrec import FedrecError, Recommender
from fedrec.retraining.promotion import promote
from fedrec.serving.http.app import create_app
from fedrec.serving.http.service import Service
from fedrec.settings import FileOptions, Settings, flag
from fedrec.strategies import BUILT_IN
from tests.support import generated_events, generated_frame, generated_items, holds, listed

COUNT = int(os.environ.get("FEDREC_COMBINATIONS", 36))
FIELDS = dict(Settings.model_fields)
for strategy in BUILT_IN.values():
    FIELDS |= strategy.Settings.model_fields
SHOPS = ("north", "south", "west")
# A definition cannot say which texts make sense. Those of reading a file have their own tests.
TEXTS = {
    "dataset": [],
    "items": ["items.csv"],
    "item_features": ["items.csv"],
    "user_features": ["items.csv"],
    "scale": ["0,5"],
    "live_from": ["earlier"],
    "init_from": ["earlier"],
    "split_at": ["1605000000"],
    "test": ["held.csv"],
    "client_files": [",".join(f"{shop}{kind}.csv" for shop in SHOPS) for kind in ("", "-own")],
    "client_items": [",".join(f"{shop}=items.csv" for shop in SHOPS)],
    "client_links": ["north=links.csv"],
    "client_column": ["shop"],
    "strategy": ["bayes", "private", "flower:FedYogi"],
    "model": ["biases", "svd", "asvd", "integrated", "mf"],
    "target_item": ["3"],
    "mods": ["message_size_mod"],
}
NAMES = sorted(
    FIELDS.keys() - FileOptions.model_fields.keys() - {"dataset", "timeout"} | {"feedback"}
)
# These decide most of a run, so they are drawn more often.
OFTEN = ["client_files"] * 8 + ["items", "epsilon", "split", "repeats", "model", "min_users"] * 2


def values_of(name):
    field = FIELDS[name]
    kinds = (field.annotation, *get_args(field.annotation))
    if choices := [c for kind in kinds if get_origin(kind) is Literal for c in get_args(kind)]:
        return choices
    if bool in kinds:
        return [True]
    if str in kinds:
        return TEXTS[name]
    valid, adapter = [], TypeAdapter(Annotated[field.annotation, field])
    for number in (0, 0.1, 0.5, 2, 3, 8):
        with contextlib.suppress(ValidationError):
            valid.append(adapter.validate_python(number))
    return valid


def test_every_setting_has_values_to_draw():
    assert all(map(values_of, NAMES))


def write_data(rated):
    """Three shops. Under their own ids, each also has an item that no other has."""
    rows = generated_frame(1100, 54, 60) if rated else generated_events(900, 54, 60)
    if rated:
        rows["time"] = 1_600_000_000 + 7919 * rows.index**2 % 10**7
    rows["user"] += "!"
    rows["shop"] = [SHOPS[int(user[7:-1]) % 3] for user in rows.user]
    items = generated_items(60)
    rows.to_csv("rows.csv", index=False)
    rows[5::9].to_csv("held.csv", index=False)
    items.to_csv("items.csv", index=False)
    Path("links.csv").write_text("item,shared\n1,\n")
    for n, (shop, own) in enumerate(rows.groupby("shop")):
        own.to_csv(f"{shop}.csv", index=False)
        titles = items.title.to_numpy()[own.item.astype(int) - 1]
        titles[own.item == "5"] = ("Quince jam", "Walnut oil", "Rye flour")[n]
        skus = (own.item.astype(int) + 7 * n) % 60 + 1
        own.assign(item=skus, title=titles).to_csv(f"{shop}-own.csv", index=False)


def trained(out, given, **more):
    usual = {"rounds": 2} | ({} if "client_files" in given else {"dataset": "rows.csv"})
    usual |= (
        {} if {"client_files", "client_column", "user_clients"} & given.keys() else {"clients": 3}
    )
    return train_quietly(Path(out), usual | given | more).path


def trained_by_the_remedies(given):
    """Each refusal must name a setting that was given, and do without it."""
    while True:
        try:
            return trained(f"run-{len(given)}", given)
        except FedrecError as error:
            named = re.findall(
                r"--[a-z-]+", str(error).replace("--clients users", "--user-clients")
            )
            culprits = [name for each in named for name in given if flag(name).startswith(each)]
            assert culprits, f"{given}: {error}"
            del given[culprits[0]]


def check_lists(run):
    served, users = Recommender(run), []
    everyone = {each["user"]: each for each in served.recommend_all(3)}
    with TestClient(create_app(Service(run)), "http://127.0.0.1") as web:
        for member in served.members.all[:3]:
            for user in member.users.shard.users[:1]:
                users.append(user)
                result = served.recommend(user, n=3)
                sold = member.items().sold(member.rankers.sold)
                assert (
                    len(result["items"]) == 3 and sold[member.items().rows_of(listed(result))].all()
                )
                assert listed(everyone[user]) == listed(result)
                path = f"/v1/users/{user.replace('/', '%2F')}"
                assert listed(web.get(f"{path}/recommendations?n=3").json()) == listed(result)
                for entry in result["items"]:
                    explained = served.explain(user, entry["item"])
                    parts = explained["ranking"]
                    shares = sum(each["share"] for each in parts["contributions"])
                    total = parts["baseline"] + shares + parts["together"]
                    assert total == pytest.approx(entry["score"], rel=2e-3, abs=1e-4)
                    assert parts["reason"] == entry["reason"]
                    assert user not in [each["user"] for each in explained["neighbors"]]
                page = web.get(f"{path}/explanations/{entry['item']}").json()["ranking"]
                assert page["score"] == pytest.approx(parts["score"])
    for measure in (served.evaluate, served.gains):
        with contextlib.suppress(FedrecError):
            measure()
    return users


def check_resume(run, given):
    settings = Recommender(run).trained.settings
    if settings.epsilon is None and settings.rounds > 1 and Path(run, "server/model.npz").exists():
        trained("broken", given, rounds=1)
        resumed = Recommender(trained("broken", given, rounds=settings.rounds))
        assert list(map(listed, resumed.recommend_all())) == list(
            map(listed, Recommender(run).recommend_all())
        )


def check_forgetting(run, user, given):
    promote(run, Path("current"))
    assert Recommender("current").forget(user)
    try:
        assert retrain(Path("current"), force=True)["promoted"]
    except FedrecError as error:  # on other rows, a rate that was drawn too high may diverge
        assert "lower --learning-rate" in str(error) and "learning_rate" in given
    assert "fallback" in Recommender("current").recommend(user)
    assert not holds(run, user) and not holds("current/", user)


@pytest.mark.parametrize("seed", range(COUNT))
def test_any_settings_are_refused_in_words_or_give_a_sound_run(seed):
    random = Random(seed)
    write_data(rated=random.random() < 0.6)
    names = random.choices(NAMES + OFTEN, k=random.randint(2, 8))
    given = {name: random.choice(values_of(name)) for name in names}
    if {"live_from", "init_from"} & given.keys():
        trained("earlier", {k: v for k, v in given.items() if k == "client_files"})
    run = trained_by_the_remedies(given)
    print(given)
    users = check_lists(run)
    check_resume(run, given)
    check_forgetting(run, users[-1], given)
