"""Programs written against the release a3886c8 keep working, and get the same results."""

import json
import tomllib
from pathlib import Path

import click
import pytest

from experiments.cli.experiment import experiment
from experiments.cli.main import fedrec
from tests.release import survey
from tests.support import PROJECT, cli

PINNED = json.loads(Path(__file__).with_name("a3886c8.json").read_text())


@pytest.mark.parametrize("name", PINNED["flags"])
def test_every_command_keeps_its_flags(name):
    program, *words = name.split()
    command = experiment if program == "experiment" else fedrec
    for word in words:
        command = command.commands[word]
    offered = {flag for each in command.get_params(click.Context(command)) for flag in each.opts}
    assert set(PINNED["flags"][name]) <= offered


def test_the_run_config_keeps_its_keys():
    project = tomllib.loads((PROJECT / "pyproject.toml").read_text())
    assert set(PINNED["run_config"]) <= set(project["tool"]["flwr"]["app"]["config"])


def test_public_functions_keep_their_arguments():
    for name, now in survey.signatures().items():
        before = PINNED["signatures"][name]
        positional = [each for each in before if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[: len(positional)] == positional and all(each in now for each in before), name


def test_json_and_csv_keep_their_keys():
    now = survey.json_keys(cli)
    lost = {name: set(keys) - set(now[name]) for name, keys in PINNED["keys"].items()}
    assert not any(lost.values()), lost


@pytest.mark.parametrize("case", survey.CASES)
def test_a_seed_gives_the_same_model(case):
    now, before = survey.result(survey.CASES[case]), PINNED["results"][case]
    assert now["items"] == before["items"]
    for key in ("rmse", "ndcg", "scores"):
        assert now[key] == pytest.approx(before[key], abs=2e-4)


def test_the_manuals_plug_ins_still_work(monkeypatch, ratings_file):
    Path("signed.py").write_text(
        "from fedrec import Model, register_model\n"
        "def profile(rows, deviation): return rows['taste'] * (1 + deviation)\n"
        "register_model(Model('released', tables=('taste',), profile=profile))\n"
    )
    Path("recent.py").write_text(
        "import numpy as np\n"
        "from fedrec import register_terminal\n"
        "@register_terminal\n"
        "def recency(block):\n"
        "    years = np.array([(year or 1990) / 2000 for year in block.catalogue.years])\n"
        "    return years * block.stars.lengths[:, None]\n"
    )
    monkeypatch.setenv("FEDREC_PLUGINS", f"{Path('signed.py').resolve()}:recent.py")
    run = survey.experiments.train(ratings_file, out="run", model="released", rounds=1, factors=4)
    results = survey.experiments.guard("run", generations=1, population=8, relevant=3)
    assert "recency" in results["generations"][0]["terminals"]
    assert len(run.recommend("person-1")["items"]) == 10
