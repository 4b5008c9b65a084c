"""A database as a source: SQLite, and a real PostgreSQL on loopback."""

import os
import shutil
import sqlite3
import subprocess
import tempfile
from pathlib import Path

import pytest
from sqlalchemy import create_engine

from clients.node import Node
from fedrec import FedrecError, Recommender, inspect
from fedrec.data.dataset import read_dataset
from fedrec.deployment.processes import free_port
from fedrec.settings import Settings
from tests.support import cli, generated_orders, holds, metrics, train

QUERY, PASSWORD = "SELECT * FROM orders WHERE item NOT LIKE 'x%'", "tell-nobody"
ORDERS = generated_orders(40)


@pytest.fixture
def postgres():
    programs = sorted(Path("/usr/lib/postgresql").glob("*/bin"))
    if not programs and not os.environ.get("CI"):
        pytest.skip("needs PostgreSQL")
    owner, port = "postgres" if os.geteuid() == 0 else None, free_port()
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text(PASSWORD)
        if owner:
            shutil.chown(home, owner)

        def run(program, *words):
            subprocess.run(
                [programs[-1] / program, "-D", "data", *words],
                cwd=home,
                user=owner,
                check=True,
                stdout=subprocess.DEVNULL,
            )

        run(
            "initdb",
            "-U",
            "shop",
            "--pwfile",
            "password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
        )
        run("pg_ctl", "-l", "log", "-o", f"-h 127.0.0.1 -p {port} -k {home}", "start")
        try:
            url = f"postgresql://shop:{PASSWORD}@127.0.0.1:{port}/postgres"
            engine = create_engine(url.replace("://", "+psycopg://"))
            ORDERS.to_sql("orders", engine, index=False)
            engine.dispose()
            yield url
        finally:
            run("pg_ctl", "-m", "immediate", "stop")


def test_postgresql_trains_and_its_password_is_nowhere(postgres):
    done = cli("experiment", "--dataset", postgres, "--query", QUERY, "--out", "run", "--rounds", 1)
    assert not done.failed and metrics("run")["users"] == 40
    assert PASSWORD not in done.out + done.err and not holds("run", PASSWORD)
    own = Node({"data-path": postgres, "query": QUERY}).own_settings(
        Settings(query="DROP TABLE orders")
    )
    assert len(read_dataset(own.dataset, own)) == len(ORDERS)
    for url, query, cause in (
        (postgres.replace(PASSWORD, f"not-{PASSWORD}"), QUERY, "password authentication failed"),
        (postgres.replace("/postgres", "/nothing"), QUERY, "does not exist"),
        (postgres.replace("postgresql:", "nosuch:"), QUERY, "could not be read"),
        (postgres.replace("//", "/"), QUERY, "not a database's URL"),
        (postgres.replace("@", "@x@"), QUERY, "%40"),
        (postgres, "SELECT * FROM nothing", "does not exist"),
        (postgres, "DELETE FROM orders", "could not be read"),
    ):
        done = cli("fedrec", "inspect", url, "--query", query)
        assert done.failed and cause in done.err and PASSWORD not in done.err
    assert inspect(postgres, query=QUERY)["users"] == 40


def test_sqlite_gives_what_the_file_gives():
    ORDERS.to_sql("orders", sqlite3.connect("shop.db"), index=False)
    first = train("first", ORDERS, rounds=1)
    second = train("second", "sqlite:///shop.db", query=QUERY, rounds=1)
    assert metrics(first)["rankers"] == metrics(second)["rankers"]
    added = cli(
        "fedrec",
        "add",
        second,
        "sqlite:///shop.db",
        "--query",
        "SELECT 'new' AS user, item FROM orders LIMIT 2",
    )
    assert "Stored 2" in added.out and len(Recommender(second).export("new")["history"]) == 2
    for url, options, cause in (
        ("sqlite:///no.db", {"query": QUERY}, "does not exist"),
        ("sqlite:///shop.db", {}, "Give --query"),
    ):
        with pytest.raises(FedrecError, match=cause):
            inspect(url, **options)
    assert not Path("no.db").exists()
