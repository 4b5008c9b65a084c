"""The errors that a user is meant to read."""


class FedrecError(Exception):
    """A mistake in the input or a failed run. The message names the cause and the remedy."""


class RoundRefused(FedrecError):
    """Too few clients gave a usable answer for their sum to be used."""


class NotFound(FedrecError):
    """A user or an item that the run does not know."""


class WriteFailed(FedrecError):
    """The disk would not take something. What was stored before is intact."""
