"""The second process, which saves model.keras."""

import sys

import psutil
import pytest

from experiments.simulation.export import BackgroundExport
from fedrec import FedrecError
from fedrec.store.run import RunFolder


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


def test_a_run_without_a_model_ends_it_before_the_lists_are_built(export):
    export, child = export
    export.drop_if_unused()
    assert not child.is_running()
    export.wait()


def test_if_it_dies_the_command_says_so_and_no_earlier_file_stays(export, own_run):
    (export, child), run = export, RunFolder(own_run)
    run.server.keras_file.write_text("of an earlier round")
    child.kill()
    export.start(run)
    export.drop_if_unused()
    with pytest.raises(FedrecError, match="model.keras was not saved.*--resume"):
        export.wait()
    assert not run.server.keras_file.exists()
