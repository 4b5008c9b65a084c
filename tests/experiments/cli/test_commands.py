import gzip
import json
import os
import re
import resource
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
from fedrec.compute.parallel import kernel
from fedrec.evaluation.lists import gains
from fedrec.settings import GuardSettings, Settings
from fedrec.strategies import BUILT_IN
from tests.support import PROJECT, cli, generated_frame, metrics, shell, snapshot, train


def test_smoke_the_sample_beats_biases_and_lists_ten_films(sample_run):
    results, printed = metrics(sample_run), (sample_run.parent / "stdout.txt").read_text()
    assert results["rmse"] < results["baselines"]["biases"]["rmse"] - 0.01
    assert (len(results["clients"]), len(results["rounds"])) == (5, 30)
    assert set(results["seconds"]) == {"load", "train", "lists", "total"}
    assert results["lists"]["ndcg"] > 1.5 * results["rankers"]["popularity"]["ndcg"]
    log = (sample_run.parent / "stderr.txt").read_text()
    assert re.findall(r"Round (\d+):", log) == [str(n) for n in range(1, 31)]
    assert "user = column 1 (userId), item = column 2 (movieId), rating = column 3" in log
    assert all(word in printed for word in ("By member", "Biases only", "Next: fedrec recommend"))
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


@pytest.mark.slow(10)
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
        ("--strategy magic", "--strategy magic: there is no such strategy"),
        ("--strategy bayes --penalty 0.1", "--penalty has no effect with --strategy bayes"),
        ("--strategy bayes --learning-rate 0.1", "--learning-rate has no effect"),
        ("--feedback events --factors 8", "--factors needs ratings"),
        ("--time-column when", "has no column 'when'"),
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
    Path("bad.csv").write_text("user,item,rating\n1,3,x\n1,2,3\n")
    done = cli("experiment", "--out", "run", *words.split())
    assert done.failed and message in done.err and not Path("run").exists()


def test_another_run_is_not_overwritten(own_run):
    before = snapshot(own_run)
    assert "already holds another run" in cli("experiment", "--out", own_run).err
    assert snapshot(own_run) == before


@pytest.mark.slow(17)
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
            f"(Read .*\n)?Error: {name}.* over the limit .*\n", done.stderr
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
        cli("fedrec", "recommend", run, "--user", "@a", "--ranker", "rating").out,
        cli("fedrec", "recommend", run, "--all", "--ranker", "rating").out,
    )
    assert "[red]x[/red]" in shown and "\x1b" not in shown + written and r"\x1b[2Jwipe" in shown
    assert "'@a," in written and ",'=SUM(A1)," in written
    assert (
        len(
            json.loads(
                cli("fedrec", "recommend", run, "--all", "--json", "--ranker", "rating").out
            )["items"]
        )
        == 3
    )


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
        p.help
        for command in commands
        for p in command.get_params(click.Context(command))
        if isinstance(p, click.Option)
    )
    config = tomllib.loads((PROJECT / "pyproject.toml").read_text())["tool"]["flwr"]["app"][
        "config"
    ]
    names = {*Settings.model_fields, *(f"guard_{name}" for name in GuardSettings.model_fields)}
    names |= {name for strategy in BUILT_IN.values() for name in strategy.Settings.model_fields}
    assert {key.replace("-", "_") for key in config} == names | {
        "task",
        "out",
        "resume",
        "exact",
        "strategy_settings",
    }
    shown = cli("experiment", "--help").out
    assert (
        shown.index("Common:")
        < shown.index("--epsilon NUMBER")
        < shown.index("Privacy:")
        < shown.index("--delta NUMBER")
        < shown.index("--strategy fedavg:")
        < shown.index("--penalty")
    )


def test_small_mistakes_get_a_message_and_no_traceback(own_run):
    for flags, message in (
        ("--ease-penalty 1e300", "--ease-penalty"),
        ("--tournament 1000000000", "--tournament"),
    ):
        assert message in cli("fedrec", "guard", own_run, *flags.split()).err
    done = cli("fedrec", "guard", own_run, "--test-users", 1, "--generations", 1, "--population", 4)
    assert not done.failed and "nothing relevant" not in done.out
    for close in (lambda: os.close(1), lambda: os.dup2(os.open("/dev/full", os.O_WRONLY), 1)):
        done = shell("fedrec", "recommend", own_run, "--user", "person-1", preexec_fn=close)
        assert (
            done.returncode == 1
            and done.stderr.startswith("Error: ")
            and done.stderr.count("\n") == 1
        )


def test_a_kernel_works_where_nothing_can_be_cached(monkeypatch):
    monkeypatch.setattr(
        "numba.core.caching._CacheLocator.ensure_cache_path", lambda _: Path("/").write_text("")
    )  # noqa: SIM115
    assert kernel(gains)(2)[0] == 1
