"""`--strategy flower:NAME` and `--mods`: their settings, and their objects from their names.

Clients train as under FedAvg. `server/flower_strategy.py` runs the rounds.
"""

import ast
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fedrec import plugins
from fedrec import settings as run_settings
from fedrec.compute.arrays import Array
from fedrec.errors import FedrecError
from fedrec.federation import checks
from fedrec.federation.protocol import Packet
from fedrec.federation.tasks import Client, SumTask
from fedrec.training.fedavg import FedAvg
from fedrec.training.settings import FedAvgSettings

SINGLE_UPDATES = (
    "Flower's strategies and mods need each client's own update, so they run only in a "
    "simulation, without --secure or --epsilon. Leave those out, or else leave out --mods, "
    "--strategy and --aggregate median."
)
AS_OBJECT = "..."  # in a name, the sign that it cannot be made again from that name
FLOWERS_PART = ("server_optimizer", "server_rate", "momentum", "fraction", "dropout")
MEDIAN = "flower:FedMedian"
FIRST_USER = 1000  # the node id of the first user who is a client


def players(client: Client) -> Array:
    """The users that it plays as nodes, in the order of their node ids."""
    return np.flatnonzero(client.shard.stars.lengths)


def _unmasked(request: Packet, known: checks.Known) -> None:
    """Each client's count has a cell of its own, which no mask would hide."""
    checks.require(not known.settings.secure, "task")
    checks.number("clients", known.settings.clients, known.settings.clients, int)(request, known)


PLAYERS = SumTask(
    "flower.players",
    lambda request: {"users": (request["clients"],)},
    lambda client, request: {
        "users": np.eye(request["clients"])[client.index] * len(players(client))
    },
    reveals="its number of users",
    receives=(_unmasked,),
)


class Flower(FedAvg):
    name = "flower"
    tasks = (PLAYERS,)

    class Settings(FedAvgSettings):
        mods: str | None = run_settings.setting(
            None, "Flower's client mods, as 'LocalDpMod(5, 1, 10, 1e-5), message_size_mod'."
        )

    @classmethod
    def checked(cls, settings: run_settings.Settings) -> run_settings.Settings:
        if settings.secure:
            raise FedrecError(SINGLE_UPDATES)
        own, usual = cls.own_settings(settings), cls.Settings()
        if own.aggregate == "median" and settings.strategy != MEDIAN:
            raise FedrecError(
                f"--aggregate median stands for --strategy {MEDIAN}. Give one of them."
            )
        for name in FLOWERS_PART:
            if getattr(own, name) != getattr(usual, name):
                raise FedrecError(
                    f"{run_settings.flag(name)} has no effect, since Flower's strategy samples and "
                    "aggregates. Give it its own arguments, as in "
                    "--strategy 'flower:FedMedian(fraction_train=0.5)'."
                )
        return super().checked(settings)


def name_of(part: Any) -> str:
    """For the run's record: an object's class, and those of its arguments that it still shows."""
    if inspect.isfunction(part):
        return f"{part.__name__}({AS_OBJECT})"
    shown = [AS_OBJECT]
    for name, parameter in inspect.signature(type(part)).parameters.items():
        value = getattr(part, name, None)
        if name == "strategy":
            shown.append(name_of(value))
        elif isinstance(value, int | float | str) and value != parameter.default:
            shown.append(f"{name}={value}")
    return f"{type(part).__name__}({', '.join(shown)})"


def parts_named(
    text: str, stock: Mapping[str, Any], fits: Callable[[Any], bool], flag: str
) -> list[Any]:
    """From names and calls with commas between them. Only Flower's names and the plug-ins' run."""
    plugins.load_plugins()
    known = {n: each for n, each in {**stock, **plugins.defined}.items() if fits(each)}

    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.Name | ast.Call):
            return ast.literal_eval(node)
        name = ast.unparse(node.func if isinstance(node, ast.Call) else node)
        if name not in known:
            raise ValueError(
                f"there is no {name}. Choose from {', '.join(sorted(known))}, or name the file "
                f"that defines it in {plugins.VARIABLE}"
            )
        if isinstance(node, ast.Name):
            return known[name]() if inspect.isclass(known[name]) else known[name]
        keywords = {str(each.arg): value(each.value) for each in node.keywords}
        return known[name](*map(value, node.args), **keywords)

    try:
        if AS_OBJECT in text:
            raise ValueError("it was given as an object, so give that again, from Python")
        body = ast.parse(text.strip(), mode="eval").body
        parts = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
        if not all(isinstance(each, ast.Name | ast.Call) for each in parts):
            raise ValueError("give a name, or a call such as Name(argument=1)")
        return [value(each) for each in parts]
    except (SyntaxError, TypeError, ValueError) as error:
        raise FedrecError(f"{flag} {text}: {str(error).rstrip('.')}.") from None


def is_mod(part: Any) -> bool:
    """A function of a message, a context and the next handler, or a class of such."""
    if inspect.isclass(part):
        call = part.__call__
        return inspect.isfunction(call) and len(inspect.signature(call).parameters) == 4
    return inspect.isfunction(part) and len(inspect.signature(part).parameters) == 3
