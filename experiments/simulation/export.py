"""Saving model.keras in a second process, so that TensorFlow loads while the lists are built."""

import subprocess
import sys
from pathlib import Path
from typing import Self

from fedrec.errors import FedrecError
from fedrec.store.run import RunFolder


class BackgroundExport:
    def __init__(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def start(self, run: RunFolder) -> None:
        run.server.keras_file.unlink(
            missing_ok=True
        )  # an earlier round's must not pass for this one's
        command = [sys.executable, "-P", "-m", __name__, str(run.path)]
        self._process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    def wait(self) -> None:
        if self._process:
            complaint = self._process.communicate()[1].strip().rpartition("\n")[2]
            if self._process.returncode:
                raise FedrecError(
                    f"model.keras was not saved ({complaint}). The rest of the run is "
                    "whole; --resume tries again."
                )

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
    # Keras imports these if it finds them, and saving needs none.
    sys.modules.update(dict.fromkeys(("matplotlib", "pandas", "sklearn")))  # type: ignore[arg-type]
    from fedrec.models.svdpp import keras_graph
    from fedrec.models.svdpp.weights import Weights

    files = RunFolder(Path(sys.argv[1])).server
    files.write_keras(keras_graph.saved(Weights(files.read("model"))))
    os._exit(0)  # unloading it takes another second
