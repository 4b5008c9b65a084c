"""Every strategy by its name, and whole settings from those that were given."""

from collections.abc import Mapping
from typing import Any

from fedrec.compute.arrays import Arrays
from fedrec.data.catalogue import Catalogue, Scale
from fedrec.errors import FedrecError
from fedrec.federation.tasks import Federation
from fedrec.models.keras import model as keras_model
from fedrec.models.keras.named import keras_models
from fedrec.models.named import learner_of
from fedrec.models.svdpp.bayes import Bayes
from fedrec.models.svdpp.private import Private
from fedrec.plugins import VARIABLE, load_plugins
from fedrec.settings import Options, Settings, flag
from fedrec.settings.run import FEATURES
from fedrec.training.fedavg import FedAvg
from fedrec.training.flower import MEDIAN, SINGLE_UPDATES, Flower
from fedrec.training.strategy import BaseStrategy

BUILT_IN: dict[str, type[BaseStrategy]] = {
    each.name: each for each in (FedAvg, Bayes, Private, Flower)
}
added: dict[str, type[BaseStrategy]] = {}


def all_strategies() -> dict[str, type[BaseStrategy]]:
    load_plugins()
    return BUILT_IN | added


def strategy_named(name: str) -> type[BaseStrategy]:
    if name.startswith(f"{Flower.name}:"):
        return Flower
    if name not in (known := all_strategies()):
        raise FedrecError(
            f"--strategy {name}: there is no such strategy. Choose from {', '.join(known)}, "
            f"or name the file that defines it in {VARIABLE}."
        )
    return known[name]


def _foreign(strategy: type[BaseStrategy], key: str) -> list[type[BaseStrategy]]:
    """The other strategies that have a setting which this one lacks."""
    owners = [each for each in all_strategies().values() if key in each.Settings.model_fields]
    return [] if strategy in owners else owners


def model_settings() -> dict[str, type[Options]]:
    """By the name of each Keras model."""
    load_plugins()
    return {name: kind.Settings for name, kind in keras_models().items()}


def without_foreign(given: Mapping[str, Any]) -> dict[str, Any]:
    """Less the settings that belong to other strategies or models."""
    strategy, by_model = strategy_named(given.get("strategy", "fedavg")), model_settings()
    of_model = by_model.get(given.get("model", ""), Options).model_fields
    of_others = {key for each in by_model.values() for key in each.model_fields}
    if given.get("model") not in keras_model.added:
        of_others |= set(FEATURES)
    of_others -= strategy.Settings.model_fields.keys()
    return {
        key: value
        for key, value in given.items()
        if key in of_model or not (key in of_others or _foreign(strategy, key))
    }


def with_user_clients(given: Mapping[str, Any]) -> dict[str, Any]:
    """`clients` is then the number of nodes that play the users."""
    if given.get("clients") != "users":
        return dict(given)
    return {key: value for key, value in given.items() if key != "clients"} | {"user_clients": True}


def resolve(values: Mapping[str, Any]) -> Settings:
    """Whole and valid settings from those that were given. One without an effect is a mistake."""
    given = {key.replace("-", "_"): value for key, value in values.items() if value != ""}
    if (given := with_user_clients(given)).get("user_clients"):
        given.setdefault("clients", 1)
    private = given.get("epsilon") is not None
    usual = "flower:FedAvg" if given.get("mods") else "private" if private else "fedavg"
    if (
        given.get("aggregate") == "median"
        and given.get("strategy", "fedavg") == "fedavg"
        and not private
    ):
        given["strategy"] = MEDIAN
    strategy = strategy_named(given.setdefault("strategy", usual))
    if private and strategy is Flower:
        raise FedrecError(SINGLE_UPDATES)
    if private and strategy is not Private:
        raise FedrecError("--epsilon cannot be combined with --strategy. Leave one of them out.")
    if private:
        given.setdefault("secure", True)
    learner = learner_of(given.get("model") or Settings().model)
    if not issubclass(learner, strategy.trains):
        chosen = "--epsilon" if private else f"--strategy {strategy.name}"
        raise FedrecError(f"{chosen} cannot train --model {given['model']}. Leave one of them out.")
    given = learner.defaults(given) | given
    for name in FEATURES:
        if given.get(name) and given.get("model") not in keras_model.added:
            raise FedrecError(f"{flag(name)} needs a Keras model of your own, as --model. Drop it.")
    if given.get("client_files"):
        given.setdefault("clients", len(str(given["client_files"]).split(",")))
    general = {key: value for key, value in given.items() if key in Settings.model_fields}
    of_model = learner.own_settings(given.get("model", ""))
    general |= of_model.of({k: given[k] for k in of_model.model_fields if k in given}).model_dump()
    for key in given.keys() - general.keys() - strategy.Settings.model_fields.keys():
        for name in (name for name, each in model_settings().items() if key in each.model_fields):
            raise FedrecError(f"{flag(key)} belongs to a Keras model, as --model {name}. Drop it.")
        for owner in _foreign(strategy, key)[:1]:
            if owner.Settings.of({key: given[key]}) != owner.Settings():
                raise FedrecError(
                    f"{flag(key)} has no effect with --strategy {strategy.name}; it belongs to "
                    f"{owner.name}. Leave it out."
                )
    own = strategy.Settings.of(
        {k: v for k, v in without_foreign(given).items() if k not in general}
    )
    if general.get("user_clients") and isinstance(own, FedAvg.Settings):
        general.setdefault("rounds", round(Settings().rounds / own.fraction))  # as many passes
    settings = Settings.of(strategy.defaults | general | own.model_dump())
    return learner.checked(strategy.checked(settings))


def strategy_for(
    federation: Federation,
    catalogue: Catalogue,
    scale: Scale | None,
    features: Arrays | None = None,
) -> BaseStrategy | None:
    """None if the run makes no round: by default, events train no model."""
    settings = federation.settings
    learner = learner_of(settings.model)
    if settings.epsilon is None and not learner.learns_from(settings):
        return None
    return strategy_named(settings.strategy)(learner(federation, catalogue, scale, features or {}))


def departures(settings: Settings) -> dict[str, Any]:
    """The fewest settings from which `resolve` gives these again."""
    strategy, whole = strategy_named(settings.strategy), without_foreign(settings.model_dump())
    usual = Settings().model_dump() | strategy.Settings().model_dump() | strategy.defaults
    chosen = {name: whole[name] for name in ("model", "user_clients", "strategy")}
    chosen["server_optimizer"] = whole.get("server_optimizer")
    learner = learner_of(settings.model)
    fields = learner.own_settings(settings.model).model_fields
    usual |= {name: field.default for name, field in fields.items()} | learner.defaults(chosen)
    return {key: value for key, value in whole.items() if value not in (usual.get(key), None)}
