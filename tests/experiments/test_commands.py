import gzip
import json
import re
import resource
import shutil
import tomllib
import zipfile
from pathlib import Path

import click
import pandas as pd
import pytest

import experiments
from experiments.cli.experiment import experiment
from experiments.cli.main import fedrec
from fedrec import Recommender, limits
from fedrec.settings import GuardSettings, Settings
from tests.support import PROJECT, cli, generated_frame, metrics, shell, snapshot, train


def test_smoke_the_sample_beats_biases_and_lists_ten_films(sample_run):
    results, printed = metrics(sample_run), (sample_run.parent / "stdout.txt").read_text()
    assert results["rmse"] < results["baselines"]["biases"]["rmse"] - 0.01
    assert (len(results["clients"]), len(results["rounds"])) == (5, 30)
    assert set(results["seconds"]) == {"load", "train", "total"}
    assert all(word in printed for word in ("Deviation", "Biases only", "Next: fedrec recommend"))
    listed = json.loads(cli("fedrec", "recommend", sample_run, "--user", 1, "--json").out)
    assert len([each for each in listed["items"] if re.search(r"\(\d{4}\)", each["title"])]) == 10


def test_plain_keras_loads_the_model_and_gives_the_same_scores(sample_run):
    served, items = Recommender(sample_run), ["1", "318"]
    inputs = {name: array.tolist() for name, array in served.keras_inputs(1, items).items()}
    code = (
        "import sys; sys.modules['fedrec'] = None; import keras, numpy;"
        f"model = keras.saving.load_model('{sample_run}/server/model.keras');"
        f"print(model({{k: numpy.array(v) for k, v in {inputs}.items()}}).numpy()[0].tolist())"
    )
    expected = served.predict(pd.DataFrame({"user": 1, "item": items})).prediction.tolist()
    assert json.loads(shell("python", "-c", code).stdout) == pytest.approx(expected, abs=1e-4)


def test_commands_that_do_not_train_import_neither_tensorflow_nor_ray(own_run):
    Path("pairs.csv").write_text("person-1,1\n")
    commands = [
        ["--help"],
        ["--version"],
        ["inspect"],
        ["predict", str(own_run), "pairs.csv"],
        ["report", str(own_run)],
        ["recommend", str(own_run), "--all"],
        ["explain", str(own_run), "--user", "person-1", "--item", "1"],
    ]
    code = (
        "import sys; from experiments.cli.main import fedrec\n"
        f"for words in {commands}: fedrec.main(words, standalone_mode=False)\n"
        "import clients.app; print({'tensorflow', 'keras', 'ray'} & set(sys.modules))"
    )
    assert shell("python", "-c", code).stdout.splitlines()[-1] == "set()"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--dataset missing.csv", "missing.csv does not exist"),
        ("--dataset empty.csv", "empty.csv is empty"),
        ("--dataset bad.csv", "line 2"),
        ("--strategy magic", "--strategy magic: Input should be 'fedavg'"),
        ("--model magic", "no such model"),
        ("--rounds many", "--rounds many"),
        ("--clients 9999", "more than the 671"),
        ("--scale 1,3", "outside the scale"),
        ("--factors 100000", "--factors"),
        ("--rouns 3", "No such option"),
    ],
)
def test_bad_input_gets_one_message_and_writes_nothing(words, message):
    Path("empty.csv").touch()
    Path("bad.csv").write_text("1,2,3\n1,3,x\n")
    done = cli("experiment", "--out", "run", *words.split())
    assert done.failed and message in done.err and not Path("run").exists()


def test_another_run_is_not_overwritten(own_run):
    before = snapshot(own_run)
    assert "already holds another run" in cli("experiment", "--out", own_run).err
    assert snapshot(own_run) == before


def test_input_past_each_limit_is_refused_in_2_gb():
    for name, size in (("huge.csv", limits.FILE_BYTES + 1), ("line.csv", limits.FILE_BYTES - 1)):
        with open(name, "wb") as file:
            file.truncate(size)
    piece = gzip.compress(b"1,2,3.5\n" * 2**21)
    Path("bomb.csv.gz").write_bytes(piece * (limits.UNPACKED_BYTES // 2**24 + 1))
    for name in ("bomb.zip", "bomb.xlsx"):
        with zipfile.ZipFile(name, "w") as archive:
            archive.writestr("r.csv", "1,2,3\n")
            archive.filelist[0].file_size = limits.UNPACKED_BYTES + 1
    Path("wide.csv").write_text("".join(f"1,{n},3\n" for n in range(limits.CATALOGUE_ITEMS + 1)))

    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))

    for name in ("huge.csv", "line.csv", "bomb.csv.gz", "bomb.zip", "bomb.xlsx", "wide.csv"):
        done = shell("fedrec", "inspect", name, preexec_fn=cap)
        assert done.returncode == 1 and re.fullmatch(
            f"Error: {name}.* over the limit .*\n", done.stderr
        )


def test_ids_and_titles_stay_text():
    titles = ["=SUM(A1)", "[red]x[/red]", "\x1b[2Jwipe"]
    table = pd.DataFrame(
        {"user": ["@a", "b", "b", "b", "b"], "item": list("00123"), "rating": [5, 4, 3, 2, 1]}
    )
    run = train(
        "run",
        table,
        items=pd.DataFrame({"item": list("123"), "title": titles}),
        clients=1,
        test_size=0,
        rounds=1,
    )
    shown, written = (
        cli("fedrec", "recommend", run, "--user", "@a").out,
        cli("fedrec", "recommend", run, "--all").out,
    )
    assert "[red]x[/red]" in shown and "\x1b" not in shown + written and r"\x1b[2Jwipe" in shown
    assert "'@a," in written and ",'=SUM(A1)," in written
    assert len(json.loads(cli("fedrec", "recommend", run, "--all", "--json").out)["items"]) == 3


def test_the_python_api_and_the_latest_run():
    table = generated_frame().assign(user=lambda t: t.user.str[7:].astype(int))
    served = experiments.train(table, out="anywhere", rounds=2, clients=2)
    assert json.loads(cli("fedrec", "recommend", "--user", 1, "--json").out) == served.recommend(1)


def test_every_flag_is_explained_and_flower_knows_every_setting():
    commands = [
        experiment,
        *fedrec.commands.values(),
        *fedrec.commands["federation"].commands.values(),
    ]
    assert all(
        p.help for command in commands for p in command.params if isinstance(p, click.Option)
    )
    config = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["flwr"]["app"][
        "config"
    ]
    names = {*Settings.model_fields, *(f"guard_{name}" for name in GuardSettings.model_fields)}
    assert {key.replace("-", "_") for key in config} == names | {"task", "out", "resume"}


def test_compare_has_both_references_and_skips_finished_cells(ratings_file):
    words = [
        "compare",
        "--dataset",
        ratings_file,
        "--clients",
        3,
        "--seeds",
        "0,1",
        "--rounds",
        3,
        "--factors",
        4,
    ]
    first = cli("fedrec", *words, "--models", "biases,svdpp")
    table = pd.read_csv("comparison/table.csv")
    assert table.training.tolist() == ["pooled", *["federated"] * 3, "alone"], first.err
    assert (pd.read_csv("comparison/gains.csv").Gain > 0).sum() == 3 and Path(
        "comparison/rmse.svg"
    ).exists()
    again = cli("fedrec", *words, "--models", "biases,svdpp")
    assert "Training:" not in again.err and again.out == first.out


def test_a_sweep_chooses_without_the_test_part():
    table, found = generated_frame(), []
    table.to_csv("all.csv", index=False)
    for rating in (1, 5):
        table.sample(300, random_state=0).assign(rating=rating).to_csv("test.csv", index=False)
        cli(
            "fedrec",
            "sweep",
            "--try",
            "penalty=0.05,2",
            "--dataset",
            "all.csv",
            "--test",
            "test.csv",
            "--rounds",
            3,
            "--out",
            "run",
        )
        found.append(json.loads(Path("run/sweep.json").read_text())["trials"])
        assert json.loads(Path("run/run.json").read_text())["settings"]["penalty"] == float(
            found[0][0]["settings"]["penalty"]
        )
        shutil.rmtree("run")
    assert found[0] == found[1] and found[0][0]["validation_rmse"] < found[0][1]["validation_rmse"]
