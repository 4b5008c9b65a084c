import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from experiments.studies import measures
from fedrec.cli.latex import latex
from fedrec.cli.tables import Table
from tests.support import cli, generated_events, generated_frame

QUICK = ("--seeds", 0, "--rounds", 2)


@pytest.mark.slow(15)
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
    assert table.training.tolist() == ["pooled", *["federated"] * 3, "alone", *["baseline"] * 2], (
        first.err
    )
    assert (pd.read_csv("comparison/gains.csv").Gain > 0).sum() == 3 and Path(
        "comparison/rmse.svg"
    ).exists()
    again = cli("fedrec", *words, "--models", "biases,svdpp")
    assert "Training:" not in again.err and again.out == first.out


@pytest.mark.slow(9)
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


@pytest.mark.slow(11)
def test_compare_takes_lists_and_replaces_only_its_own_files(ratings_file):
    words = ["compare", "--dataset", ratings_file, "--strategies", "fedavg", "--clients", 2, *QUICK]
    Path("comparison").mkdir()
    Path("comparison/table.md").write_text("mine")
    assert (
        "table.md is not as" in cli("fedrec", *words).err
        and Path("comparison/table.md").read_text() == "mine"
    )
    done = cli("fedrec", *words, "--factors", "2,4", "--out", "grid")
    table = pd.read_csv("grid/table.csv").query("training == 'federated'")
    assert table.settings.tolist() == ["factors 2", "factors 4"] and set(table.engine) == {
        "native"
    }, done.err
    assert 0 < table.rmse_p.iloc[1] < 1 and (table.ndcg_interval > 0).all()
    assert (
        r"$\pm$" in Path("grid/table.tex").read_text()
        and "factors 4" in Path("grid/ndcg.svg").read_text()
    )
    Path("grid/table.csv").write_text("edited")
    assert cli("fedrec", *words, "--out", "grid").failed


def test_compare_on_events_names_each_clients_gain_by_its_file():
    table = generated_events()
    for name, part in table.groupby(table.user.str[7:].astype(int) % 2):
        part.to_csv(("north.csv", "south.csv")[name], index=False)
    done = cli(
        "fedrec", "compare", "--client-files", "north.csv,south.csv", "--split", "random", *QUICK
    )
    gains = pd.read_csv("comparison/gains.csv")
    assert gains.Name.tolist() == ["north", "south"] and (gains["NDCG interval"] > 0).all()
    assert "RMSE" not in done.out and "NDCG@10" in done.out


def test_intervals_and_the_paired_test_are_the_textbooks():
    one, other = np.random.default_rng(0).normal(size=(2, 40))
    low, high = stats.ttest_1samp(one, 0).confidence_interval()
    assert measures.interval(pd.Series(one)) == pytest.approx((high - low) / 2)
    assert measures.paired_p(pd.Series(one - other)) == pytest.approx(
        stats.ttest_rel(one, other).pvalue
    )


def test_a_name_means_one_thing_in_every_format(ratings_file):
    words = ["--dataset", ratings_file, "--strategies", "fedavg", "--clients", 2, *QUICK]
    assert not cli("fedrec", "compare", *words).failed
    table, tex = pd.read_csv("comparison/table.csv"), Path("comparison/table.tex").read_text()
    lines = Path("comparison/table.md").read_text().split("\n\n")[0].splitlines()
    heading, _, *rows = (line[2:-2].split(" | ") for line in lines)
    shown = pd.DataFrame(rows, columns=heading)
    names = {"NDCG@10": "ndcg", "Recall@10": "recall", "Coverage": "coverage", "Seconds": "seconds"}
    for title, name in names.items():
        cell = shown[title][1].split()[0]
        assert cell == f"{table[name][1]:.{len(cell.split('.')[1])}f}" and cell in tex
    assert table.rating_ndcg[1] != table.ndcg[1] and len(set(heading)) == len(heading)
    assert r"\caption" in tex and "95\\% interval" in tex and "t-test" in tex
    assert "±" not in Path("comparison/rankers.md").read_text()
    assert pd.read_csv("comparison/rankers.csv").blend[1] == pytest.approx(table.ndcg[1], abs=1e-6)
    assert Path("comparison/ndcg.pdf").read_bytes().startswith(b"%PDF")


def test_a_wide_and_long_table_is_cut_to_a_page_and_loses_no_cell():
    columns = ["Method", *(f"Figure {n}{p}" for n in range(5) for p in ("", " p"))]
    rows = [[f"[row_{r}", *(f"({r}, {c})" for c in range(10))] for r in range(50)]
    tex = latex(Table("Title", columns, rows), "Caption", "label")
    assert all(tex.count(cell) == 1 for row in rows for cell in row[1:]) and r"{[row\_7}" in tex
    assert max(part.count(r"\\") for part in tex.split(r"\begin{table}")) <= 42
    headings = [line for line in tex.splitlines() if "Method" in line]
    assert all(line.count("&") <= 4 and line.endswith(r" p \\") for line in headings)
