"""What a release offers and computes, found through its public names alone.

a3886c8.json holds what these functions returned at that commit. Never regenerate it.
"""

import inspect
import json
from pathlib import Path

import pandas as pd

import experiments
import fedrec

DATA = Path(experiments.__file__).parents[1] / "tests/stored/format-1/generated.csv"
CASES = {
    "seed 0": {},
    "seed 1, uneven": {"seed": 1, "partition": "uneven"},
    "seed 2, by adam": {"seed": 2, "server_optimizer": "adam", "proximal": 0.1},
    "fold 2": {"split": "kfold", "fold": 2},
    "secure": {"secure": True},
    "asvd": {"model": "asvd"},
    "integrated": {"model": "integrated"},
    "bayes": {"strategy": "bayes"},
    "bayes, seed 1": {"strategy": "bayes", "seed": 1},
}


def result(settings):
    out = f"case-{len(list(Path().glob('case-*')))}"
    run = experiments.train(DATA, out=out, clients=3, rounds=5, factors=4, **settings)
    listed = run.recommend("person-1", n=5, ranker="rating")["items"]
    return {
        "rmse": run.metrics["rmse"],
        "ndcg": run.metrics["ranking"]["ndcg"],
        "scores": [each["score"] for each in listed],
        "items": [each["item"] for each in listed],
    }


def signatures():
    methods = ("predict", "recommend", "recommend_all", "explain", "keras_inputs")
    names = ("Model", "Recommender", "inspect", "register_model", "register_terminal")
    public = {f"fedrec.{name}": getattr(fedrec, name) for name in names}
    public |= {f"Recommender.{name}": getattr(fedrec.Recommender, name) for name in methods}
    public |= {f"experiments.{name}": getattr(experiments, name) for name in ("train", "guard")}
    return {
        name: [[each.name, each.kind.name] for each in inspect.signature(call).parameters.values()]
        for name, call in public.items()
    }


def paths(value, prefix=""):
    if isinstance(value, list):
        return {path for each in value for path in paths(each, prefix + "[]")}
    if isinstance(value, dict):
        return {path for key, each in value.items() for path in paths(each, f"{prefix}.{key}")}
    return {prefix}


def json_keys(cli):
    """The keys of every JSON output and file, and the columns of every CSV."""

    def printed(*words):
        done = cli("fedrec", *words)
        assert not done.failed, done.err
        return done.out

    found, columns = {"inspect": json.loads(printed("inspect", DATA, "--json"))}, {}
    Path("pairs.csv").write_text("user,item\nperson-1,1\n")
    small = {"clients": 3, "rounds": 2, "factors": 4}
    for name, extra in (("fedavg", {}), ("bayes", {"strategy": "bayes"}), ("dp", {"epsilon": 5})):
        experiments.train(DATA, out=name, **small, **extra)
        for file in ("run.json", "metrics.json", "clients/0/run.json", "clients/0/metrics.json"):
            found[f"{name}/{file}"] = json.loads(Path(name, file).read_text())
        columns[f"{name} predict"] = printed("predict", name, "pairs.csv").split()[0].split(",")
    for stage in ("trained", "evolved"):
        if stage == "evolved":
            found["guard"] = experiments.guard("fedavg", generations=1, population=8, relevant=3)
        for words in ("recommend --user person-1", "recommend --all", "explain --user person-1"):
            command, *rest = words.split() + ["--item", "1"] * words.startswith("explain")
            shown = json.loads(printed(command, "fedavg", *rest, "--json"))
            shown |= {"terminals": None} if "terminals" in shown else {}  # they vary by formula
            found[f"{stage} {words}"] = shown
    columns["recommend --all"] = printed("recommend", "fedavg", "--all").split()[0].split(",")
    printed("compare", "--dataset", DATA, "--clients", 2, "--seeds", 0, "--rounds", 1)
    for name in ("table", "gains"):
        columns[f"compare {name}"] = list(pd.read_csv(f"comparison/{name}.csv").columns)
    columns["compare files"] = sorted(path.name for path in Path("comparison").glob("*.*"))
    return {name: sorted(paths(value)) for name, value in found.items()} | columns
