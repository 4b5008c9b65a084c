"""The settings that can be chosen or checked only once the data and the mode are known."""

from typing import Any

from fedrec.errors import FedrecError
from fedrec.models.named import learner_of
from fedrec.settings import Settings, flag
from fedrec.strategies import departures
from server.enrolment import Public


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


def completed(settings: Settings, public: Public, defaults: dict[str, Any]) -> Settings:
    """`defaults` are the mode's."""
    if public.names and len(public.names) != settings.clients:
        raise FedrecError(
            f"--client-column gives {len(public.names)} clients, not {settings.clients}. Leave "
            "--clients out; under `flwr run`, set num-supernodes to that number."
        )
    if settings.target_item and settings.target_item not in public.catalogue.rows:
        raise FedrecError(f"--target-item {settings.target_item} is not in the catalogue.")
    feedback = "ratings" if public.scale else "events"
    if public.scale and settings.repeats == "yes":
        raise FedrecError("--repeats yes needs events, and this data holds ratings.")
    if settings.client_items and len(settings.client_items.split(",")) != settings.clients:
        raise FedrecError(
            f"--client-items needs one file for each of {', '.join(public.names)}, in that order."
        )
    chosen = {name: getattr(settings, name) or usual for name, usual in defaults.items()}
    settings = settings.changed(**chosen, feedback=feedback, split=public.split)
    if not learner_of(settings.model).learns_from(settings):
        _refuse_what_needs_rounds(settings)
    return settings
