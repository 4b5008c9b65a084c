"""Saying what a long command is doing."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Tell = Callable[[str], None]
LEAST_SILENCE = 5.0  # seconds
SILENT_SHARE = 0.2  # of a step's time so far, so that a step of an hour does not fill the log
COMPILING = "Compiling. That adds up to a minute to the first run, and nothing to later ones."


class Steps:
    """Call it as each step begins. A long step is named again and again, with its seconds."""

    def __init__(self, tell: Tell, clock: Callable[[], float] = time.monotonic) -> None:
        self._tell, self._clock = tell, clock
        self._lock = threading.Lock()
        self._step: str | None = None
        self._began = self._told = 0.0

    def __call__(self, step: str) -> None:
        with self._lock:
            self._step = step
            self._began = self._told = self._clock()
            self._tell(step)

    def remind(self) -> None:
        with self._lock:
            now = self._clock()
            seconds = now - self._began
            if self._step and now - self._told >= max(LEAST_SILENCE, SILENT_SHARE * seconds):
                self._told = now
                self._tell(f"{self._step} ({seconds:.0f} s)")


@contextmanager
def _telling_of_compiling(tell: Tell) -> Iterator[None]:
    from numba.core import event

    class Once(event.Listener):  # type: ignore[misc]
        told = False

        def on_start(self, _: object) -> None:
            if not self.told:
                self.told = True
                tell(COMPILING)

        def on_end(self, _: object) -> None:
            pass

    with event.install_listener("numba:compile", Once()):
        yield


@contextmanager
def telling_of_steps(tell: Tell) -> Iterator[Steps]:
    steps, ended = Steps(tell), threading.Event()

    def remind() -> None:
        while not ended.wait(LEAST_SILENCE / 10):
            steps.remind()

    reminder = threading.Thread(target=remind, daemon=True)
    reminder.start()
    try:
        with _telling_of_compiling(tell):
            yield steps
    finally:
        ended.set()
        reminder.join()
