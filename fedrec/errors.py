"""The errors that a user is meant to read."""


class FedrecError(Exception):
    """A mistake in the input or a failed run. The message names the cause and the remedy."""


class RoundRefused(FedrecError):
    """Too few clients gave a usable answer for their sum to be used."""
