"""A run's settings: from those that were given, those that it has stored, and its data."""

from collections.abc import Mapping
from typing import Any

from fedrec.errors import FedrecError
from fedrec.limits import FEWEST_MEMBERS
from fedrec.models.named import learner_of
from fedrec.nights.again import same_settings
from fedrec.settings import FileOptions, Settings, flag
from fedrec.settings.run import DataSettings, FederationSettings, SplitSettings
from fedrec.store.run import NOISE_FORMAT, RunFolder
from fedrec.strategies import departures, resolve, without_foreign
from server.enrolment import Public

# The fingerprint covers what the first line says about the data, wherever its files now are.
FREE_ON_RESUME = frozenset(
    {"dataset", "client_files", "test", "items", "client_items"} | {"timeout", "quorum", "rounds"}
)
EPSILON = 10.0  # a deployment's default
FEWEST_USERS = 5  # of an item that a deployment shares
SIMULATED = (
    "user_clients",
    "attack",
    "target_item",
    "dropout",
    "aggregate",
    "min_user_rows",
    "min_item_rows",
)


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


def _refuse_what_needs_rounds(settings: Settings) -> None:
    general = Settings.model_fields.keys() - {"strategy", "model", "factors", "time_effects"}
    for name in sorted(departures(settings).keys() - general):
        if (name, settings.strategy) != ("strategy", "private"):
            raise FedrecError(
                f"{flag(name)} needs ratings, or a --model that learns from events, and this data "
                "holds events."
            )
    if settings.attack == "noise":
        raise FedrecError("--attack noise needs ratings, and this data holds events.")
    if settings.lists == "off":
        raise FedrecError("Without a --model, events train only the lists. Drop --lists off.")


def completed(settings: Settings, public: Public, deployed: bool, resuming: bool) -> Settings:
    """With the defaults that depend on the data or on where the run is."""
    if public.names and len(public.names) != settings.clients:
        raise FedrecError(
            f"--client-column gives {len(public.names)} clients, not {settings.clients}. Leave "
            "--clients out; under `flwr run`, set num-supernodes to that number."
        )
    simulated = [
        n for n in SIMULATED if n in departures(settings) and getattr(settings, n) != "clipped"
    ]
    if deployed and simulated:
        raise FedrecError(f"{flag(simulated[0])} exists in a simulation only. Leave it out.")
    if deployed and settings.secure and "fraction" in departures(settings):
        raise FedrecError("A masked sum needs every node, so there is no --fraction. Leave it out.")
    if settings.secure and settings.clients < FEWEST_MEMBERS and not (deployed or settings.epsilon):
        raise FedrecError("--secure needs at least three clients: raise --clients.")
    if settings.target_item and settings.target_item not in public.catalogue.rows:
        raise FedrecError(f"--target-item {settings.target_item} is not in the catalogue.")
    feedback = "ratings" if public.scale else "events"
    if public.scale and settings.repeats == "yes":
        raise FedrecError("--repeats yes needs events, and this data holds ratings.")
    own = deployed or settings.client_files or settings.client_items
    assortment = settings.assortment or ("own" if own else "shared")
    if settings.client_items and len(settings.client_items.split(",")) != settings.clients:
        raise FedrecError(
            f"--client-items needs one file for each of {', '.join(public.names)}, in that order."
        )
    lists = settings.lists or ("low-rank" if deployed and settings.epsilon is None else "graph")
    if settings.match != "auto" and not (deployed or settings.client_files or resuming):
        raise FedrecError("--match links the items of --client-files. Leave it out.")
    usual = FEWEST_USERS if deployed and settings.epsilon is None else 1
    settings = settings.changed(
        min_users=settings.min_users or usual,
        assortment=assortment,
        lists=lists,
        feedback=feedback,
        split=public.split,
    )
    if not learner_of(settings.model).learns_from(settings):
        _refuse_what_needs_rounds(settings)
    return settings
