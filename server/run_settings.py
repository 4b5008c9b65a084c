"""A run's settings: from those that were given, those that it has stored, and its data."""

from collections.abc import Mapping
from typing import Any

from fedrec.errors import FedrecError
from fedrec.retraining.again import same_settings
from fedrec.settings import FileOptions, Settings
from fedrec.settings.run import FEATURES, DataSettings, FederationSettings, SplitSettings
from fedrec.store.run import NOISE_FORMAT, RunFolder
from fedrec.strategies import resolve, without_foreign

# The fingerprint covers what the first line says about the data, wherever its files now are.
FREE_ON_RESUME = frozenset(
    {"dataset", "client_files", "test", "items", "client_items", *FEATURES}
    | {"timeout", "quorum", "rounds"}
)
EPSILON = 10.0  # a deployment's default
FEWEST_USERS = 5  # of an item that a deployment shares


def as_deployed(given: Mapping[str, Any], stored: Settings | None = None) -> dict[str, Any]:
    """Masked, and noised unless `given` holds "exact". A resumed run has `stored` settings."""
    given = dict(given)
    exact = given.pop("exact", False) or given.get("secure") is False
    if exact and (given.get("epsilon") or (stored and stored.epsilon)):
        raise FedrecError("--exact and --no-secure cannot be combined with a run that has noise.")
    if stored:
        return given
    masked = {"secure": True} | given
    if exact or given.get("epsilon"):
        return masked
    new_settings(masked)  # a mistake that has nothing to do with noise
    try:
        new_settings(noised := masked | {"epsilon": EPSILON})
    except FedrecError as error:
        raise FedrecError(
            f"A deployment has --epsilon {EPSILON:g} by default. {error} Or give --exact, which "
            "needs the consent of every node's owner."
        ) from None
    return noised


def require_public(settings: Settings) -> None:
    """Protected nodes do not say which items they hold, so the run must."""
    if settings.secure and not settings.items:
        raise FedrecError(
            "A masked run needs the catalogue, since its nodes do not say which items they hold. "
            "Give --items, or put the file at server/items.csv in the federation's folder."
        )


def same_protection(last: Settings, flags: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of a deployed run that repeats the `last`, but for these flags."""
    given, was_exact = same_settings(last), last.epsilon is None
    is_exact = flags.get("exact") or flags.get("secure") is False
    is_exact = bool(is_exact or (was_exact and not flags.get("epsilon")))
    if is_exact != was_exact:  # how to train, and the defaults that went with it, no longer apply
        kept = (DataSettings, SplitSettings, FederationSettings, FileOptions)
        names = {"repeats", "at", *(name for each in kept for name in each.model_fields)}
        given = {name: value for name, value in given.items() if name in names}
    return given | dict(flags) | ({"exact": True} if is_exact else {})


def new_settings(given: Mapping[str, Any]) -> Settings:
    settings = resolve(given)
    if settings.epsilon is not None and not settings.secure:
        raise FedrecError("--epsilon holds against the server only under masks: drop --no-secure.")
    if settings.secure and given.get("quorum") and settings.quorum < 1:
        raise FedrecError("A masked sum needs every member, so --quorum has no effect: drop it.")
    return settings


def resumed_settings(run: RunFolder, given: Mapping[str, Any]) -> Settings:
    if run.settings().epsilon is not None and run.record()["format_version"] < NOISE_FORMAT:
        raise FedrecError(
            f"This private run is of format {run.record()['format_version']}, which spent its "
            "budget in another way, so it cannot be resumed. If it has finished, it still serves. "
            "A new run spends a new budget."
        )
    stored = without_foreign(run.settings().model_dump())
    earlier = resolve(stored)
    settings = resolve(stored | {key: value for key, value in given.items() if value is not None})
    if changes := settings.differences(earlier, FREE_ON_RESUME):
        raise FedrecError(f"Cannot resume with other settings: {'; '.join(changes)}.")
    return settings
