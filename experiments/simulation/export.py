"""Saving model.keras in a second process, which loads TensorFlow while the data is being read."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

from fedrec.errors import FedrecError
from fedrec.plugins import VARIABLE
from fedrec.store.keras_file import export_keras
from fedrec.store.run import RunFolder


class BackgroundExport:
    """A process that has Keras already needs no second one."""

    def __init__(self) -> None:
        self._run: RunFolder | None = None
        self._process: subprocess.Popen[bytes] | None = None
        if "keras" not in sys.modules:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._process = subprocess.Popen(command, stdin=pipe, stderr=pipe, bufsize=0)

    def start(self, run: RunFolder) -> None:
        # An earlier round's file must not pass for this one's.
        run.server.keras_file.unlink(missing_ok=True)
        self._run = run
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):  # `wait` says why it has ended
                self._process.stdin.write(os.fsencode(run.path.absolute()))
            self._process.stdin.close()

    def drop_if_unused(self) -> None:
        """After the rounds: a run without a model should not hold TensorFlow's memory."""
        if not self._run:
            self.__exit__()

    def wait(self) -> None:
        if self._run and not self._process:
            export_keras(self._run)
        elif self._run and self._process and self._process.stderr:
            said = self._process.stderr.read().decode(errors="replace")
            if self._process.wait():
                complaint = said.strip().rpartition("\n")[2]
                raise FedrecError(
                    f"model.keras was not saved ({complaint}). The rest of the run is "
                    "whole; --resume tries again."
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if process := self._process:
            with process:
                process.kill()


if __name__ == "__main__":
    import gc

    os.nice(5)  # it has until the end of the run, and fills the gaps that training leaves
    gc.disable()  # importing TensorFlow makes millions of objects and no garbage
    # Keras imports these if it finds them, and saving needs none.
    if not os.environ.get(VARIABLE):  # a plug-in may need them
        unused = ("matplotlib", "pandas", "sklearn", "scipy.signal")
        sys.modules.update(dict.fromkeys(unused))  # type: ignore[arg-type]
    import fedrec.models.svdpp.keras_graph  # noqa: F401

    if folder := sys.stdin.buffer.read():  # nothing, if the command has been killed
        export_keras(RunFolder(Path(os.fsdecode(folder))))
    os._exit(0)  # unloading it takes another second
