"""Saving model.keras in a second process, which loads TensorFlow while the data is being read."""

import logging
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

log = logging.getLogger("fedrec")


class BackgroundExport:
    """A process that has Keras already needs no second one."""

    def __init__(self) -> None:
        self._run: RunFolder | None = None
        self._process: subprocess.Popen[bytes] | None = None
        if "keras" not in sys.modules:
            command, pipe = [sys.executable, "-P", "-m", __name__], subprocess.PIPE
            self._process = subprocess.Popen(
                command, bufsize=0, stdin=pipe, stdout=pipe, stderr=pipe
            )

    def end_if_spare(self) -> None:
        """Once this process has Keras, the second one only holds memory."""
        if "keras" in sys.modules and not self._run:
            self.__exit__()

    def start(self, run: RunFolder) -> None:
        """After the rounds."""
        if not run.server.has("model"):
            self.__exit__()
            return
        self._run = run
        if self._process and self._process.stdin:
            with suppress(BrokenPipeError):  # `wait` says why it has ended
                self._process.stdin.write(os.fsencode(run.path.absolute()))
            self._process.stdin.close()

    @property
    def is_pending(self) -> bool:
        return bool(self._run) and not (self._process and self._process.poll() is not None)

    def wait(self) -> None:
        if self._run and not self._process:
            export_keras(self._run)
        elif self._run and self._process and self._process.stderr and self._process.stdout:
            said = self._process.stderr.read().decode(errors="replace")
            for line in self._process.stdout.read().decode(errors="replace").splitlines():
                log.warning(line)
            if code := self._process.wait():
                last_line = said.strip().rpartition("\n")[2]
                cause = f"signal {-code} ended its process" if code < 0 else last_line
                raise FedrecError(
                    f"model.keras was not saved ({cause}). The rest of the run is "
                    "whole; --resume tries again."
                )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if process := self._process:
            with process:
                process.kill()
        self._process = None


if __name__ == "__main__":
    import gc

    log.addHandler(logging.StreamHandler(sys.stdout))  # stderr has TensorFlow's chatter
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
