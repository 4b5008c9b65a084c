"""What federating a Keras model costs, against plain `model.fit`."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from experiments.benchmarks.harness import Given, experiment
from experiments.simulation.driver import run_training
from experiments.simulation.pooled import pooled_data
from fedrec.cli.tables import Table
from fedrec.models.keras.building import built, inputs_for
from fedrec.models.keras.examples import examples_of
from fedrec.models.keras.update import engine_for
from fedrec.store.run import RunFolder
from server.job import TrainingJob

TIMED = 4  # rounds and epochs; the first two compile, and are not counted


def _round_seconds(given: Given, scratch: Path) -> float:
    """With its messages, its checkpoint and its point of the curve."""
    ends: list[float] = []
    settings = given | {"rounds": TIMED + 2, "local_epochs": 1, "lists": "off"}
    job = TrainingJob(RunFolder(scratch), settings, export=lambda run: None)
    job.on_round = lambda rounds: ends.append(time.perf_counter())
    run_training(job)
    return float(np.median(np.diff(ends[1 : TIMED + 2])))


def _epoch_seconds(given: Given) -> float:
    """On examples that are ready in memory, of the rows that the clients learn from."""
    pooled: Any = pooled_data(**given).holding_out("validation")
    engine = engine_for(pooled.settings, pooled.catalogue, {})
    examples = examples_of(engine.definition, pooled.shard.histories, engine.items)
    batch = examples.batches(np.arange(len(examples.owners)), np.random.default_rng(0))
    users, takes_users = len(pooled.shard.users), engine.layout.takes_users
    model = built(engine.definition, engine.items, users, takes_users)
    data = {"x": inputs_for(model, batch.inputs), "y": batch.labels, "sample_weight": batch.weights}
    seconds = []
    for _ in range(TIMED + 2):
        started = time.perf_counter()
        model.fit(**data, batch_size=engine.definition.batch_size, verbose=0)
        seconds.append(time.perf_counter() - started)
    return float(np.median(seconds[2:]))


def flower_users(given: Given, scratch: Path) -> Table:
    """`fraction` is the share of the users in a round. Each run is a process of its own."""
    fraction, rows, seconds = float(given.pop("fraction", 1)), [], []
    same = {"model": "mf", "clients": "users", "lists": "off"} | given
    cases: dict[str, Given] = {
        "ours": {"fraction": fraction},
        "Flower's": {"strategy": f"flower:FedAvg(fraction_train={fraction})"},
    }
    for number, (name, own) in enumerate(cases.items()):
        whole = experiment(scratch / f"whole-{number}", same | own | {"rounds": 3})[0]
        seconds.append(_round_seconds(same | own, scratch / str(number)))
        ratio = seconds[-1] / seconds[0]
        rows.append([name, f"{seconds[-1]:.2f}", f"{ratio:.2f}", f"{whole.gigabytes:.2f}"])
    columns = ["FedAvg", "A round (s)", "Ratio", "Peak GB"]
    return Table(f"One user on each client, {fraction:.0%} of them in a round", columns, rows)


def keras_round(given: Given, scratch: Path) -> Table:
    rows = []
    for name in given.get("model", "multvae").split(","):
        own = given | {"model": name}
        federated, plain = _round_seconds(own, scratch / name), _epoch_seconds(own)
        rows.append([name, f"{federated:.2f}", f"{plain:.2f}", f"{federated / plain:.2f}"])
    columns = ["Model", "A round (s)", "An epoch of model.fit (s)", "Ratio"]
    return Table("A round of five clients, against an epoch on the pooled rows", columns, rows)
