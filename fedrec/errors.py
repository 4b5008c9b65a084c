"""The errors that a user is meant to read."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def quiet(level: int = logging.ERROR) -> Iterator[None]:
    """Log nothing below this level."""
    log = logging.getLogger("fedrec")
    before = log.level
    log.setLevel(max(before, level))
    try:
        yield
    finally:
        log.setLevel(before)


class FedrecError(Exception):
    """A mistake in the input or a failed run. The message names the cause and the remedy."""


class RoundRefused(FedrecError):
    """Too few clients gave a usable answer for their sum to be used."""


class NotFound(FedrecError):
    """A user or an item that the run does not know."""


class WriteFailed(FedrecError):
    """The disk would not take something. What was stored before is intact."""


class Conflict(FedrecError):
    """A write that contradicts what is stored."""
