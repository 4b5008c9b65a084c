"""The second process, which saves model.keras."""

import sys

import psutil
import pytest

from experiments.simulation.driver import run_training
from experiments.simulation.export import BackgroundExport
from fedrec import FedrecError
from fedrec.store.run import RunFolder
from server.job import TrainingJob


@pytest.fixture
def export(monkeypatch):
    """As in a command that has not loaded Keras. It comes with its process."""
    before = set(psutil.Process().children())
    with monkeypatch.context() as patch:
        patch.delitem(sys.modules, "keras", raising=False)
        export = BackgroundExport()
    [child] = set(psutil.Process().children()) - before
    with export:
        yield export, child


def test_a_run_without_a_model_ends_it(export, tmp_path):
    export, child = export
    export.start(RunFolder(tmp_path))
    assert not child.is_running() and not export.is_pending
    export.wait()


def test_a_process_that_has_come_to_load_keras_saves_the_file_itself(export, own_run):
    import keras  # noqa: F401

    (export, child), run = export, RunFolder(own_run)
    run.server.keras_file.unlink(missing_ok=True)
    export.end_if_spare()
    assert not child.is_running()
    export.start(run)
    export.wait()
    assert run.server.keras_file.exists()


def test_if_it_dies_the_command_says_so(export, own_run):
    export, child = export
    child.kill()
    export.start(RunFolder(own_run))
    with pytest.raises(FedrecError, match="model.keras was not saved.*signal 9.*--resume"):
        export.wait()


def test_a_resume_that_never_saves_keeps_the_file_only_if_the_weights_are_the_same(tmp_path):
    run = RunFolder(tmp_path / "run")

    def keeps_the_file(rounds):
        given = {"dataset": "sample", "rounds": rounds, "lists": "off"}
        run_training(TrainingJob(run, given, resume=True, export=lambda run: None))
        kept = run.server.keras_file.exists()
        run.server.keras_file.touch()
        return kept

    assert [keeps_the_file(rounds) for rounds in (2, 2, 3)] == [False, True, False]
