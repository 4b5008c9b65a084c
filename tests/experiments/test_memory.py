import gc
import weakref

from clients import data
from tests.support import tapped, train_with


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
