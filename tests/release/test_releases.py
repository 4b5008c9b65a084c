"""Programs written against a release keep working, but for the changelog's upgrade steps."""

import json
from pathlib import Path

from fedrec.training.fedavg import FedAvg
from tests.release import survey
from tests.support import generated_events

RELEASES = [
    json.loads(Path(__file__).with_name(f"{commit}.json").read_text())
    for commit in ("a3886c8", "1524a86")
]
REMOVED = {"--release-plan", "release-plan", ".settings.release_plan", ".formula_score"}
REMOVED |= {  # of table.csv, where they have lost their "list_"
    f"list_{name}{end}"
    for name in ("ndcg", "recall", "coverage")
    for end in ("", "_deviation", "_interval", "_p", "_spread")
}


def lost(part, now):
    return {
        name: missing
        for release in RELEASES
        for name, before in release[part].items()
        if (missing := set(before) - set(now.get(name, ())) - REMOVED)
    }


def test_every_command_keeps_its_flags():
    assert not lost("flags", survey.flags())


def test_the_run_config_keeps_its_keys():
    before = {key for each in RELEASES for key in each["run_config"]}
    assert before - REMOVED <= set(survey.run_config())


def test_public_functions_keep_their_arguments():
    now = survey.signatures()
    for name, before in (pair for each in RELEASES for pair in each["signatures"].items()):
        if name in ("fedrec.Strategy", "Strategy.take_over"):  # no manual showed these
            continue
        positional = [each for each in before if each[1] == "POSITIONAL_OR_KEYWORD"]
        assert now[name][: len(positional)] == positional, name
        assert all(each in now[name] for each in before), name


def test_json_csv_and_routes_keep_their_keys():
    now = survey.json_keys()
    of_fedavg = [f".settings.{name}" for name in FedAvg.Settings.model_fields]
    for file in ("run.json", "clients/0/run.json"):  # other strategies store only their own
        now[f"bayes/{file}"] += of_fedavg
        now[f"dp/{file}"] += of_fedavg
    # A private run is masked, so its server hears no single client's figures.
    now["dp/metrics.json"] += [key for key in now["fedavg/metrics.json"] if ".clients[]" in key]
    assert not lost("keys", now)


def test_the_released_strategy_and_terminal_still_work(monkeypatch):
    for name in ("als.py", "recent.py"):
        Path(name).write_text(RELEASES[-1]["plug_ins"][name])
    monkeypatch.setenv("FEDREC_PLUGINS", "als.py:recent.py")
    run = survey.experiments.train(survey.DATA, strategy="als", ridge=15, rounds=2, factors=4)
    assert run.metrics["rmse"] < run.metrics["baselines"]["global_mean"]["rmse"]
    survey.experiments.train(generated_events(1500, 100, 60), out="events")
    results = survey.experiments.guard("events", generations=1, population=8)
    assert "recency" in results["generations"][0]["terminals"]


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
