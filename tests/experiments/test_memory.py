import gc
import weakref

import pytest
from flwr.app import RecordDict

from clients import data
from clients.context import clear_caches
from experiments.simulation import driver
from fedrec.signals.base import Signals
from fedrec.store.run import RunFolder
from server.job import TrainingJob
from tests.support import tapped, train_with


@pytest.fixture
def alive():
    """Lists the objects of a class, while Python collects nothing by itself."""
    clear_caches()
    gc.collect()
    gc.disable()
    yield lambda kind: [each for each in gc.get_objects() if type(each) is kind]
    gc.enable()


def test_a_simulation_lets_go_of_the_whole_data_once_its_clients_have_joined(
    ratings_file, monkeypatch
):
    made, held = [], {}

    class Watched(data.Simulation):
        def __init__(self, settings):
            super().__init__(settings)
            made.append(weakref.ref(self))

    def watch(client, request, reply):
        if request["task"] in ("join", "evaluate"):
            gc.collect()
            held[request["task"]] = any(each() for each in made)

    monkeypatch.setattr(data, "Simulation", Watched)
    train_with(tapped(watch), "run", ratings_file, rounds=1, lists="off")
    assert len(made) == 1 and held == {"join": True, "evaluate": False}


def test_a_request_is_freed_once_it_is_answered(ratings_file, tmp_path, alive):
    def messages():
        return sum("text" in content for content in alive(RecordDict))

    before = messages()
    driver.train_quietly(tmp_path / "run", {"dataset": ratings_file, "rounds": 2, "lists": "off"})
    assert messages() == before


@pytest.mark.slow(7)
def test_a_large_run_drops_the_tuning_signals_before_it_builds_the_final_ones(
    ratings_file, tmp_path, monkeypatch, alive
):
    monkeypatch.setattr(driver, "SMALL_RUN_KILOBYTES", 0)
    before, left = len(alive(Signals)), {}

    def on_step(text):
        driver.return_freed_memory()
        left[text] = len(alive(Signals)) - before

    given = {"dataset": ratings_file, "rounds": 1}
    job = TrainingJob(RunFolder(tmp_path / "run"), given, export=lambda run: None, on_step=on_step)
    driver.run_training(job)
    assert left["Building the lists' tables"] == 0
