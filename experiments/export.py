"""Saving model.keras in a second process, so that TensorFlow loads while the report is drawn."""

import subprocess
import sys
from pathlib import Path
from typing import Self

from fedrec.errors import FedrecError
from fedrec.model.shared import SharedModel
from fedrec.storage import read_arrays


class BackgroundExport:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def __call__(self, model: SharedModel, path: Path) -> None:
        """The model is read from the model.npz beside `path`."""
        path.unlink(missing_ok=True)  # an earlier round's must not pass for this one's
        command = [sys.executable, "-P", "-m", __name__, str(path)]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def wait(self) -> None:
        if self._process:
            complaint = self._process.communicate()[1].strip().rpartition("\n")[2]
            if self._process.returncode:
                raise FedrecError(f"model.keras was not saved ({complaint}). Try --resume.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process and self._process.poll() is None:
            self._process.kill()
            self._process.communicate()


if __name__ == "__main__":
    import gc
    import os

    gc.disable()  # importing TensorFlow makes millions of objects and no garbage
    from fedrec.model import keras_graph

    target = Path(sys.argv[1])
    keras_graph.save(SharedModel(read_arrays(target.with_name("model.npz"))), target)
    os._exit(0)  # unloading it takes another second
