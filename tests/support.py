"""Helpers for the tests. Their small data sets are generated."""

import contextlib
import io
import json
import logging
import os
import re
import subprocess
import sys
import zipfile
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd

from clients.app import app
from experiments.api import as_files
from experiments.benchmarks.generated import generate_events
from experiments.benchmarks.harness import frame
from experiments.simulation.driver import simulate, train_quietly
from fedrec.compute.arrays import Rows
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.data.generate import generate
from fedrec.deployment.processes import PROGRAMS, Processes, free_port
from fedrec.federation.protocol import serialise, unpack
from fedrec.models.svdpp.variants import model_named
from fedrec.models.svdpp.weights import Weights
from fedrec.store.files import read_arrays
from fedrec.store.run import RunFolder
from server.job import TrainingJob

PROJECT = Path(__file__).parents[1]


def generated_frame(ratings=6000, users=150, items=160, seed=0):
    table = frame(generate(ratings, users, items, seed))
    return table.assign(user="person-" + table.user)


def generated_events(pairs=4000, users=200, items=150, seed=0):
    """Each user goes round a ring of items, a day a step, so that order says what comes next."""
    table = frame(generate_events(pairs, users, items, seed))
    start = np.random.default_rng(seed).integers(0, 100, users + 1)[table.user.astype(int)]
    day = start + table.assign(n=table.item.astype(int)).groupby("user").n.rank()
    return table.assign(
        user="person-" + table.user, time=(1_600_000_000 + 86_400 * day).astype(int)
    )


def generated_tastes(users=150, seed=0):
    """Each user takes 12 of the 20 items of one of five tastes, in the items' order."""
    random, rows = np.random.default_rng(seed), []
    for user in range(1, users + 1):
        items = np.sort(random.choice(20, 12, replace=False)) + 20 * (user % 5) + 1
        rows += [(f"person-{user}", str(item), 1_600_000_000 + 86_400 * item) for item in items]
    return pd.DataFrame(rows, columns=["user", "item", "time"])


def generated_orders(customers=150, seed=0):
    """A weekly basket: some of the customer's staples, and a pair 2n-1, 2n of sixty items."""
    random, rows = np.random.default_rng(seed), []
    for customer in range(customers):
        staples = random.choice(60, 4, replace=False) + 1
        for week in random.choice(30, 8, replace=False):
            pair = 2 * random.integers(30) + np.array([1, 2])
            time = 1_600_000_000 + 604_800 * int(week) + customer
            rows += [
                (f"person-{customer}", item, time)
                for item in {*pair, *staples[random.random(4) < 0.5]}
            ]
    return pd.DataFrame(rows, columns=["user", "item", "time"]).astype({"item": str})


SHOPS = {"north": (0, 100, 200), "south": (50, 150, 150), "tiny": (30, 120, 25)}


def generated_members():
    """Each shop sells one stretch of the ring of items, to customers of its own."""
    shops = {}
    for seed, (name, (low, high, users)) in enumerate(SHOPS.items()):
        table = generated_events(20 * users, users, 150, seed)
        table = table[table.item.astype(int).between(low + 1, high)]
        shops[name] = table.assign(user=table.user.str.replace("person", name))
    return shops


def member_files(folder, shops=None):
    for name, table in (shops := shops or generated_members()).items():
        table.to_csv(Path(folder, f"{name}.csv"), index=False)
    return ",".join(str(Path(folder, f"{name}.csv")) for name in shops)


def all_bytes(folder):
    """Also through links, and inside archives."""
    for root, _, names in os.walk(folder, followlinks=True):
        for path in (Path(root, name) for name in names):
            # Closing a file here would drop this process's SQLite locks on it.
            yield (
                content := subprocess.check_output(["cat", path])
                if "sqlite" in path.name
                else path.read_bytes()
            )
            if zipfile.is_zipfile(io.BytesIO(content)):
                with zipfile.ZipFile(path) as archive:
                    yield from map(archive.read, archive.namelist())


def holds(folder, *texts):
    spellings = [t.encode(code) for t in texts for code in ("utf-8", "utf-16-le", "utf-32-le")]
    contents = all_bytes(folder) if texts else ()
    return any(spelling in content for content in contents for spelling in spellings)


def generated_items(count=160):
    numbers = range(1, count + 1)
    words = ("Harbour", "Meadow", "Comet", "Lantern", "Violin")
    titles = [f"{words[n % 5]} {words[n // 5 % 5]} {n} ({1950 + n % 60})" for n in numbers]
    genres = [("Drama", "Comedy", "Drama|Crime")[n % 3] for n in numbers]
    return pd.DataFrame({"item": numbers, "title": titles, "genres": genres})


def numbered(count):
    return Catalogue.empty().including(map(str, range(count)))


def docs_file(name):
    """Write out a file that the manual shows, and return its path."""
    manual = "".join(page.read_text() for page in sorted((PROJECT / "docs").glob("*.md")))
    Path(name).write_text(re.search(rf"^```python {name}\n(.*?)^```", manual, re.M | re.S)[1])
    return Path(name).resolve()


def listed(result):
    return [entry["item"] for entry in result["items"]]


def train(out, dataset, **settings):
    with as_files({"dataset": dataset, "clients": 3} | settings) as given:
        return train_quietly(Path(out), given).path


def train_with(client, out, dataset, resume=False, **settings):
    """Train with `client` standing in for the ClientApp."""
    given = {"dataset": str(dataset), "clients": 3} | settings
    job = TrainingJob(RunFolder(Path(out)), given, resume, export=lambda run: None)
    simulate(job, given["clients"], client=client)
    return Path(out)


def unpacked(message):
    packet = unpack(message.content)
    return packet.config, packet.arrays


def tapped(watch):
    """A ClientApp that calls watch(client, request config, reply). It may return other arrays."""

    def client(message, context):
        reply = app(message, context)
        changed = watch(context.node_config["partition-id"], unpacked(message)[0], reply)
        if changed is not None:
            reply.content["text"]["layout"], reply.content["text"]["payload"] = serialise(changed)
        return reply

    return client


def metrics(run):
    return json.loads((Path(run) / "metrics.json").read_text())


def weights(run):
    return Weights(read_arrays(Path(run) / "server" / "model.npz"))


def assert_same_model(one, other, tolerance=0.0):
    one, other = weights(one), weights(other)
    for name in one.variant.weight_names:
        np.testing.assert_allclose(one[name], other[name], rtol=0, atol=tolerance)


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def random_problem(seed, name="svdpp", users=7, items=12, factors=4):
    """A model with random weights, and random ratings in stars. Some users may have none."""
    random, variant = np.random.default_rng(seed), model_named(name)
    rows, columns = np.nonzero(random.random((users, items)) < 0.45)
    stars = Rows.group(rows, columns, random.integers(1, 6, len(rows)), users)
    shape = (items, factors * variant.factors)
    model = Weights.biases(
        Scale(1, 5), 3.2, stars.item_sums(None, items), random.normal(0, 0.5, items)
    )
    model = model.with_factors(name, random.normal(0, 0.6, shape))
    tables = {table: random.normal(0, 0.3, shape).astype(np.float32) for table in variant.tables}
    if variant.neighbours:
        others = [
            random.permutation(np.delete(np.arange(items + 1), item))[:3] for item in range(items)
        ]
        tables["neighbours"] = np.array(others, np.int32)
        for table in ("neighbour_weights", "neighbour_offsets"):
            tables[table] = random.normal(0, 0.3, (items, 3)).astype(np.float32)
    return model.updated(**tables), stars


def shell(program, *arguments, **options):
    command = [Path(sys.executable).with_name(program), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, **options)


@contextlib.contextmanager
def serving(run, *flags):
    with Processes() as processes:
        port = free_port()
        processes.start(
            Path(), [str(PROGRAMS / "fedrec"), "serve", str(run), "--port", str(port), *flags]
        )
        processes.await_port(port)
        yield f"http://127.0.0.1:{port}"


def cli(program, *arguments):
    """A command, in this process. Any exception that it lets out fails the test."""
    from experiments.cli import experiment, main

    out, err, code = io.StringIO(), io.StringIO(), 0
    argv = mock.patch.object(sys, "argv", [program, *map(str, arguments)])
    log = logging.getLogger("fedrec")
    same_log = mock.patch.multiple(log, handlers=list(log.handlers), propagate=log.propagate)
    with argv, same_log, contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            (experiment if program == "experiment" else main).main()
        except SystemExit as stop:
            code = stop.code
    message = code if isinstance(code, str) else ""
    return SimpleNamespace(failed=bool(code), out=out.getvalue(), err=err.getvalue() + message)
