"""The contract that every Strategy keeps, the manual's plug-in included."""

import numpy as np
import pandas as pd
import pytest

from fedrec import FedrecError, Recommender
from fedrec.federation import noise
from fedrec.federation.packing import FixedPoint, Packing
from fedrec.federation.protocol import check_upload
from fedrec.models.svdpp import private, update
from fedrec.registry import tasks_of
from fedrec.strategies import strategy_named
from tests.support import (
    assert_same_model,
    cli,
    docs_file,
    metrics,
    tapped,
    train,
    train_with,
    unpacked,
)

CASES = {"fedavg": {}, "bayes": {}, "private": {"epsilon": 1000}, "als": {"ridge": 25}}
MASKS = ({}, {"secure": True})  # a private run has them either way


@pytest.fixture(params=CASES)
def settings(request, monkeypatch):
    monkeypatch.setenv("FEDREC_PLUGINS", str(docs_file("als.py")))
    monkeypatch.setattr(private, "with_noise_share", lambda total, *_: total)
    assert private.with_noise_share is not noise.with_noise_share
    return {"strategy": request.param, "rounds": 4, "factors": 4, "lists": "off"} | CASES[
        request.param
    ]


def test_it_learns_and_serves_and_secure_sums_change_nothing(settings, ratings_file):
    plain, masked = (train(str(n), ratings_file, **settings | more) for n, more in enumerate(MASKS))
    assert metrics(plain)["rmse"] < 0.97 * metrics(plain)["baselines"]["user_mean"]["rmse"]
    assert_same_model(plain, masked, 2e-3)
    assert len(Recommender(plain).recommend("person-1")["items"]) == 10


def test_it_resumes_to_the_same_model(settings, ratings_file):
    asked = []

    def stop_in_the_third_round(client, request, reply):
        asked.append(
            request["task"]
            in {task.name for task in (*strategy.tasks, *private.RELEASES, update.UPDATE)}
        )
        if sum(asked) == 7:
            raise KeyboardInterrupt

    strategy = strategy_named(settings["strategy"])
    with pytest.raises(KeyboardInterrupt):
        train_with(tapped(stop_in_the_third_round), "run", ratings_file, **settings)
    assert_same_model(
        train("run", ratings_file, **settings), train("straight", ratings_file, **settings)
    )


def test_every_upload_is_a_declared_task_of_the_shape_that_the_request_fixes(
    settings, ratings_file
):
    from clients.app import app
    from fedrec.federation.protocol import unpack

    declared, seen = tasks_of(settings["strategy"]), set()

    def client(message, context):
        reply, request = app(message, context), unpack(message.content)
        if (upload := unpacked(reply)[1]) and request["task"] != "evaluate":
            shapes = declared[request["task"]].shapes(request)
            if "roster" in request.config:
                FixedPoint(shapes, Packing.of(request), 3).received(upload)
            else:
                check_upload(upload, shapes)
            seen.add(declared[request["task"]].reveals)
        return reply

    train_with(client, "run", ratings_file, partition="uneven", **settings)
    assert seen and all(seen)


@pytest.mark.slow(8)
def test_a_plug_ins_settings_are_flags_of_its_own_and_compare_takes_them(ratings_file, monkeypatch):
    monkeypatch.setenv("FEDREC_PLUGINS", str(path := docs_file("als.py")))
    assert (
        len(path.read_text().splitlines()) < 40
        and "--strategy als:" in cli("experiment", "--help").out
    )
    with pytest.raises(FedrecError, match="--ridge has no effect with --strategy fedavg"):
        train("run", ratings_file, ridge=3)
    words = (
        "--strategies",
        "fedavg,als",
        "--ridge",
        "5,50",
        "--rounds",
        2,
        "--factors",
        4,
        "--seeds",
        0,
        "--clients",
        2,
    )
    assert not cli("fedrec", "compare", "--dataset", ratings_file, *words).failed
    errors = pd.read_csv("comparison/table.csv").query("strategy == 'als'").rmse
    assert len(errors) == 2 and np.ptp(errors) > 1e-3
